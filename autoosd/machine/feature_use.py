"""Collects what a machine has installed, configured and open. features.toml says what that uses."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from autoosd.host import administered, cmdline, configuration, scripts, units
from autoosd.host.configuration import plain
from autoosd.machine import bpf

Kind = Literal[
    "programs", "directives", "settings", "parameters", "cgroup_files", "files", "bpf", "facts"
]

_PROGRAM_DIRECTORIES = (
    "usr/bin",
    "usr/sbin",
    "bin",
    "sbin",
    "usr/local/bin",
    "usr/local/sbin",
    "usr/lib/systemd",
    "lib/systemd",
    "usr/libexec",
    "usr/share/bcc/tools",
    "snap/bin",
    "opt/bin",
)
_OFF = ("0", "n", "no", "false", "off", "never", "disable", "infinity")
_KERNEL_PATH = re.compile(r"""(?<![\w./])/(?:proc|sys)/[^\s"';|&<>)]+""")
# Four levels of page tables reach this much physical memory on x86-64.
_FOUR_LEVEL_LIMIT = 64 << 40


class Evidence(NamedTuple):
    """One thing found on the machine that may show a feature in use, and a phrase for the user."""

    kind: Kind
    key: str  # what the patterns in features.toml are matched against
    phrase: str


def installed_programs(root: Path) -> Iterator[Evidence]:
    """Yield the programs in the usual directories, except those on remote file systems."""
    remote = configuration.remote_mounts(root)
    directories = list(_PROGRAM_DIRECTORIES)
    if "/opt/" not in remote:
        directories += [f"opt/{name}/bin" for name in configuration.names_in(root / "opt")]
    names: set[str] = set()
    for directory in directories:
        if not f"/{directory}/".startswith(remote):
            names.update(configuration.names_in(root / directory))
    for name in sorted(names):
        yield Evidence("programs", name, f"{plain(name)} is installed")


def unit_directives(root: Path) -> Iterator[Evidence]:
    """Yield units' directives, and the programs and kernel files that they name."""
    remote = configuration.remote_mounts(root)
    for unit, name, value in units.directives(root):
        if units.is_own(unit) or value.lower() in _OFF:
            continue
        # In system.conf, DefaultX= stands for X= in every unit.
        key = name.removeprefix("Default") if unit.endswith(".conf") else name
        for word in value.split():
            yield Evidence("directives", f"{key}={word}", f"{plain(unit)} sets {plain(name)}=")
        if name.startswith(("Exec", "ConditionPath", "AssertPath")):
            for path in _KERNEL_PATH.findall(value):
                yield Evidence("files", path, f"{plain(unit)} names {plain(path)}")
        if name == "ExecStart":
            command = value.split()[0].lstrip("-@:+!|")
            program = root / command.lstrip("/")
            if command.startswith(remote) or os.path.lexists(program):
                phrase = f"{plain(unit)} runs {plain(program.name)}"
                yield Evidence("programs", program.name, phrase)


def script_files(root: Path) -> Iterator[Evidence]:
    """Yield the kernel's files that cron jobs and the administrator's scripts name."""
    for script in (*scripts.unattended(root), *scripts.local_programs(root)):
        for path in script.kernel_paths():
            # A variable or a glob may stand for the number of a process or a device.
            yield Evidence("files", path.replace("*", "0"), f"{script.where} names {plain(path)}")


def settings(root: Path) -> Iterator[Evidence]:
    """Yield the runtime values that configuration switches on."""
    for knob, value, where in administered.settings(root):
        if value.lower() not in _OFF:
            yield Evidence("settings", knob, f"{where} sets {plain(knob.partition(':')[2])}")


def boot_parameters(root: Path) -> Iterator[Evidence]:
    """Yield each value on the kernel command line that does not switch something off."""
    parameters = cmdline.parameters(configuration.read(root, root / "proc/cmdline"))
    for name, value in parameters.items():
        phrase = f"the kernel command line has {plain(name)}{'=' if value else ''}"
        for word in value.split(","):
            if word.lower() not in _OFF:
                yield Evidence("parameters", f"{name}={word}", phrase)


def changed_cgroup_files(root: Path, defaults: Mapping[str, str]) -> Iterator[Evidence]:
    """Yield, for each of these files, the first cgroup in which it is not at its default."""
    top = root / "sys/fs/cgroup"
    wanted = set(defaults)
    for directory, children, names in os.walk(top):
        children[:] = sorted(child for child in children if not units.is_own(child))
        for name in sorted(wanted.intersection(names)):
            lines = configuration.lines(configuration.read(root, Path(directory, name)))
            if not all(re.fullmatch(defaults[name], line) for line in lines):
                wanted.remove(name)
                cgroup = directory.removeprefix(str(top)) or "/"
                yield Evidence("cgroup_files", name, f"the cgroup {plain(cgroup)} sets {name}")


def processes(root: Path) -> Iterator[Evidence]:
    """Yield running programs, the kernel's files that they hold open, and their BPF objects."""
    own = configuration.follow(root, root / "proc/self").name
    pids = [name for name in configuration.names_in(root / "proc") if name.isdecimal()]
    for pid in sorted(pids, key=int):
        if pid == own:
            continue
        directory = root / "proc" / pid
        name = configuration.read(root, directory / "comm").strip()
        # `comm` is cut to 15 characters, and only the owner and root may read `exe`.
        program = os.path.basename(_link_target(f"{directory}/exe")) or name  # noqa: PTH119
        yield Evidence("programs", program, f"{plain(program)} is running")

        holder = plain(name) or f"process {pid}"
        for descriptor in configuration.names_in(directory / "fd"):
            target = _link_target(f"{directory}/fd/{descriptor}")
            if target.startswith("anon_inode:bpf"):
                fdinfo = configuration.read(root, directory / "fdinfo" / descriptor)
                if found := bpf.type_of(fdinfo):
                    yield Evidence("bpf", found, f"{holder} holds {_bpf_object(found)}")
            elif target.startswith(("/proc/", "/sys/", "/dev/", "anon_inode:")):
                shown = plain(target.removeprefix("anon_inode:"))
                path = target.replace("/sys/kernel/debug/tracing/", "/sys/kernel/tracing/")
                yield Evidence("files", path, f"{holder} holds {shown} open")


def pinned_bpf(root: Path) -> Iterator[Evidence]:
    """Yield the BPF programs and links that are pinned in /sys/fs/bpf."""
    for path, found in bpf.pinned(root):
        yield Evidence("bpf", found, f"{configuration.shown(root, path)} pins {_bpf_object(found)}")


def facts(root: Path, contents: Mapping[str, Mapping[str, str]]) -> Iterator[Evidence]:
    """Yield facts of the hardware and the kernel. `contents` defines those that one file tells."""
    for name, fact in contents.items():
        paths = configuration.matching(root, fact["file"])
        texts = (configuration.read(root, path) for path in paths)
        if any(re.search(fact["matches"], text, re.MULTILINE) for text in texts):
            yield Evidence("facts", name, fact["phrase"])

    nodes = configuration.matching(root, "sys/devices/system/node/node[0-9]*")
    if len(nodes) > 1:
        yield Evidence("facts", "numa", f"this machine has {len(nodes)} NUMA nodes")
    if _end_of_memory(root) > _FOUR_LEVEL_LIMIT:
        yield Evidence("facts", "memory-past-64-tib", "this machine has memory past 64 TiB")


def _end_of_memory(root: Path) -> int:
    """Return the end of physical memory.

    Only root sees addresses, so its size is a second source.
    """
    iomem = configuration.read(root, root / "proc/iomem")
    pattern = r"-([0-9a-f]+) : (?:System RAM|Persistent Memory|Soft Reserved)"
    ends = [int(last, 16) + 1 for last in re.findall(pattern, iomem)]
    meminfo = configuration.read(root, root / "proc/meminfo")
    sizes = [int(size) << 10 for size in re.findall(r"MemTotal:\s+(\d+) kB", meminfo)]
    return max([*ends, *sizes], default=0)


def _link_target(path: str) -> str:
    try:
        # Not pathlib, which is several times slower: a server may have a million descriptors.
        return os.readlink(path).removesuffix(" (deleted)")  # noqa: PTH115
    except OSError:
        return ""


def _bpf_object(found: str) -> str:
    what, _, of_type = found.partition(":")
    return f"a BPF {what} of type {plain(of_type)}" if of_type else "a BPF object of unknown type"
