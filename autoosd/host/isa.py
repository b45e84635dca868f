"""The instruction sets that all of a machine's processors have, as `compiler:march` names them."""

import re
from pathlib import Path

from autoosd.host.files import read_attribute

# The levels of the x86-64 psABI, with the names that /proc/cpuinfo has for their features.
_V2 = {"cx16", "lahf_lm", "popcnt", "pni", "sse4_1", "sse4_2", "ssse3"}
_V3 = {*_V2, "abm", "avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "movbe", "xsave"}
_FEATURES = {
    "x86-64-v3": _V3,
    "x86-64-v2": _V2,
    "zba_zbb_zbs": {"zba", "zbb", "zbs"},
    "zba_zbb": {"zba", "zbb"},
}


def read(root: Path = Path("/")) -> list[str]:
    """Return them, the largest first."""
    cpuinfo = read_attribute(root / "proc/cpuinfo") or ""
    lines = re.findall(r"^(flags|isa)\s*: *(.*)$", cpuinfo, re.MULTILINE)
    each = [set(text.split("_" if key == "isa" else " ")) for key, text in lines]
    shared = set.intersection(*each) if each else set()
    return [name for name, needed in _FEATURES.items() if needed <= shared]
