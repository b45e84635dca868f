"""The model as advisor: observe a menu, prune its submenus, and propose among what is left.

The model only ever picks from settings that are listed for it. Its words are used to look one
up, and are kept as the reason; they reach no config and no command line.
"""

import random
from collections import deque
from dataclasses import dataclass
from string import Template
from typing import Any

from autoosd.agent.advisor import MOST_CHANGES, Situation
from autoosd.agent.catalog import boot_parameters
from autoosd.errors import one_line
from autoosd.host.data import PACKAGE_DIR
from autoosd.kconfig.tree import Menu
from autoosd.knobs import Change, of_kind
from autoosd.llm.client import Client, Usage
from autoosd.settings import LlmSettings

# With these, a request and its reply fit a window of 4,000 tokens.
_OPTIONS_PER_CALL = 12
_MENUS_PER_CALL = 60
_HELP_LENGTH = 200
_PICKS_PER_CALL = 4


@dataclass(frozen=True)
class _Offer:
    """One option as the model sees it."""

    text: str
    moves: list[Change]


_Page = tuple[str, list[_Offer]]


class ModelAdvisor:
    def __init__(self, settings: LlmSettings, client: Client | None = None) -> None:
        self.name = f"model {one_line(settings.model, 80)}"
        self._client = client or Client(settings)
        self._max_calls = settings.max_calls

    @property
    def usage(self) -> Usage:
        return self._client.usage

    def advise(self, situation: Situation) -> list[Change]:
        rng = random.Random(situation.seed)
        last_call = self.usage.calls + self._max_calls
        offers = [_Offer(c.reason, [c]) for c in boot_parameters(situation)]
        changes = self._propose(situation, ("Boot parameters", offers)) if offers else []
        pages = self._walk(situation, rng, prunings=self._max_calls // 3)
        rng.shuffle(pages)
        for page in pages:
            enough = len(of_kind(changes, "kconfig")) >= MOST_CHANGES["kconfig"]
            if enough or self.usage.calls >= last_call:
                break
            changes += self._propose(situation, page)
        return situation.compatible(changes)

    def _walk(self, situation: Situation, rng: random.Random, prunings: int) -> list[_Page]:
        """Breadth first, so that the few calls for pruning cut the largest branches."""
        pages: list[_Page] = []
        queue = deque([situation.tree])
        while queue:
            menu = queue.popleft()
            offers = _observe(situation, menu)
            large = []
            for submenu in menu.menus:
                below = _observe(situation, submenu, whole=True)
                if len(below) > _OPTIONS_PER_CALL or (below and menu is situation.tree):
                    large.append(submenu)
                else:
                    offers += below
            if len(large) > 1 and prunings:
                prunings -= 1
                rng.shuffle(large)
                large = self._prune(situation, menu.title, large[:_MENUS_PER_CALL])
            queue.extend(large)
            for start in range(0, len(offers), _OPTIONS_PER_CALL):
                pages.append((menu.title, offers[start : start + _OPTIONS_PER_CALL]))
        return pages

    def _prune(self, situation: Situation, title: str, menus: list[Menu]) -> list[Menu]:
        by_title = {menu.title: menu for menu in menus}
        listing = "\n".join(f"- {name}" for name in by_title)
        item = {"type": "string", "enum": list(by_title)}
        picks = self._ask("prune", "menus", item, situation, title=title, menus=listing)
        names = dict.fromkeys(pick for pick in picks if isinstance(pick, str))
        return [by_title[name] for name in names if name in by_title]

    def _propose(self, situation: Situation, page: _Page) -> list[Change]:
        title, offers = page
        moves = {change.setting: change for offer in offers for change in offer.moves}
        listing = "\n".join(
            f"- {' or '.join(change.setting for change in offer.moves)}: {offer.text}"
            for offer in offers
        )
        item = _object(
            reason={"type": "string", "maxLength": 200},
            setting={"type": "string", "enum": list(moves)},
        )
        changes = []
        for pick in self._ask("propose", "changes", item, situation, title=title, options=listing):
            if isinstance(pick, dict) and (change := moves.pop(str(pick.get("setting")), None)):
                change.reason = one_line(str(pick.get("reason", "")), 300)
                changes.append(change)
        return changes

    def _ask(
        self, step: str, key: str, item: dict[str, Any], situation: Situation, **blanks: str
    ) -> list[Any]:
        prompt = Template(_prompt(step)).substitute(
            blanks, objective=situation.objective, most=_PICKS_PER_CALL
        )
        schema = _object(**{key: {"type": "array", "items": item, "maxItems": _PICKS_PER_CALL}})
        picks = self._client.ask(_prompt("system"), prompt, schema).get(key)
        return picks[:_PICKS_PER_CALL] if isinstance(picks, list) else []


def _observe(situation: Situation, menu: Menu, whole: bool = False) -> list[_Offer]:
    offers = []
    for option in menu.walk() if whole else menu.options:
        # Whether a driver is built in or a module does not change its speed.
        if not option.tristate and (moves := situation.moves(option)):
            prompt = f"{option.choice}: {option.prompt}" if option.choice else option.prompt
            text = f"{prompt} (now {option.value}). {option.help[:_HELP_LENGTH]}"
            offers.append(_Offer(text, moves))
    return offers


def _prompt(name: str) -> str:
    return (PACKAGE_DIR / "agent/prompts" / f"{name}.txt").read_text(encoding="utf-8")


def _object(**properties: dict[str, Any]) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }
