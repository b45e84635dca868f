"""The runtime values that tuned's active profiles set."""

import configparser
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from autoosd.host import configuration, knob_paths
from autoosd.host.configuration import Setting

# The strongest first. tuned 2.23 moved the profiles into `profiles`.
_PROFILE_DIRECTORIES = (
    "etc/tuned/profiles",
    "etc/tuned",
    "usr/lib/tuned/profiles",
    "usr/lib/tuned",
)
# Any section may have these, and they are not values.
_SECTION_OPTIONS = frozenset(
    ("type", "enabled", "replace", "drop", "priority", "script_pre", "script_post")
) | {"devices", "devices_udev_regex", "cpuinfo_regex", "uname_regex"}
_HUGE_PAGES = "/sys/kernel/mm/transparent_hugepage"
_POLICY = "/sys/devices/system/cpu/cpufreq/policy*"
# The file that each option of a plugin writes.
_FILES = {
    "vm": {
        "transparent_hugepages": f"{_HUGE_PAGES}/enabled",
        "transparent_hugepage": f"{_HUGE_PAGES}/enabled",
        "transparent_hugepage.defrag": f"{_HUGE_PAGES}/defrag",
        "dirty_bytes": "/proc/sys/vm/dirty_bytes",
        "dirty_ratio": "/proc/sys/vm/dirty_ratio",
        "dirty_background_bytes": "/proc/sys/vm/dirty_background_bytes",
        "dirty_background_ratio": "/proc/sys/vm/dirty_background_ratio",
    },
    "cpu": {
        "governor": f"{_POLICY}/scaling_governor",
        "energy_performance_preference": f"{_POLICY}/energy_performance_preference",
        "boost": f"{_POLICY}/boost",
        "energy_perf_bias": "/sys/devices/system/cpu/{device}/power/energy_perf_bias",
        # tuned holds force_latency through a device, which has the effect of this file.
        **dict.fromkeys(
            ("force_latency", "pm_qos_resume_latency_us"),
            "/sys/devices/system/cpu/{device}/power/pm_qos_resume_latency_us",
        ),
        "min_perf_pct": "/sys/devices/system/cpu/intel_pstate/min_perf_pct",
        "max_perf_pct": "/sys/devices/system/cpu/intel_pstate/max_perf_pct",
        "no_turbo": "/sys/devices/system/cpu/intel_pstate/no_turbo",
    },
    "disk": {
        "elevator": "/sys/block/{device}/queue/scheduler",
        "readahead": "/sys/block/{device}/queue/read_ahead_kb",
        "readahead_multiply": "/sys/block/{device}/queue/read_ahead_kb",
        "scheduler_quantum": "/sys/block/{device}/queue/iosched/quantum",
    },
    "selinux": {"avc_cache_threshold": "/sys/fs/selinux/avc/cache_threshold"},
    "net": {
        "nf_conntrack_hashsize": "/sys/module/nf_conntrack/parameters/hashsize",
        "txqueuelen": "/sys/class/net/{device}/tx_queue_len",
        "mtu": "/sys/class/net/{device}/mtu",
    },
}
_SCRIPT = re.compile(r"^script(?:_pre|_post)? *= *(?:\$\{i:PROFILE_DIR\}/)?(\S+)", re.MULTILINE)
_VARIABLE = re.compile(r"\$\{(\w+)\}")


@dataclass
class _Section:
    """One instance of a plugin, merged over the profiles that have a section of its name."""

    options: dict[str, str] = field(default_factory=dict)
    profiles: dict[str, str] = field(default_factory=dict)  # the last that set each option


class _Profiles:
    """Profiles merged as tuned merges them: first those that one includes, and then itself."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._loaded: set[Path] = set()
        self._variables: dict[str, str] = {}
        main = _parse("[main]\n" + configuration.read(root, root / "etc/tuned/tuned-main.conf"))
        chosen = _split(main.get("main", {}).get("profile_dirs", ""))
        self._directories = [path.lstrip("/") for path in reversed(chosen)] or _PROFILE_DIRECTORIES
        self.sections: dict[str, _Section] = {}
        self.scripts: list[Path] = []

    def load(self, name: str) -> None:
        name = Path(name.removeprefix("-")).name  # `-` marks one that may be missing
        for directory in self._directories:
            # A profile may include the one that it overrides, so loaded files are passed over.
            path = self._root / directory / name / "tuned.conf"
            if path not in self._loaded and (text := configuration.read(self._root, path)):
                self._loaded.add(path)
                self._merge(name, _parse(text))
                for script in _SCRIPT.findall(text):
                    folder = self._root if script.startswith("/") else path.parent
                    self.scripts.append(folder / script.lstrip("/"))
                return

    def expand(self, text: str) -> str:
        return _VARIABLE.sub(lambda match: self._variables.get(match[1], match[0]), text)

    def _merge(self, profile: str, sections: dict[str, dict[str, str]]) -> None:
        variables = sections.pop("variables", {})
        if file := variables.pop("include", ""):
            text = configuration.read(self._root, self._root / file.lstrip("/"))
            self._variables.update(_parse(f"[variables]\n{text}").get("variables", {}))
        self._variables.update(variables)

        included = self.expand(sections.pop("main", {}).get("include", ""))
        # A function such as ${f:virt_check:a:b} is not run. Each profile that it names counts.
        for name in re.findall(r"[^\s,;:${}]+", included):
            self.load(name)
        self._variables.update(variables)

        for title, options in sections.items():
            if title not in self.sections or _is_true(options.get("replace", "")):
                self.sections[title] = _Section()
            section = self.sections[title]
            # tuned does not inherit these three.
            for option in ("type", "enabled", "devices", *_split(options.get("drop", ""))):
                section.options.pop(option, None)
            section.options.update(options)
            section.profiles.update(dict.fromkeys(options, profile))


def _active(root: Path) -> _Profiles:
    """Load the active and the post-loaded profiles, if tuned is enabled or runs."""
    profiles = _Profiles(root)
    if _is_enabled(root):
        for file in ("active_profile", "post_loaded_profile"):
            for name in configuration.read(root, root / "etc/tuned" / file).split():
                profiles.load(name)
    return profiles


def scripts(root: Path) -> list[Path]:
    """Return the scripts that the active profiles run."""
    return _active(root).scripts


def settings(root: Path) -> Iterator[Setting]:
    """Yield what the active profiles set."""
    profiles = _active(root)
    for title, section in profiles.sections.items():
        options = {option: profiles.expand(value) for option, value in section.options.items()}
        if not _applies(options, root):
            continue
        # Leaving out the exclusions can only name more devices.
        devices = [name for name in _split(options.get("devices", "")) if name[0] not in "!$"]
        for option, value in options.items():
            if option in _SECTION_OPTIONS:
                continue
            where = f"tuned's profile {configuration.plain(section.profiles[option])}"
            for device in devices or ["*"]:
                if knob := _knob(options.get("type", title), option, device):
                    yield Setting(knob, value, where)


def _is_enabled(root: Path) -> bool:
    if configuration.read(root, root / "run/tuned/tuned.pid"):
        return True
    if configuration.is_masked(root, root / "etc/systemd/system/tuned.service"):
        return False
    return any(
        "tuned.service" in configuration.names_in(directory)
        for prefix in configuration.PREFIXES
        for directory in configuration.matching(root, f"{prefix}/systemd/system/*.wants")
    )


def _applies(options: dict[str, str], root: Path) -> bool:
    """Whether a section is enabled, and meant for this machine. In doubt it is."""
    if not _is_true(options.get("enabled", "true")):
        return False
    for option in ("uname_regex", "cpuinfo_regex"):
        pattern = options.get(option)
        if pattern is None or "${" in pattern:
            continue
        if option == "uname_regex":
            text = " ".join(os.uname())
        else:
            text = configuration.read(root, root / "proc/cpuinfo")
        try:
            if text and not re.search(pattern, text, re.MULTILINE):
                return False
        except re.error:
            continue
    return True


def _knob(plugin: str, option: str, device: str) -> str | None:
    if plugin == "sysctl":
        return knob_paths.of_sysctl(option)
    if plugin == "sysfs":
        return knob_paths.of_path(option)
    if plugin == "scheduler" and option.startswith(("sched_", "numa_balancing_")):
        # These have been in debugfs since Linux 5.13.
        name = option.removeprefix("sched_").replace("numa_balancing_", "numa_balancing/")
        return f"sysfs:kernel/debug/sched/{name}"
    return knob_paths.of_path(_FILES.get(plugin, {}).get(option, "").format(device=device))


def _parse(text: str) -> dict[str, dict[str, str]]:
    """Return each section's options. tuned applies nothing of a file that it cannot parse."""
    parser = configparser.RawConfigParser(
        delimiters=("=",), inline_comment_prefixes=("#",), strict=False
    )
    parser.optionxform = str  # type: ignore[assignment,method-assign]
    try:
        parser.read_string(text)
    except configparser.Error:
        return {}
    return {title: dict(parser[title]) for title in parser.sections()}


def _split(listed: str) -> list[str]:
    return re.findall(r"[^\s,;]+", listed)


def _is_true(value: str) -> bool:
    return value in ("True", "true", "1")
