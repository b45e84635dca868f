"""Loading a kernel, jumping into it, and the way back through firmware."""
