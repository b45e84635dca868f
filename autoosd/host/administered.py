"""The runtime values that this machine's own configuration sets, which no change may override."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from autoosd.host import cmdline, configuration, knob_paths, scripts, tuned
from autoosd.host.configuration import Setting

_COMMAND_LINE = "the kernel command line"
# Boot parameters that give a runtime knob its first value.
_PARAMETERS = {
    "transparent_hugepage": "sysfs:kernel/mm/transparent_hugepage/enabled",
    "transparent_hugepage_shmem": "sysfs:kernel/mm/transparent_hugepage/shmem_enabled",
    "cpufreq.default_governor": "sysfs:devices/system/cpu/cpufreq/policy*/scaling_governor",
    "numa_balancing": "sysctl:kernel.numa_balancing",
    "nmi_watchdog": "sysctl:kernel.nmi_watchdog",
    "schedstats": "sysctl:kernel.sched_schedstats",
    "delayacct": "sysctl:kernel.task_delayacct",
    "noautogroup": "sysctl:kernel.sched_autogroup_enabled",
}
# A write to one of a pair sets the other to 0.
_PAIRS = (
    {"sysctl:vm.dirty_ratio", "sysctl:vm.dirty_bytes"},
    {"sysctl:vm.dirty_background_ratio", "sysctl:vm.dirty_background_bytes"},
)
_OF_A_LINK = ("queues/", "tx_queue_len", "gro_flush_timeout", "napi_defer_hard_irqs", "threaded")
# The type and its modifiers, the path, four fields that `w` ignores, and the value.
_TMPFILES_WRITE = re.compile(r"""w[-+!=~^$]*\s+("[^"]*"|'[^']*'|\S+)(?:\s+\S+){4}\s+(.+)""")
_UDEV_PAIR = re.compile(r'\b([A-Z_]+)(?:\{([^{}]*)\})?\s*([=!+:-]?=)\s*e?"((?:[^"\\]|\\.)*)"')
_VALUE = r"""("[^"]{0,200}"|'[^']{0,200}'|[^\s"';|&<>]{0,200})"""
_SYSCTL_ASSIGNMENT = re.compile(
    rf"(?<![\w./*-])((?:vm|net|kernel|fs|dev|user|debug|abi)[./][\w./*-]{{1,200}}) ?= ?{_VALUE}"
)
_REDIRECTION = re.compile(
    rf"""(?:\becho {_VALUE} ?(?:\| ?(?:sudo )?)?)?(?:>|\btee (?:-a )?) ?["']?(/[^\s"'`;|&<>)]+)"""
)
# Programs that write such files for their caller.
_WRITERS = {
    r"\bcpupower\b.{0,80}frequency-set|\bcpufreq-set\b": (
        "/sys/devices/system/cpu/cpufreq/policy*/scaling_*"
    ),
    r"\bcpupower\b.{0,80}idle-set": "/sys/devices/system/cpu/cpu*/cpuidle/state*/disable",
    r"\bblockdev\b.{0,80}--setra": "/sys/block/*/queue/read_ahead_kb",
}


def values(root: Path = Path("/")) -> dict[str, str]:
    """Map each runtime knob that configuration sets to where it is set. A knob may be a glob."""
    return {setting.knob: setting.where for setting in settings(root)}


def overrides(knob: str, values: Mapping[str, str]) -> str | None:
    """Return where the setting is that a change of this knob would override, if there is one."""
    if knob in values:
        return values[knob]
    written = next((pair for pair in _PAIRS if knob in pair), {knob})
    for administered, where in values.items():
        if any(knob_paths.overlap(each, administered) for each in written):
            return where
    return None


def settings(root: Path = Path("/")) -> list[Setting]:
    """Return the last setting of each knob, in about the order in which a boot applies them."""
    # tuned applies sysctl.d again after its own profile.
    sources = (_command_line, _udev_rules, _tmpfiles, _sysfs_conf, tuned.settings, _sysctl_d)
    last = {setting.knob: setting for source in sources for setting in source(root)}
    # A script's command may be in a branch that is never taken, so it hides no other setting.
    for setting in _scripts(root):
        last.setdefault(setting.knob, setting)
    return list(last.values())


def _command_line(root: Path) -> Iterator[Setting]:
    parameters = cmdline.parameters(configuration.read(root, root / "proc/cmdline"))
    # After a jump, such a parameter may be the candidate's own and not the administrator's.
    is_stock = not any(name.startswith("autoosd") for name in parameters)
    for name, value in parameters.items():
        if name.startswith(("sysctl.", "sysctl/")):
            key = name[len("sysctl.") :].replace("/", ".")
            # The kernel takes `-` for `_` in a parameter's name, and this sysctl has a real one.
            yield Setting(
                f"sysctl:{key.replace('page_cluster', 'page-cluster')}", value, _COMMAND_LINE
            )
        elif is_stock and name in _PARAMETERS:
            implied = "0" if name.startswith("no") else "1"
            yield Setting(_PARAMETERS[name], value or implied, _COMMAND_LINE)


def _sysctl_d(root: Path) -> Iterator[Setting]:
    paths = configuration.drop_ins(root / prefix / "sysctl.d" for prefix in configuration.PREFIXES)
    found: list[Setting] = []
    excluded: set[str] = set()
    # systemd-sysctl does not read sysctl.conf, but `sysctl --system` and tuned do, and last.
    for path in [*paths, root / "etc/sysctl.conf"]:
        for line in configuration.lines(configuration.read(root, path)):
            key, equals, value = line.partition("=")
            knob = knob_paths.of_sysctl(key.removeprefix("-").strip())
            if equals and key:
                found.append(Setting(knob, value.strip(), configuration.shown(root, path)))
            elif key.startswith("-"):
                excluded.add(knob)

    named = excluded | {setting.knob for setting in found}
    for setting in found:
        is_glob = re.search(r"[*?[]", setting.knob)
        if not (is_glob and any(knob_paths.overlap(setting.knob, knob) for knob in excluded)):
            yield setting
            continue
        # A glob cannot state its exceptions, so it gives way to the files that it matches.
        matches = configuration.matching(root, knob_paths.path_of(setting.knob) or "")
        if not matches:
            yield setting
        for path in matches:
            knob = knob_paths.of_sysctl(f"/{path.relative_to(root / 'proc/sys')}")
            if knob not in named:
                yield setting._replace(knob=knob)


def _tmpfiles(root: Path) -> Iterator[Setting]:
    directories = (root / prefix / "tmpfiles.d" for prefix in configuration.PREFIXES)
    # Of two lines for one path, systemd-tmpfiles takes the first.
    for path in reversed(configuration.drop_ins(directories)):
        for line in reversed(configuration.lines(configuration.read(root, path))):
            match = _TMPFILES_WRITE.fullmatch(line)
            if match and (knob := knob_paths.of_path(match[1].strip("\"'"))):
                yield Setting(knob, match[2], configuration.shown(root, path))


def _sysfs_conf(root: Path) -> Iterator[Setting]:
    for path in [root / "etc/sysfs.conf", *configuration.drop_ins([root / "etc/sysfs.d"])]:
        for line in configuration.lines(configuration.read(root, path)):
            # `mode NAME = ...` and `owner NAME = ...` have two words, and write no value.
            match = re.fullmatch(r"([^\s=]+)\s*=\s*(.+)", line.partition("#")[0].strip())
            if match and (knob := knob_paths.of_path(f"/sys/{match[1]}")):
                yield Setting(knob, match[2], configuration.shown(root, path))


def _scripts(root: Path) -> Iterator[Setting]:
    for where, lines in scripts.unattended(root):
        for line in lines:
            for knob, value in _script_writes(" ".join(line.split())):
                yield Setting(knob, value.strip("\"'"), where)


def _script_writes(line: str) -> Iterator[tuple[str, str]]:
    """Yield the knobs that one line of a script sets, with their values where those are plain."""
    for key, value in _SYSCTL_ASSIGNMENT.findall(line):
        yield knob_paths.of_sysctl(key), value
    written = _REDIRECTION.findall(line)
    written += [("", path) for command, path in _WRITERS.items() if re.search(command, line)]
    for value, path in written:
        if knob := knob_paths.of_path(path):
            yield knob, value


def _udev_rules(root: Path) -> Iterator[Setting]:
    # The distribution's own rules choose defaults, such as a disk's scheduler, and do not count.
    directories = [root / "etc/udev/rules.d", root / "run/udev/rules.d"]
    for path in configuration.drop_ins(directories, ".rules"):
        for rule in configuration.lines(configuration.read(root, path), continued=True):
            for knob, value in _udev_writes(rule):
                yield Setting(knob, value, configuration.shown(root, path))


def _udev_writes(rule: str) -> Iterator[tuple[str, str]]:
    """Yield the knobs and values that one rule sets. Of its conditions, only KERNEL is heeded."""
    pairs = _UDEV_PAIR.findall(rule)
    devices = ["*"]
    for key, _, operator, value in pairs:
        if (key, operator) == ("KERNEL", "==") and value:
            devices = value.split("|")

    for key, attribute, operator, value in pairs:
        if operator in ("==", "!="):
            continue
        paths = []
        if key == "SYSCTL":
            yield knob_paths.of_sysctl(re.sub(r"%k|\$kernel|\$name", "*", attribute)), value
        elif key == "RUN" and (match := re.search(r"blockdev\s.*?--setra\s+(\d+)", value)):
            paths = [f"/sys/block/{device}/queue/read_ahead_kb" for device in devices]
            value = str(int(match[1]) // 2)  # from sectors
        elif key == "ATTR" and attribute.startswith(("queue/", "bdi/")):
            paths = [f"/sys/block/{device}/{attribute}" for device in devices]
        elif key == "ATTR" and attribute.startswith("../queue/"):  # a rule for a partition
            paths = [f"/sys/block/*/{attribute.removeprefix('../')}"]
        elif key == "ATTR" and attribute == "read_ahead_kb":  # a rule for the bdi subsystem
            paths = ["/sys/block/*/queue/read_ahead_kb"]
        elif key == "ATTR" and attribute.startswith(_OF_A_LINK):
            paths = [f"/sys/class/net/{device}/{attribute}" for device in devices]
        elif key == "ATTR" and attribute.startswith(("cpufreq/", "cpuidle/", "power/pm_qos_")):
            paths = [f"/sys/devices/system/cpu/cpu*/{attribute}"]
        for path in paths:
            if knob := knob_paths.of_path(path):
                yield knob, value
