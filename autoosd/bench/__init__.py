"""Measurement and statistics."""
