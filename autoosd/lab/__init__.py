"""A QEMU board that runs the real daemon."""
