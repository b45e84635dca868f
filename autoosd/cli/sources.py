"""Commands that get a machine its kernel: source and bootstrap."""

import re
import shlex
from argparse import Namespace
from pathlib import Path

from autoosd.build import bootstrap as preparing
from autoosd.build import origin
from autoosd.build.kconfig import config as configs
from autoosd.build.native import NativeBuilder
from autoosd.build.sanitize import sanitize
from autoosd.build.source import Source
from autoosd.cli.kernels import arch_of
from autoosd.cli.machine import settings_for_user
from autoosd.cli.output import Reply, table
from autoosd.cli.progress import count_objects, progress
from autoosd.doctor.build import check_match, find_source
from autoosd.errors import InputError
from autoosd.host import files, hardware, kernel
from autoosd.host.accounts import Account
from autoosd.host.arch import this_arch
from autoosd.kexec import image

_STEPS = """\
Linux {release} is in {out}. Nothing has been installed. With the board's console at hand:

1. Copy boot/ and lib/modules/ from there to the same places on the board. No file of the old
   kernel has these names.
2. If the old kernel has an initramfs, make one: `update-initramfs -c -k {release}`, or
   `dracut --kver {release}`.
3. Add a second entry to the bootloader, such as a `label` in extlinux.conf. Give it
   /boot/vmlinuz-{release}, and the old entry's device tree and command line. Keep the old
   entry as the default for now.
4. Choose the new entry once. If `autoosctl doctor` is content there, make it the default."""


@progress("looking for the kernel source")
def source(arguments: Namespace) -> Reply:
    """Find or fetch the running kernel's source, and check its version."""
    settings = settings_for_user(arguments)
    if arguments.fetch:
        if settings.build.source:
            raise InputError(f"build.source names {settings.build.source}", "unset it to fetch")
        origin.fetch(kernel.release(), settings.build.cache_dir)
    path = find_source(settings)
    toolchain = NativeBuilder(path, this_arch(), settings.build.cache_dir).toolchain()
    check_match(toolchain, settings)
    text = f"{path} is Linux {toolchain.version}, as the running kernel is."
    return Reply({"source": str(path), "version": toolchain.version}, text)


def _drivers(arguments: Namespace, builder: NativeBuilder, for_this_machine: bool) -> list[str]:
    named = [f"CONFIG_{name.removeprefix('CONFIG_')}" for name in arguments.watchdog or ()]
    if odd := next((name for name in named if not re.fullmatch(r"\w+", name, re.ASCII)), None):
        raise InputError(f"{odd!r} is no Kconfig symbol", "give one such as DW_WATCHDOG")
    compatibles = hardware.compatibles() if for_this_machine else ()
    if drivers := named or preparing.watchdog_drivers(builder.source_tree, compatibles):
        return drivers
    raise InputError(
        "the driver of the board's watchdog is not known",
        "give its symbol from drivers/watchdog/Kconfig with --watchdog",
    )


def _modules(path: Path) -> list[str]:
    lines = (line.split() for line in files.read_user_text(path, 1 << 20).splitlines())
    names = [words[0] for words in lines if words and words[0] != "Module"]
    if odd := next((name for name in names if not re.fullmatch(r"[\w-]+", name, re.ASCII)), None):
        raise InputError(f"{path}: {odd[:40]!r} is not a module's name", "give lsmod's output")
    return [name.replace("-", "_") for name in names]


@progress("preparing the config")
def bootstrap(arguments: Namespace) -> Reply:
    """Build a vendor's kernel with kexec and a watchdog into a folder, and install nothing."""
    settings, out = settings_for_user(arguments), arguments.out
    if out.resolve() in (Path("/"), Path("/usr"), Path("/boot")):
        raise InputError(f"bootstrap installs nothing in {out}", "give --out another folder")
    file = arguments.config or image.stock_config(settings.stock)
    given = configs.read(file)
    source = arguments.source or find_source(settings)
    cache_dir = (settings.build.cache_dir / "bootstrap").resolve()
    builder = NativeBuilder(
        source,
        arch_of(arguments, {file: given}, Source(source, cache_dir, Account())),
        cache_dir,
        settings.build,
        flavour=preparing.FLAVOUR,
        stock=given,
    )
    drivers = _drivers(arguments, builder, for_this_machine=not arguments.config)
    fragment = configs.read(arguments.fragment) if arguments.fragment else {}
    modules = _modules(arguments.modules) if arguments.modules else None
    base = preparing.base(builder, given, fragment, modules)
    config = preparing.configure(builder, base, drivers)
    added = configs.difference(base, config)
    reset = sorted(name for name in given.keys() - sanitize(given).keys() if given[name] != '""')
    lines = [
        table([["KNOB", "OLD", "NEW"], *([c.knob, c.old, c.new] for c in added)]),
        f"\nThese strings go back to their defaults: {' '.join(reset)}" if reset else "",
    ]
    data = {"changes": [change.dump() for change in added], "reset": reset, "release": None}
    if not arguments.dry_run:
        data["release"] = release = preparing.lay_out(builder, config, out, count_objects)
        place = shlex.quote(str(out))
        lines.append("\n" + _STEPS.format(release=release, out=place))
    return Reply(data, "\n".join(filter(None, lines)))
