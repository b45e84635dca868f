"""What a campaign has found, as a page and as files."""
