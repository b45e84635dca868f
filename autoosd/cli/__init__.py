"""The autoosctl command."""
