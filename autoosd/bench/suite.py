"""What every benchmark offers."""

from abc import ABC, abstractmethod
from typing import ClassVar, Literal

from autoosd.bench.sample import Sample
from autoosd.host.accounts import Account
from autoosd.settings import BenchSettings


class Suite(ABC):
    name: str
    # Who runs the loop that shows a disturbed machine. A suite that times nothing needs none.
    control: ClassVar[Literal["caller", "own", "none"]] = "caller"

    @property
    @abstractmethod
    def seconds(self) -> int:
        """The longest that a run can take."""

    @abstractmethod
    def check(self) -> None:
        """Raise what is missing. Changes nothing."""

    def prepare(self) -> None:  # noqa: B027
        """Do on the stock kernel what must not differ between kernels."""

    @abstractmethod
    def run(self) -> Sample | None:
        """None if the suite itself has seen that it was disturbed."""


def account(settings: BenchSettings) -> Account:
    return Account.named(settings.user, "correct bench.user")
