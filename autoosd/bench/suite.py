"""What every benchmark offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import ClassVar, Literal

from autoosd.bench.sample import Sample
from autoosd.host.accounts import Account
from autoosd.settings import BenchSettings


class Suite(ABC):
    """A benchmark: it can be checked and prepared, and each run gives one sample."""

    name: str
    # Who runs the loop that shows a disturbed machine. A suite that times nothing needs none.
    control: ClassVar[Literal["caller", "own", "none"]] = "caller"

    @property
    @abstractmethod
    def seconds(self) -> int:
        """The longest that a run can take."""

    @abstractmethod
    def check(self) -> None:
        """Raise an error if something that the suite needs is missing. Changes nothing."""

    def prepare(self) -> None:  # noqa: B027
        """Do on the stock kernel what must not differ between kernels."""

    @abstractmethod
    def run(self) -> Sample | None:
        """Run once, and return the sample, or None if the suite saw that it was disturbed."""

    @contextmanager
    def set_up(self) -> Iterator[Callable[[], object]]:
        """Yield the part of one run that is measured, with all ready for it during the block."""
        yield self.run


def account(settings: BenchSettings) -> Account:
    """Return the account that the suites run as, `bench.user`."""
    return Account.named(settings.user, "correct bench.user")
