"""The knobs that an advisor may name, and what one machine allows for each."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from autoosd.build.flags import LTO, MARCH
from autoosd.change import PARAMETER_PREFIX, Change
from autoosd.host import topology
from autoosd.host.data import packaged_toml
from autoosd.knobs import related, tunables
from autoosd.knobs.catalog import entries
from autoosd.knobs.domain import Choices, Domain, Knob, Processors, Range, Text, common, parse
from autoosd.knobs.kind import MOST_DEVICES, KernelFacts, matches_any
from autoosd.knobs.kinds import kind_of, runtime_kind_of
from autoosd.knobs.kinds.kconfig import knob_of
from autoosd.knobs.tunables import DEVICE, Tunable

# The first processor has to do the work that these take off the others.
_NOT_THE_FIRST = ("cmdline:isolcpus", "cmdline:nohz_full")


class Space(NamedTuple):
    """What one machine offers."""

    values: dict[str, str]  # of its runtime knobs
    domains: dict[
        str, str
    ]  # of those, and of the table's boot parameters, as domain.py writes them


def discover(name: str, root: Path = Path("/")) -> Knob | None:
    """Return one runtime knob of this machine, as `read` would find it."""
    return _narrowed(name, KernelFacts(root=root))


def _narrowed(name: str, kernel: KernelFacts) -> Knob | None:
    """Return a runtime knob of this machine, with as much of its row's domain as is allowed."""
    knob, row = runtime_kind_of(name).discover(name, kernel), tunables.find(name)
    if not (knob and row):
        return knob
    domain = common(_on_this_machine(row, kernel.root), knob.domain)
    if row.limit and knob.value.isdigit():
        domain = common(domain, Range(low=int(knob.value)))
    return replace(knob, domain=domain, help=row.help)


def _on_this_machine(row: Tunable, root: Path) -> Domain:
    domain = row.values
    if isinstance(domain, Processors):
        online = topology.online_processors(root)
        return replace(domain, online=online - {0} if row.knob in _NOT_THE_FIRST else online)
    if row.memory and (memory := topology.memory_bytes(root)):
        share, unit = row.memory
        return common(domain, Range(high=int(memory * share / unit)))
    return domain


def _runtime_knobs(row: Tunable, kernel: KernelFacts) -> Iterator[Knob]:
    """Yield a row's knob for all devices, and for each one if there are several."""
    if for_all := _narrowed(row.name, kernel):
        yield for_all
    if DEVICE in row.knob:
        kind = runtime_kind_of(row.knob)
        before, after = row.knob.removeprefix(kind.prefix).split(DEVICE)
        devices = kind.devices(before, after, kernel.root)
        if len(devices) > 1 or not for_all:
            found = (_narrowed(row.knob.replace(DEVICE, device), kernel) for device in devices)
            yield from islice(filter(None, found), MOST_DEVICES)


def read(root: Path = Path("/")) -> Space:
    """Look at every row of the table on this machine."""
    found, kernel = Space({}, {}), KernelFacts(root=root)
    for row in tunables.table().values():
        if row.knob.startswith(PARAMETER_PREFIX):
            found.domains[row.knob] = _on_this_machine(row, root).spec
            continue
        for knob in _runtime_knobs(row, kernel):
            found.values[knob.name], found.domains[knob.name] = knob.value, knob.domain.spec
    return found


def shared(first: Mapping[str, str], second: Mapping[str, str]) -> dict[str, str]:
    """Return the domains that hold on two machines. A machine that has told of none is left out."""
    if not (first and second):
        return dict(first or second)
    both = (name for name in first if name in second)
    return {name: common(parse(first[name]), parse(second[name])).spec for name in both}


def knobs(
    kernel: KernelFacts,
    runtime: Mapping[str, str] | None,
    narrowed: Mapping[str, Domain],
    inherited: Sequence[Change] = (),
) -> dict[str, Knob]:
    """Return the knobs of every kind by name, with the values that they have under `inherited`.

    `runtime` has stock's values, or is None without a machine to look at.
    """
    found = {name: knob_of(option) for name, option in kernel.options.items()}
    # A profile-guided build is the search's own last step.
    options = (kind_of(name).discover(name, kernel) for name in (MARCH, LTO) if kernel.options)
    for knob in (*filter(None, options), *_parameters(kernel), *_values(kernel, runtime, narrowed)):
        found[knob.name] = replace(knob, domain=narrowed.get(knob.name, knob.domain))
    for change in inherited:
        if not change.is_built_in and change.knob in found:
            found[change.knob] = replace(found[change.knob], value=change.new)
    return found


def _parameters(kernel: KernelFacts) -> Iterator[Knob]:
    """Yield the catalog's parameters, the documented ones, then the table's. The later ones win."""
    listed: dict[str, Knob] = {}
    for change in (entry.change() for entry in entries().values() if entry.can_act(kernel.config)):
        if change.is_parameter:
            name = related.plain(change.knob)
            earlier = listed[name].domain.levels() if name in listed else []
            listed[name] = Knob(change.knob, "", Choices((*earlier, change.new)), change.reason)
    yield from listed.values()
    unadvised = packaged_toml("knobs/policy.toml")["cmdline"]["unadvised"].split()
    for name, text in kernel.tree.parameters.items():
        if not matches_any(name.replace("-", "_"), unadvised):
            known = listed.get(related.plain(PARAMETER_PREFIX + name))
            yield Knob(known.name if known else PARAMETER_PREFIX + name, "", Text(), text)
    for row in tunables.table().values():
        if row.knob.startswith(PARAMETER_PREFIX) and _can_act(row, kernel):
            yield Knob(row.knob, "", row.values, row.help)


def _values(
    kernel: KernelFacts, runtime: Mapping[str, str] | None, narrowed: Collection[str]
) -> Iterator[Knob]:
    """Yield the runtime knobs. In a class, those that some board lacks have no narrowed domain."""
    if runtime is None:
        rows = (row for row in tunables.table().values() if _can_act(row, kernel))
        runtime = {row.name: "" for row in rows if not row.knob.startswith(PARAMETER_PREFIX)}
    for name, value in runtime.items():
        if (row := tunables.find(name)) and (name in narrowed or not narrowed):
            yield Knob(name, value, row.values, row.help)


def _can_act(row: Tunable, kernel: KernelFacts) -> bool:
    """Whether the kernel has what a row needs. One with an unknown config may have anything."""
    needed = (kernel.config.get(f"CONFIG_{symbol}", "n") for symbol in row.needs.split())
    return not kernel.config or "n" not in needed
