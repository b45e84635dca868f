"""What an administrator's own systems are shown: metrics, and a bundle for support."""
