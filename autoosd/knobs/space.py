"""The knobs that an advisor may name."""

from collections.abc import Mapping

from autoosd.knobs import catalog
from autoosd.knobs.catalog import entries
from autoosd.knobs.domain import Choices, Domain, Knob
from autoosd.knobs.kind import KernelFacts
from autoosd.knobs.kinds.kconfig import knob_of


def runtime_values() -> dict[str, str]:
    """Read the runtime knobs that this machine has."""
    return catalog.runtime_values()


def domains() -> dict[str, str]:
    """Return what this machine allows for each knob."""
    return {}


def knobs(
    kernel: KernelFacts, runtime: Mapping[str, str] | None, domains: Mapping[str, Domain]
) -> dict[str, Knob]:
    """Return the knobs of every kind, by name. `runtime` is None without a machine to look at."""
    found = {name: knob_of(option) for name, option in kernel.options.items()}
    for entry in entries().values():
        change = entry.change()
        if not change.is_symbol and (
            change.is_parameter or runtime is None or change.knob in runtime
        ):
            value, domain = (runtime or {}).get(change.knob, ""), Choices((change.new,))
            found[change.knob] = Knob(
                change.knob, value, domains.get(change.knob, domain), entry.why
            )
    return found
