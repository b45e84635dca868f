"""Options as the model sees them. What cannot matter here is left out, and costs no token."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from autoosd.agent.advisor import SearchContext
from autoosd.build.kconfig.tree import Option
from autoosd.change import Change
from autoosd.errors import one_line
from autoosd.knobs.catalog import entries
from autoosd.knobs.kinds.kconfig import knob_of

_HELP_LENGTH = 200
_FOR_ONE_PART = re.compile(
    r"drivers/(?!(cpufreq|cpuidle|idle|base)$)|sound|fs/(?!proc)|net/(?!(core|ipv4|sched|unix)$)"
    r"|crypto|samples|usr|scripts|Documentation"
)


@dataclass(frozen=True)
class Offer:
    """One line of a prompt: a knob or a Kconfig choice, with the changes that may be picked."""

    key: str  # the knob, or the prompt of the choice
    text: str
    moves: list[Change]
    option: Option | None = None
    rank: int = 9  # the catalog's, where it has a view

    def __str__(self) -> str:
        return f"- {' or '.join(move.assignment for move in self.moves)}: {self.text}"

    def pick(self, text: str) -> Change | None:
        """Return the change that the model means by `text`, or None if that was not offered.

        Case is ignored, since services may change the case of an enum's value.
        """
        for move in self.moves:
            if move.assignment.lower() == text.lower():
                return move
        knob, _, value = text.partition("=")
        option = self.option
        if (
            option
            and option.span
            and knob == option.knob
            and (new := knob_of(option).accept(value))
        ):
            return Change(knob=knob, old=option.value, new=new)
        return None


class Observer:
    """Turns the Kconfig options and the catalog's entries into offers."""

    def __init__(self, context: SearchContext, with_catalog: bool) -> None:
        self._context, self._with_catalog = context, with_catalog
        options = context.tree.walk()
        self._parts = {o.knob for o in options if o.tristate and o.knob in context.in_use}
        self._open: dict[tuple[str, str, str], bool] = {}

    def cheap_offers(self) -> list[Offer]:
        """Return the offers of boot parameters and runtime values, which only the catalog has."""
        context, offers = self._context, []
        for entry in context.ranked if self._with_catalog else ():
            if not entry.set.startswith("CONFIG_") and (move := context.open_move(entry)):
                now = f"(now {move.old}) " if move.old else ""
                if context.cheapest(move) is move:
                    offers.append(Offer(move.knob, now + entry.why + self._warning([move]), [move]))
        return offers

    def _warning(self, moves: list[Change]) -> str:
        """Say which moves lower a defence. Those are offered only if the user has traded them."""
        policy = self._context.rules.policy
        lowering = [move.assignment for move in moves if policy.classify(move) == "defence"]
        return f" {' or '.join(lowering)} lowers a defence." if lowering else ""

    def offers(self, options: Iterable[Option]) -> list[Offer]:
        """Return an offer for each option that may change, and one for each Kconfig choice."""
        groups: dict[str, list[Option]] = {}
        for option in filter(self._matters, options):
            groups.setdefault(option.choice or option.knob, []).append(option)
        found = (self.offer(key, group) for key, group in groups.items())
        return [offer for offer in found if offer.moves]

    def _matters(self, option: Option) -> bool:
        """Whether an option is general, or belongs to a driver or file system that is in use."""
        if not _FOR_ONE_PART.match(option.folder):
            return True
        return not option.tristate and not self._parts.isdisjoint(option.needs)

    def _moves(self, option: Option) -> list[Change]:
        # Nothing would load a new module, and an old one is no faster for being built in.
        values = [v for v in option.alternatives if v != "m" and (option.value, v) != ("m", "y")]
        moves = []
        for change in (Change(knob=option.knob, old=option.value, new=new) for new in values):
            key = (option.knob, option.value, change.new)
            if key not in self._open:
                self._open[key] = self._context.is_open(change)
            if self._open[key]:
                moves.append(change)
        return moves

    def offer(self, key: str, group: list[Option]) -> Offer:
        """Return the offer for one option, or for the members of one choice."""
        moves = [move for option in group for move in self._moves(option)]
        option = next((option for option in group if option.value == "y"), group[0])
        text = f"{option.prompt} (now {option.value}). {option.help[:_HELP_LENGTH]}"
        if option.choice:
            text = f"{option.choice} (now {option.prompt}). {option.help[:_HELP_LENGTH]}"
        elif option.span:
            low, high = map(hex if option.value.startswith("0x") else str, option.span)
            text += f" From {low} to {high}."
        noted = (entries().get(move.assignment) for move in moves if self._with_catalog)
        entry = next((e for e in noted if e and e.set in self._context.serving), None)
        if entry:
            text += f" Note on {entry.set}: {entry.why}"
        text = one_line(text) + self._warning(moves[:8])
        return Offer(key, text, moves[:8], option, entry.rank if entry else Offer.rank)
