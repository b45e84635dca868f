"""One run of a program that has a rule."""

import getopt
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from autoosd.world.rules.state import ANYTHING, EMPTY, Content, Fails, State, Unsure


@dataclass(frozen=True)
class Result:
    """Whether a command succeeds, or None if that is not known, and what it prints."""

    ok: bool | None
    output: Content = EMPTY


UNKNOWN, FAILED = Result(None, ANYTHING), Result(False)


def _no_program(argv: list[str], stdin: Content, background: bool) -> Result:
    raise Unsure(f"there is no rule for {argv[0]} here")


@dataclass(frozen=True)
class Call:
    """What a rule is given: the state to change, the command's words, and its input."""

    state: State
    words: list[str]
    stdin: Content
    background: bool = False
    run: Callable[[list[str], Content, bool], Result] = _no_program  # follows another program

    def options(self, letters: str, least: int = 1) -> tuple[dict[str, str], list[str]]:
        """Return the options and the operands. An option not among `letters` raises Unsure."""
        try:
            given, operands = getopt.gnu_getopt(self.words[1:], letters)
        except getopt.GetoptError as error:
            raise Unsure(f"there is no rule for {self.words[0]}'s option {error.opt}") from None
        if len(operands) < least or "-" in operands:
            raise Unsure(f"there is no rule for {self.words[0]} with these operands")
        return {name[1]: value for name, value in given}, operands


Rule = Callable[[Call], Result]


def for_each(names: Iterable[str], act: Callable[[str], object]) -> Result:
    """Apply `act` to each name, and fail in the end if any raised Fails or returned False."""
    ok = True
    for name in names:
        try:
            ok &= act(name) is not False
        except Fails:
            ok = False
    return Result(ok)
