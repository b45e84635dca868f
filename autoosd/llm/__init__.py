"""The HTTP client for language models."""
