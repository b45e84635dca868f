"""Reads from a profile what sort of workload it shows, and which knobs bear on its costs."""

import re

from autoosd.host.data import packaged_toml
from autoosd.machine.profile import WorkloadProfile
from autoosd.schema import Frozen

_LEAST_SHARE_OF_SYMBOLS = 0.005


class _Sign(Frozen):
    """One row of evidence.toml, whose head explains the fields."""

    knobs: str = ""
    rates: dict[str, float] = {}
    area: str = ""
    share: float = 1
    symbols: str = ""

    def shows_in(self, profile: WorkloadProfile) -> bool:
        hot = (s.share for s in profile.symbols if self.symbols and re.match(self.symbols, s.name))
        return (
            any(profile.rates.get(name, 0) >= least for name, least in self.rates.items())
            or profile.areas.get(self.area, 0) >= self.share
            or sum(hot) >= _LEAST_SHARE_OF_SYMBOLS
        )


def workloads(profile: WorkloadProfile) -> set[str]:
    """Return the sorts of workload that the profile shows, as the catalog names them."""
    rows = packaged_toml("knobs/evidence.toml")["workloads"]
    return {name for name, row in rows.items() if _Sign.load(row).shows_in(profile)}


def remedies(profile: WorkloadProfile) -> set[str]:
    """Return the knobs whose entries in the catalog remove a cost that the profile shows."""
    signs = map(_Sign.load, packaged_toml("knobs/evidence.toml")["remedies"])
    return {knob for sign in signs if sign.shows_in(profile) for knob in sign.knobs.split()}
