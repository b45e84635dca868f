"""Advisors, which propose changes, and the step that checks their advice."""
