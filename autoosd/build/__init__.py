"""From a config to an installed kernel, natively or on a builder."""
