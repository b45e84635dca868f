"""The hardware watchdog, and the guard that feeds it."""
