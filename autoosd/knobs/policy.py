"""The security policy. What nothing classifies may be measured, and waits for approval."""

from collections.abc import Iterable, Sequence

from autoosd.build.kconfig.config import Config
from autoosd.build.kconfig.tree import Menu
from autoosd.change import RUNTIME, Change
from autoosd.knobs import tunables
from autoosd.knobs.catalog import entries
from autoosd.knobs.kind import KernelFacts, Risk, matches_any
from autoosd.knobs.kinds import kind_of, stage_of
from autoosd.settings import SecuritySettings

_NEVER: dict[Risk, str] = {
    "data": "it risks data",
    "reserved": "it is not known to be safe: it could keep the machine from returning to stock",
}


def is_traded(knob: str, settings: SecuritySettings) -> bool:
    """Whether the user has named this defence, or one that takes it along."""

    def named(knob: str) -> bool:
        return matches_any(knob, settings.trade) or matches_any(
            knob.partition(":")[2], settings.trade
        )

    if settings.policy != "trade":
        return False
    along = (e.also for e in entries().values() if e.also and named(e.set.partition("=")[0]))
    return named(knob) or matches_any(knob.removeprefix("CONFIG_"), " ".join(along).split())


def untraded(defences: Iterable[str], settings: SecuritySettings) -> list[str]:
    """Return those of the defences that the settings do not give up."""
    return [knob for knob in defences if not is_traded(knob, settings)]


class Policy:
    """Classifies the changes to one kernel, and refuses those that the settings do not allow."""

    def __init__(self, settings: SecuritySettings, tree: Menu, base: Config) -> None:
        """Changes are judged against a kernel with the config `base`. Empty means unknown."""
        self.settings, self._kernel = settings, KernelFacts(base, tree)

    def classify(self, change: Change, among: Sequence[Change] = ()) -> Risk:
        """Return the risk of a change. `among` has all that change with it."""
        kind = kind_of(change.knob)
        if kind.lowers_defence(change, self._kernel, among):
            return "defence"
        listed = entries().get(change.assignment) or tunables.holding(change)
        return listed.price if listed else kind.risk(change, self._kernel, among)

    def objection(self, change: Change, among: Sequence[Change] = ()) -> str | None:
        """Say why the policy refuses a change."""
        found = self.classify(change, among)
        if found != "defence":
            return _NEVER.get(found)
        if not is_traded(change.knob, self.settings):
            known = self._kernel.defences.lowered_by(change, among) if change.is_symbol else None
            needed_by = (known or "").partition(": ")[2]
            why = "it lowers a defence, which only security.trade can allow"
            return f"{why} ({needed_by})" if needed_by else why
        is_unlisted_value = stage_of(change) == RUNTIME and change.assignment not in entries()
        return (
            "a defence that the catalog does not list is never lowered at run time"
            if is_unlisted_value
            else None
        )


def lowered_defences(effects: Iterable[Change], base: Config) -> list[str]:
    """Return the knobs among `effects` that lower a defence of a kernel with the config `base`.

    This needs no source tree. An empty `base` is unknown, and is taken to have every defence.
    """
    policy, changes = Policy(SecuritySettings(), Menu(title="Linux"), base), list(effects)
    return [change.knob for change in changes if policy.classify(change, changes) == "defence"]
