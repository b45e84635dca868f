"""What no change may touch on one machine: features in use, and the administrator's settings."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Literal

from autoosd.build.kconfig import sizing
from autoosd.change import RUNTIME, Change
from autoosd.errors import InputError
from autoosd.host import administered, cmdline, installation, knob_paths, topology
from autoosd.host.topology import Topology
from autoosd.knobs import related
from autoosd.knobs.catalog import runtime_changes
from autoosd.knobs.kind import FileKind
from autoosd.knobs.kinds import RUNTIME_KINDS, runtime_kind_of, stage_of
from autoosd.machine import features
from autoosd.schema import Model

COMMAND_LINE = "the stock kernel's command line"


class Constraints(Model):
    """What one machine uses, and what its administrator has set."""

    version: Literal[1] = 1
    in_use: dict[str, str] = {}  # features, each with what uses it
    administered: dict[str, str] = {}  # the files that configuration sets, as knobs, and where
    decided: dict[str, str] = {}  # knobs of any stage that would override a setting, with its place
    needed: dict[str, str] = {}  # symbols without which a setting cannot act, with its place
    assignments: list[str] = []  # the settings themselves
    added_modules: list[str] = []  # from DKMS or the like, which only the stock kernel has
    topology: Topology = Topology()

    @classmethod
    def of(
        cls, in_use: Mapping[str, str], values: Mapping[str, str], parameters: Collection[str]
    ) -> "Constraints":
        """Return the constraints that follow from the features in use and from some settings.

        `values` has runtime knobs with the place that sets them, and `parameters` has boot knobs.
        """
        places = dict.fromkeys(parameters, COMMAND_LINE)
        for change in runtime_changes():
            if place := place_of(change.knob, values):
                places[change.knob] = place
        decided: dict[str, str] = {}
        needed: dict[str, str] = {}
        for knob, place in places.items():
            decided |= dict.fromkeys(related.alike(knob), place)
            needed |= dict.fromkeys(related.needed_symbols(knob), place)
        return cls(in_use=dict(in_use), administered=dict(values), decided=decided, needed=needed)

    @classmethod
    def find(cls, stock_cmdline: str, stock_release: str, root: Path = Path("/")) -> "Constraints":
        """Return the constraints of the machine whose files are under `root`."""
        settings = administered.settings(root)
        settings += [setting for kind in RUNTIME_KINDS for setting in kind.settings(root)]
        values = {_as_file(setting.knob): setting.where for setting in settings}
        found = cls.of(features.users(root), values, cmdline.knobs(stock_cmdline))
        found.added_modules = sorted(installation.added_modules(stock_release, root))
        found.topology = topology.read(root)
        parameters = cmdline.parameters(stock_cmdline).items()
        # Only the catalog's, since the file is public and another parameter may hold a secret.
        found.assignments = [
            _assignment(Change(knob=knob, new=value))
            for knob, value in (
                *((setting.knob, setting.value) for setting in settings),
                *((f"cmdline:{name}", value) for name, value in parameters),
            )
            if related.is_listed(knob)
        ]
        return found

    def giving_up(self, names: Collection[str]) -> "Constraints":
        """Return these constraints, less the features that the user will do without."""
        if unknown := [name for name in names if name not in features.names()]:
            raise InputError(
                f"champion.give_up: there is no feature {unknown[0]!r}", "see docs/features.md"
            )
        return self.but(
            in_use={name: who for name, who in self.in_use.items() if name not in names}
        )

    def is_set(self, change: Change) -> bool:
        """Whether the administrator has made this very change, as by installing an export."""
        return _assignment(change) in self.assignments

    def overridden(self, change: Change) -> str | None:
        """Say which of the administrator's settings it would override, or what hardware lose."""
        if why := sizing.misfit(change, self.topology):
            return why
        place = self.decided.get(related.plain(change.knob))
        if not place and stage_of(change) == RUNTIME:
            place = place_of(change.knob, self.administered)
        if not place and change.is_parameter:  # modprobe lets it win over modprobe.d
            place = self.administered.get(_as_file(f"module:{change.name.replace('-', '_')}"))
        if not place and change.new == "n":
            place = self.needed.get(change.knob)
        return place and f"it would override a setting in {place}"

    def missed(self, given_up: Iterable[str]) -> str | None:
        """Say which of these features the machine would miss."""
        for name in given_up:
            if name in self.in_use:
                return f"it gives up {features.describe(name)}, and {self.in_use[name]}"
        return None


def place_of(knob: str, places: Mapping[str, str]) -> str | None:
    """Return where a runtime knob is set. `PREFIX*` among the places stands for a whole kind."""
    whole_kind = f"{runtime_kind_of(knob).prefix}*"
    return administered.overrides(_as_file(knob), places) or places.get(whole_kind)


def _as_file(knob: str) -> str:
    """Name a runtime knob by its file, as configuration for /proc/sys or /sys would."""
    if knob_paths.path_of(knob) or not isinstance(kind := runtime_kind_of(knob), FileKind):
        return knob
    return knob_paths.of_path(f"/{kind.path(knob.removeprefix(kind.prefix))}") or knob


def _assignment(change: Change) -> str:
    return f"{related.plain(change.knob)}={' '.join(change.new.split())}"
