"""Stands in for Kbuild. Each run is noted in the output folder's `calls` file."""

import sys
from pathlib import Path

from autoosd.kconfig.parser import _Kconfig

target, output, arch, lsmod, localversion, staging = sys.argv[1:]
output = Path(output)
release = f"6.1.7{localversion}"
with (output / "calls").open("a") as calls:
    print(target, file=calls)
kconfig = _Kconfig("Kconfig", warn=False)
kconfig.load_config(output / ".config")
modules = [symbol for symbol in kconfig.unique_defined_syms if symbol.str_value == "m"]

if target == "localmodconfig":
    for symbol in modules:
        if symbol.name.lower() not in Path(lsmod).read_text().split():
            symbol.set_value("n")
if target.endswith("config"):
    kconfig.write_config(str(output / ".config"))
elif target.endswith("Image"):
    print("  CC      main.o")
    if kconfig.syms["MISCOMPILE"].str_value == "y":
        sys.exit("main.c:3:1: error: this does not compile")
    if Path("disk_is_full").exists():
        sys.exit("cc1: error: closing main.s: No space left on device")
    for name, text in (
        (f"arch/{arch}/boot/{target}", "image"),
        ("include/config/kernel.release", release),
    ):
        (output / name).parent.mkdir(parents=True, exist_ok=True)
        (output / name).write_text(text)
elif target == "modules_install":
    folder = Path(staging, "lib/modules", release)
    (folder / "kernel").mkdir(parents=True)
    (folder / "build").symlink_to(output)
    for symbol in modules:
        (folder / "kernel" / f"{symbol.name.lower()}.ko").touch()
