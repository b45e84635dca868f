"""A lean board that is set up to be broken, and a way to watch it."""

import re
import shutil
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from autoosd.errors import AutoosdError
from autoosd.host import process
from autoosd.host.data import PACKAGE_DIR
from autoosd.lab.lab import Lab
from autoosd.lab.plan import Chip, Plan
from autoosd.lab.qemu import Guest, GuestLost

Say = Callable[[str], None]
_TOOLS = PACKAGE_DIR / "lab/tools"
_SETTINGS = [
    *("campaign.sysctl = false", "health.timeout_seconds = 30"),
    *("bench.quiet_percent = 100", "bench.quiet_seconds = 30"),
    'bench.user = "root"',  # some cases do their damage from within the benchmark
]
_PATIENCE_SECONDS = 900
# The hold begins in the first boot of trial 1, so the campaign waits there once it is measured.
_RUN_UP = """
unit lab-hold multi-user.target.wants '[Unit]' ConditionKernelCommandLine=autoosd.trial \
    '[Service]' ExecStart=lab-hold
systemctl start autoosd
"""
_PAUSE = "rm -f /etc/systemd/system/{,*/}lab-hold.service; autoosctl pause"


class Unexpected(AutoosdError):
    """The guest did something other than what was promised."""


class Watch:
    """The guest's journal and QEMU's events, as one stream of lines."""

    def __init__(self, guest: Guest, log: Path) -> None:
        self.guest, self._log = guest, log
        self.history: list[str] = []
        self._unread: deque[str] = deque()

    def poll(self) -> None:
        """Fetch the new entries and events, and add them to the history and the log."""
        # Entries first: they were written before a reset that is reported in the same moment.
        lines = [
            *(str(entry.get("MESSAGE")) for entry in self.guest.journal()),
            *self.guest.events(),
        ]
        self._unread += lines
        self.history += lines
        with self._log.open("a") as log:
            log.writelines(f"{time.strftime('%T')} {line}\n" for line in lines)

    def next_line(self, patience: float = _PATIENCE_SECONDS) -> str:
        """Wait for the next unread line.

        Raises an error after a long silence, or at a traceback.
        """
        deadline = time.monotonic() + patience
        while not self._unread:
            self.guest.check_alive()
            if time.monotonic() > deadline:
                raise GuestLost(
                    f"the guest has been silent for {patience:.0f} s", f"see {self._log}"
                )
            time.sleep(0.2)
            self.poll()
        line = self._unread.popleft()
        if line.startswith("Traceback"):
            raise Unexpected("a program has crashed", f"see {self._log}")
        return line

    def wait_for(self, pattern: str, patience: float = _PATIENCE_SECONDS) -> None:
        """Read lines until one matches.

        It is an error if the campaign ends or the drill fails first.
        """
        deadline = time.monotonic() + patience
        while not re.search(pattern, line := self.next_line(deadline - time.monotonic())):
            if re.match(r"campaign \d+ (finished|failed)|the drill failed", line):
                raise Unexpected(line, f"see {self._log}")

    def run(self, script: str) -> str:
        """Run a bash script in the guest, with tools/functions.sh, and return its output."""
        functions = (_TOOLS / "functions.sh").read_text()
        completed = self.guest.run("bash", "-ec", f"{functions}\nexec 2>&1\n{script}")
        with self._log.open("a") as log:
            log.write(f"{time.strftime('%T')} $ {script.strip()}\n{completed.output}")
        if completed.status:
            raise Unexpected(f"a script failed: {completed.output[-300:]}", f"see {self._log}")
        return completed.output


@dataclass(frozen=True)
class Watchdog:
    """A chip, and what makes the drill choose one recipe for it."""

    chip: Chip
    recipe: str  # as `autoosctl status` must give it
    settings: tuple[str, ...] = ()
    initramfs: bool = False

    def equip(self, tree: Path) -> None:
        """Add the lab's tools to a guest's files, and an initramfs if this recipe needs one."""
        for tool in _TOOLS.glob("lab-*"):
            Path(shutil.copy(tool, tree / "usr/local/sbin")).chmod(0o755)
        if self.initramfs:
            release = next((tree / "usr/lib/modules").iterdir()).name
            image = f"/boot/initrd.img-{release}"
            process.run(["chroot", tree, "mkinitramfs", "-o", image, release], timeout=3600)


WATCHDOGS = {
    "i6300esb": Watchdog("i6300esb", "i6300esb with nowayout"),
    "tco": Watchdog("tco", "iTCO_wdt with unbind"),
    "late-hand-over": Watchdog(
        "i6300esb",
        "i6300esb with unbind and late hand-over",
        ('watchdog.means = ["unbind", "late hand-over"]',),
    ),
    "early-feeder": Watchdog(
        "i6300esb",
        "i6300esb with unbind and early feeder",
        ('watchdog.means = ["unbind", "early feeder"]', "watchdog.longest_seconds = 16"),
        initramfs=True,
    ),
    # The board's TCO is there too, and cannot reset it. The drill has to find that out.
    "ipmi": Watchdog("ipmi", "ipmi_watchdog with start_now=1"),
}


def ready_board(
    lab: Lab, name: str, fresh: bool, say: Say, package: str | None = None
) -> tuple[Lab, Plan]:
    """Return a board that is drilled, and paused before the first boot of trial 1's candidate."""
    rig, watchdog = lab.variant(f"rig-{name}"), WATCHDOGS[name]
    settings = [*_SETTINGS, *watchdog.settings]
    plan = Plan(board="lean", watchdog=watchdog.chip, trials=2, set=settings, package=package)
    run_dir = rig.run_dir(plan.board)
    with rig.in_use(plan.board, wait=True):
        if fresh or not (run_dir / "ready").exists():
            rig.prepare(plan, say, watchdog.equip)
            say(f"drilling {name}")
            with rig.powered(plan, lambda line: None) as guest:
                watch = Watch(guest, run_dir / "watch.log")
                watch.run(_RUN_UP)
                watch.wait_for("waiting to reboot", patience=3600)
                watch.run(_PAUSE)
                say(drill := watch.run("autoosctl status | grep ^Drill").strip())
                if f"passed by {watchdog.recipe};" not in drill:
                    raise Unexpected(f"expected {watchdog.recipe}", f"see {run_dir}")
                guest.power_off()
            (run_dir / "ready").touch()
    return rig, plan
