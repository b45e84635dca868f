"""The daemon's entry. It starts in every boot, and its imports are most of its work there."""

import gc
import sys

if __name__ == "__main__":
    gc.disable()  # importing makes no garbage
    from autoosd.daemon import main

    gc.freeze()
    gc.enable()
    sys.exit(main())
