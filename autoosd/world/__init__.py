"""What the machine looks like, and whether a boot has damaged it."""
