"""The machine that this process runs on: subprocesses, files, /proc, /sys and systemd."""
