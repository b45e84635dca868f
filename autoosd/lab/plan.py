"""The lab's boards, and what one run on them is to do."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

from pydantic import Field

from autoosd.errors import InputError
from autoosd.host.data import tomllib
from autoosd.host.network import is_loopback
from autoosd.lab.distributions import DISTRIBUTIONS, Distribution
from autoosd.schema import Model, SchemaError
from autoosd.settings import CampaignSettings, Settings

Chip = Literal["i6300esb", "tco", "ipmi"]
SCREEN_BOOTS = 2  # counted instructions have next to no noise


@dataclass(frozen=True)
class BoardModel:
    """A board's watchdog, and first guesses at its time to boot and the size of a build."""

    watchdog_seconds: int | None  # None leaves autoosd's default
    # First guesses for the estimate of the time left.
    boot_seconds: float
    objects: int
    watchdog: Chip = "i6300esb"


BOARDS = {
    "debian": BoardModel(watchdog_seconds=90, boot_seconds=60, objects=2700),
    "lean": BoardModel(watchdog_seconds=60, boot_seconds=50, objects=1100),
    "fedora": BoardModel(watchdog_seconds=None, boot_seconds=150, objects=3600, watchdog="tco"),
    "ubuntu": BoardModel(watchdog_seconds=None, boot_seconds=120, objects=3600, watchdog="tco"),
}


class Plan(Model):
    """The options of one run. They are stored, so that the run can be resumed."""

    version: Literal[1] = 1
    board: Literal["debian", "lean", "fedora", "ubuntu"] = "debian"
    arch: Literal["x86_64", "arm64", "riscv64"] = "x86_64"
    package: str | None = None  # a .deb
    vendor_config: str | None = None
    cmdline: str = ""  # more of the stock command line
    qemu: list[str] = []  # more of QEMU's options, as for further processors or cards
    full: bool = True  # otherwise only boot parameters are tuned, with no screening
    earlier_trials: int = 0  # those of the quick run that this one goes on from
    trials: int = 3
    boots: int = Field(default=3, ge=3, le=100)
    seed: int = 0
    watchdog: Chip = "i6300esb"
    hang: int | None = None
    llm_url: str | None = None
    llm_model: str = "default"
    set: list[str] = []  # lines of TOML

    @classmethod
    def chosen(cls, **choices: Any) -> "Plan":
        """Make a plan from these choices, with its board's own watchdog unless they name one."""
        plan = cls.load(choices)
        defaults = {"watchdog": BOARDS[plan.board].watchdog} | ({} if plan.full else {"trials": 1})
        return cls.load(defaults | choices)

    def goes_on_from(self, finished: "Plan") -> bool:
        """Whether this is a full run that can use the disk which a quick run has left."""
        on_disk = ("board", "package", "cmdline", "watchdog", "hang", "llm_url")
        is_alike = all(getattr(self, name) == getattr(finished, name) for name in on_disk)
        return self.full and not finished.full and is_alike

    @property
    def distribution(self) -> Distribution | None:
        """What the board is shaped like, if it boots through UEFI."""
        return DISTRIBUTIONS.get(self.board)

    @property
    def settings(self) -> str:
        """The `--set` lines, as a TOML file."""
        return "".join(f"{line}\n" for line in self.set)

    @property
    def stages(self) -> dict[str, bool]:
        """The campaign's settings that turn stages off, unless `--set` turns them on again."""
        return {} if self.full else {"sysctl": False, "kconfig": False}

    def check(self) -> None:
        """Raise InputError for options that are wrong or do not go together."""
        self.llm_address()
        self.campaign()
        foreign = self.arch != "x86_64"
        clashes = {
            f"--board {self.board}": foreign and self.board != "lean",
            f"--watchdog {self.watchdog}": foreign and self.watchdog != "i6300esb",
            "--package": foreign and self.package,
        }
        if option := next((name for name, given in clashes.items() if given), None):
            raise InputError(f"{option} is only for x86_64", "leave it out")
        if self.vendor_config and self.board == "debian":
            raise InputError(
                "the debian board runs Debian's own kernel, and takes no --vendor-config",
                "give --board lean, fedora or ubuntu",
            )
        for file in filter(None, (self.package, self.vendor_config)):
            if not Path(file).is_file():
                raise InputError(f"{file} does not exist", "check the path")

    def campaign(self) -> CampaignSettings:
        """Return the campaign's settings, having checked the others too, before the guest would."""
        try:
            tables = tomllib.loads(self.settings)
            tables.pop("llm", None)  # it is whole only with the lab's part
            given = tables.get("campaign", {})
            Settings.load(tables)
            return CampaignSettings.load(self.stages | given)
        except (tomllib.TOMLDecodeError, SchemaError) as error:
            raise InputError(f"--set: {error}", "write it as --set campaign.seed=1") from None

    def llm_address(self) -> tuple[str, int] | None:
        """Return the host and port of the model's server, if any. It must be on loopback."""
        if not self.llm_url:
            return None
        try:
            url = urlsplit(self.llm_url)
            if url.scheme == "http" and url.hostname and is_loopback(url.hostname) and url.port:
                return url.hostname, url.port
        except ValueError:
            pass
        raise InputError(
            "the lab's guest reaches only this machine's loopback",
            "give --llm-url as http://127.0.0.1:PORT/v1",
        )
