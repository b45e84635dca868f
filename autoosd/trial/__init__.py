"""One candidate through build, jump, health check and measurement, across reboots."""
