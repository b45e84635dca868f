"""The entry point of autoosctl, which also runs as `python -m autoosd.cli`."""

import gc
import os


def run() -> int:
    """Run autoosctl as a process of its own, and return its exit status."""
    # A short command spends a fifth of its time collecting garbage among modules, which never die.
    gc.set_threshold(200_000)
    # Looking for plugins reads the metadata of every installed package.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "true")
    from autoosd.cli.main import main

    status = main()
    gc.freeze()
    return status


if __name__ == "__main__":
    raise SystemExit(run())
