"""Turns paths in /proc/sys and /sys into knobs, and tells whether two knobs share a file."""

import posixpath
import re
from fnmatch import fnmatchcase

_SWAP_SEPARATORS = str.maketrans("./", "/.")
# sysfs reaches one file by several paths. These lead to the spelling that the catalog uses.
_ALIASES = (
    (r"(?:class/block|block|devices/.+)/([^/]+)/queue/(.+)", r"block/\1/queue/\2"),
    (r"(?:class/block|block)/([^/]+)/bdi/read_ahead_kb", r"block/\1/queue/read_ahead_kb"),
    (r"(?:class/net/[^/]+/device|devices/.+)/net/([^/]+)/(.+)", r"class/net/\1/\2"),
    (r"bus/workqueue/devices/(.+)", r"devices/virtual/workqueue/\1"),
    # Neither a device's number nor a processor's tells which disk or policy is meant.
    (r"dev/block/[^/]+/queue/(.+)", r"block/*/queue/\1"),
    (r"(?:class|devices/virtual)/bdi/[^/]+/read_ahead_kb", "block/*/queue/read_ahead_kb"),
    (
        r"(?:devices/system/cpu|bus/cpu/devices)/[^/]+/cpufreq/(.+)",
        r"devices/system/cpu/cpufreq/policy*/\1",
    ),
)
_GLOB_TOKEN = re.compile(r"\[[^]]+\]|.", re.DOTALL)
_NAME_CHARACTERS = [chr(code) for code in range(33, 127)]


def of_sysctl(key: str) -> str:
    """Return the knob of a sysctl.d key. Its first separator says if dots or slashes divide it."""
    if re.match(r"[^./]*\.", key):
        key = key.translate(_SWAP_SEPARATORS)
    path = "/".join(part for part in key.split("/") if part not in ("", "."))
    return f"sysctl:{path.translate(_SWAP_SEPARATORS)}"


def of_path(path: str) -> str | None:
    """Return the knob of an absolute path, or None if that is in neither /proc/sys nor /sys."""
    path = posixpath.normpath(re.sub("/+", "/", path))
    if path.startswith("/proc/sys/"):
        return of_sysctl(path.removeprefix("/proc/sys"))
    if not path.startswith("/sys/"):
        return None
    name = path.removeprefix("/sys/")
    for alias, usual in _ALIASES:
        if match := re.fullmatch(alias, name):
            return f"sysfs:{match.expand(usual)}"
    return f"sysfs:{name}"


def path_of(knob: str) -> str | None:
    """Return the absolute path of a runtime knob, or None for a knob of another kind."""
    tree, _, name = knob.partition(":")
    if tree == "sysctl":
        return f"/proc/sys/{name.translate(_SWAP_SEPARATORS)}"
    return f"/sys/{name}" if tree == "sysfs" else None


def overlap(first: str, second: str) -> bool:
    """Whether some file could be named by both knobs. Either may be a glob."""
    first_parts, second_parts = _components(first), _components(second)
    if not first_parts or len(first_parts) != len(second_parts):
        return False
    return all(map(_globs_overlap, first_parts, second_parts))


def _components(knob: str) -> list[str]:
    usual = of_path(path_of(knob) or "")
    path = path_of(usual or "")
    if path is None:
        return []
    # glob(3) also has braces, and `^` for `!`. A star matches all that the braces do.
    return re.sub(r"\{[^{}/]*\}", "*", path).replace("[^", "[!").split("/")


def _globs_overlap(first: str, second: str) -> bool:
    """Whether one name matches both globs. It searches the pairs of positions in the two."""
    if first == second:
        return True
    left, right = _GLOB_TOKEN.findall(first), _GLOB_TOKEN.findall(second)
    pending, seen = [(0, 0)], set()
    while pending:
        i, j = position = pending.pop()
        if position in seen:
            continue
        seen.add(position)
        left_token = left[i] if i < len(left) else ""
        right_token = right[j] if j < len(right) else ""
        if "*" in (left_token, right_token):
            # The star ends here, or it takes in the other glob's token.
            if left_token:
                pending.append((i + 1, j))
            if right_token:
                pending.append((i, j + 1))
        elif left_token and right_token and _tokens_overlap(left_token, right_token):
            pending.append((i + 1, j + 1))
    return (len(left), len(right)) in seen


def _tokens_overlap(left: str, right: str) -> bool:
    candidates = [token for token in (left, right) if len(token) == 1 and token != "?"]
    return any(
        fnmatchcase(char, left) and fnmatchcase(char, right)
        for char in candidates or _NAME_CHARACTERS
    )
