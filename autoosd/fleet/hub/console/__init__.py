"""The hub's pages for people: what the fleet is doing, and the controls to steer it."""
