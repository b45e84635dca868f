"""Those who work for a hub: a board, and a builder."""
