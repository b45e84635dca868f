"""Which boot parameters a kernel does not know, found out without booting it."""

import re
from collections.abc import Iterable
from pathlib import Path

from autoosd.errors import KernelError
from autoosd.host import files
from autoosd.kexec import formats

_BUILT_IN = "modules.builtin.modinfo"


def unknown(names: Iterable[str], image: Path, modules: Path) -> list[str]:
    """Return the names that this kernel surely does not know. `modules` is its modules' folder.

    Every parameter's name is a string in the image. So a name that is missing there is unknown,
    while one that is found may only be a part of some other text.
    """
    try:
        code = formats.uncompressed(image)
    except (OSError, KernelError):
        return []
    built_in = (files.read_attribute(modules / _BUILT_IN) or "").replace("-", "_").split("\0")
    owners = {line.partition(".")[0] for line in built_in if ".parmtype=" in line}
    # A dotted name may be for a loadable module, the initramfs or systemd.
    checked = (n for n in names if "." not in n or n.replace("-", "_").split(".")[0] in owners)
    return [name for name in checked if not re.search(_pattern(name), code)]


def _pattern(name: str) -> bytes:
    """Match a name as the kernel does, for which `-` and `_` are the same."""
    return "[-_]".join(map(re.escape, re.split("[-_]", name))).encode() + rb"[=\0]"
