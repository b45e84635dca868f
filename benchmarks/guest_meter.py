"""Stands in for `python -m autoosd` in a guest, and notes what each run of the daemon uses."""

import atexit
import json
import os
import runpy
import sys
from importlib.machinery import PathFinder
from pathlib import Path

# These are the benchmark, its build, and a part of the boot. All else counts, child processes too.
ASIDE = {
    "autoosd.bench.suites": "measure",
    "autoosd.bench.quick": "compile_to",
    "autoosd.kexec.jump": "load",
}
note = {"aside": 0.0, "resident_mb": 0.0}


def spent():
    return sum(os.times()[:4])


def metered(function):
    def run(*arguments):
        if function.__name__ == "measure":
            pages = int(Path("/proc/self/statm").read_text().split()[1])
            resident = pages * os.sysconf("SC_PAGE_SIZE") / 1e6
            note["resident_mb"] = max(note["resident_mb"], resident)
        before = spent()
        try:
            return function(*arguments)
        finally:
            note["aside"] += spent() - before

    return run


class Meter:
    """Wraps them as the daemon imports them, so that it starts just as it would."""

    def find_spec(self, name, path, target=None):
        if name not in ASIDE:
            return None
        spec = PathFinder.find_spec(name, path)
        load = spec.loader.exec_module

        def load_and_wrap(module):
            load(module)
            setattr(module, ASIDE[name], metered(getattr(module, ASIDE[name])))

        spec.loader.exec_module = load_and_wrap
        return spec


def write_note():
    with Path("/root/meter.jsonl").open("a") as file:
        print(json.dumps(note | {"seconds": spent() - note["aside"]}), file=file)


if __name__ == "__main__":
    atexit.register(write_note)
    sys.meta_path.insert(0, Meter())
    runpy.run_module("autoosd", run_name="__main__")
