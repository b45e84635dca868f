"""What it takes to build a module against a built kernel. It travels among the kernel's modules."""

from pathlib import Path

from autoosd.build.kbuild import Kbuild
from autoosd.errors import KernelError
from autoosd.host import files, process

ARCHIVE = "headers.tar.gz"
# They are some megabytes, so a build of only some modules has them if it is asked for this one.
REQUEST = "autoosd_headers"
_FROM_SOURCE = ("Makefile", "include", "scripts", "arch/{}/Makefile*", "arch/{}/include")
# Never certs/, which has the key that the kernel trusts.
_FROM_OBJECTS = (
    *(".config", "Module.symvers", "include", "scripts", "arch/{}/include"),
    *("tools/objtool/objtool", "arch/{}/kernel/module.lds"),
)
_LEFT_OUT = ("*.o", ".*.cmd", "scripts/dtc")
# The programs that a module's build runs, each with its sources in the same folder.
_PROGRAMS = {
    "scripts/basic/fixdep": ("fixdep.c",),
    "scripts/mod/modpost": ("modpost.c", "file2alias.c", "sumversion.c", "symsearch.c"),
    "scripts/genksyms/genksyms": ("genksyms.c", "parse.tab.c", "lex.lex.c"),
    "scripts/recordmcount": ("recordmcount.c",),
}


def pack(kbuild: Kbuild, source: Path, objects: Path, arch: str, modules: Path) -> None:
    """Write the archive of the kernel that was just built, into the folder of its modules."""
    tar: list[str | Path] = ["tar", "--create", "--use-compress-program=gzip -1n"]
    tar += ["--file", modules / ARCHIVE, *(f"--exclude={pattern}" for pattern in _LEFT_OUT)]
    for folder, patterns in ((source, _FROM_SOURCE), (objects, _FROM_OBJECTS)):
        paths = (path for pattern in patterns for path in sorted(folder.glob(pattern.format(arch))))
        tar += ["--directory", folder, *(path.relative_to(folder) for path in paths)]
    kbuild.run(tar, objects)


def unpack(modules: Path) -> Path | None:
    """Make `build` in a kernel's folder of modules, where DKMS and Kbuild look for its headers.

    Returns it, or None if the kernel came without headers.
    """
    target, scratch = modules / "build", modules / ".build"
    if not target.exists() and (modules / ARCHIVE).exists():
        files.remove_tree(scratch)
        files.require_space(scratch, 512)
        scratch.mkdir()
        options = ("--no-same-owner", "--directory", scratch)
        process.run(["tar", "--extract", "--file", modules / ARCHIVE, *options], timeout=3600)
        _compile_foreign_programs(scratch)
        process.run(["sync", "--file-system", scratch], timeout=3600)
        scratch.replace(target)
    return target if target.exists() else None


def _compile_foreign_programs(tree: Path) -> None:
    """Compile Kbuild's programs again if a builder made them for another machine than this."""
    fixdep = tree / "scripts/basic/fixdep"
    if not fixdep.exists() or not process.which("gcc"):
        return
    if "Usage" in process.run(["sh", "-c", '"$0" 2>&1', fixdep], check=False):
        return
    for name, sources in _PROGRAMS.items():
        if (program := tree / name).exists():
            present = [path for path in map(program.with_name, sources) if path.exists()]
            includes = (f"-I{program.parent}", f"-I{tree}/scripts/include")
            try:
                process.run(["gcc", "-O2", *includes, "-o", program, *present], timeout=3600)
            except process.ProgramError as error:
                raise KernelError(f"{name} does not compile: {error.cause}", error.hint) from None
