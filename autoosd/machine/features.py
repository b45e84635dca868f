"""Kernel features: which of them a change gives up, and what on this machine uses them."""

import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase, translate
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

from autoosd.change import Change
from autoosd.host.data import packaged_toml
from autoosd.machine import feature_use

# What kstrtobool() reads as false.
_FALSE = re.compile(r"[0nf]|of", re.IGNORECASE)


def _data() -> Mapping[str, Any]:
    return packaged_toml("machine/features.toml")


def names() -> list[str]:
    """Return the names of all features, sorted."""
    return sorted(_data()["feature"])


def describe(name: str) -> str:
    """Describe a feature in a few words. A name that this release lacks stands for itself."""
    what: str = _data()["feature"].get(name, {}).get("what", name)
    return what


def given_up(effects: Iterable[Change]) -> list[str]:
    """Return the features that these changes take away, sorted."""
    changes = list(effects)
    assignments = {change.assignment for change in changes}
    exceptions = _data()["unless"]
    lost = set()
    for change in changes:
        if exceptions.get(change.assignment) in assignments:
            continue
        knob = change.knob.replace("-", "_") if change.is_parameter else change.knob
        for name, knob_glob, value in _losses():
            if fnmatchcase(knob, knob_glob) and _moves_to(value, change):
                lost.add(name)
    return sorted(lost)


def users(root: Path = Path("/")) -> dict[str, str]:
    """Map each feature that something on this machine uses to a phrase that says what."""
    # What lasts comes first, so that the phrase stays the same from one look to the next.
    found = chain(
        feature_use.facts(root, _data()["fact"]),
        feature_use.installed_programs(root),
        feature_use.unit_directives(root),
        feature_use.settings(root),
        feature_use.script_files(root),
        feature_use.boot_parameters(root),
        feature_use.changed_cgroup_files(root, _data()["cgroup_default"]),
        feature_use.pinned_bpf(root),
        feature_use.processes(root),
    )
    phrases: dict[str, str] = {}
    for kind, key, phrase in found:
        of_any_feature, of_each_feature = _patterns(kind)
        if of_any_feature.match(key):
            for name, pattern in of_each_feature.items():
                if pattern.match(key):
                    phrases.setdefault(name, phrase)
    return dict(sorted(phrases.items()))


@cache
def _losses() -> list[tuple[str, str, str]]:
    """Return each feature's name, with a glob over knobs and the value that gives it up."""
    losses = []
    for name, feature in _data()["feature"].items():
        for symbol in feature.get("symbols", "").split():
            losses.append((name, f"CONFIG_{symbol}", "n"))
        for assignment in feature.get("lost_by", "").split():
            knob, _, value = assignment.partition("=")
            losses.append((name, knob, value))
    return losses


def _moves_to(value: str, change: Change) -> bool:
    """Whether the knob has this value after the change, and is not known to have had it before."""
    if not value:  # a boot parameter that acts whatever its value
        return True
    # A glob over disks has one old value for each that differs.
    old_values = change.old.split(", ") if change.old else []
    had_it = bool(old_values) and all(_means(value, old) for old in old_values)
    return _means(value, change.new) and not had_it


def _means(value: str, written: str) -> bool:
    written = written.strip().strip('"')
    if value == "off":
        return bool(_FALSE.match(written))
    if value == "0":
        return bool(re.fullmatch(r"(0x)?0+", written))
    return any(fnmatchcase(word, value) for word in written.split(","))


@cache
def _patterns(kind: feature_use.Kind) -> tuple[re.Pattern[str], dict[str, re.Pattern[str]]]:
    """Return one expression for this kind of evidence of any feature, and one for each feature."""
    globs = {name: _globs(feature, kind) for name, feature in _data()["feature"].items()}
    of_each_feature = {name: _compile(listed) for name, listed in globs.items() if listed}
    return _compile(sorted(set(chain(*globs.values())))), of_each_feature


def _globs(feature: Mapping[str, str], kind: feature_use.Kind) -> list[str]:
    globs = []
    for word in feature.get(kind, "").split():
        if word.startswith("@"):
            globs += _data()["group"][word.removeprefix("@")].split()
        elif kind in ("directives", "parameters") and "=" not in word:
            globs.append(f"{word}=*")
        else:
            globs.append(word)
    return globs


def _compile(globs: list[str]) -> re.Pattern[str]:
    return re.compile("|".join(translate(glob) for glob in globs))
