"""Stands in for Kbuild. Each run is noted in the output folder's `calls` file.

A symbol that is `m` gives a module of its name. That is compiled if the tree has its C file.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from autoosd.build.kconfig.parser import _Kconfig

output, arch, lsmod, localversion, staging, *goals = sys.argv[1:]
output = Path(output)
release = f"6.1.7{localversion}"
with (output / "calls").open("a") as calls:
    print(*goals, file=calls)
kconfig = _Kconfig("Kconfig", warn=False)
kconfig.load_config(output / ".config")
modular = [symbol for symbol in kconfig.unique_defined_syms if symbol.str_value == "m"]
modules = [f"{symbol.name.lower()}.ko" for symbol in modular]


def write(name, text):
    (output / name).parent.mkdir(parents=True, exist_ok=True)
    (output / name).write_text(text)


def make_image(name):
    print("  CC      main.o")
    if kconfig.syms["MISCOMPILE"].str_value == "y":
        sys.exit("main.c:3:1: error: this does not compile")
    if Path("disk_is_full").exists():
        sys.exit("cc1: error: closing main.s: No space left on device")
    key = output / "certs/signing_key.pem"
    if not key.exists():
        write(key, os.urandom(8).hex())
    write(f"arch/{arch}/boot/{name}", f"image {key.read_text()}")
    write("include/config/kernel.release", release)
    built_in = (s for s in kconfig.unique_defined_syms if s.str_value == "y")
    write("modules.builtin", "".join(f"kernel/{s.name.lower()}.ko\n" for s in built_in))


def make_modules(targets):
    for target in targets:
        if target not in modules:
            sys.exit(f"make: *** No rule to make target '{target}'.  Stop.")
        print(f"  CC [M]  {Path(target).with_suffix('.o')}")
        code = Path(target).with_suffix(".c")
        gcc = ["gcc", "-c", "-xc", code if code.exists() else os.devnull, "-o", output / target]
        subprocess.run(gcc, check=True)
    nm = ["nm", "--defined-only", "--extern-only", *targets]
    write("Module.symvers", subprocess.check_output(nm, cwd=output, text=True) if targets else "")


def install_modules():
    folder = Path(staging, "lib/modules", release)
    (folder / "kernel").mkdir(parents=True)
    (folder / "build").symlink_to(output)
    shutil.copy(output / "modules.builtin", folder)
    order = (output / "modules.order").read_text().split()
    (folder / "modules.order").write_text("".join(f"kernel/{name}\n" for name in order))
    for name in order:
        shutil.copy(output / name, folder / "kernel")


if singles := [goal for goal in goals if goal.endswith(".ko")]:
    if Path("has_no_single_targets").exists():
        modules = []
    make_modules(singles)
for goal in goals:
    if goal == "localmodconfig":
        for symbol in modular:
            if symbol.name.lower() not in Path(lsmod).read_text().split():
                symbol.set_value("n")
    if goal == "envconfig":
        variables = (f"PATH={os.environ['PATH']}", f"srctree={Path.cwd()}", f"SRCARCH={arch}")
        print(*variables, sep="\0", end="\0")
    elif goal.endswith("config"):
        header = f"#\n# Linux/{arch} 6.1.7 Kernel Configuration\n#\n"
        kconfig.write_config(str(output / ".config"), header)
    elif goal.endswith("Image"):
        make_image(goal)
    elif goal == "list-modules":
        print("module-list top ./modules.order")
        for name in modules:
            print("module-list .", name.replace(".ko", ".o"))
    elif goal == "modules":
        make_modules(modules)
        write("modules.order", "\n".join(modules))
    elif goal == "modules_install":
        install_modules()
