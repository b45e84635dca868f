"""The lab's folder, and a run in it from the Debian root to the table of trials."""

import json
import os
import platform
import secrets
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TextIO
from urllib.parse import urlsplit

from autoosd.build import kbuild
from autoosd.errors import AutoosdError, InputError
from autoosd.host import files, process
from autoosd.host.arch import arch_named
from autoosd.lab import disk, estimate, installer, kernel, qemu
from autoosd.lab.distributions import DISTRIBUTIONS
from autoosd.lab.follow import Follower, Result
from autoosd.lab.plan import Plan
from autoosd.lab.progress import Progress
from autoosd.lab.root import DebianRoot
from autoosd.schema import SchemaError

_PROGRAMS = ("mmdebstrap", "mkfs.ext4", "socat", "systemctl", "depmod", "lz4")
_PATIENCE_SECONDS = 1800
_WRITE_SETTINGS = 'printf %s "$1" >"/etc/autoosd/$0"'
_REPORT = "cat $(autoosctl report --out /run/report.html)"


class Lab:
    """The folder of Debian roots, builds and guests' disks, and the commands that use it."""

    def __init__(self, folder: Path, name: str = "", arch: str = "x86_64") -> None:
        self._folder, self._arch = folder.resolve(), arch
        self.root = DebianRoot.under(self._folder, arch_named(arch))
        self._name = name or (arch if self.root.is_foreign else "")
        self.builder_dir = self._folder / (f"builder-{arch}" if self.root.is_foreign else "builder")

    def variant(self, name: str) -> "Lab":
        """Return a lab with boards of its own, and the same Debian root and the same builds."""
        return Lab(self._folder, name, self._arch)

    def root_of(self, board: str) -> DebianRoot:
        """Return the Debian root that a board starts from."""
        distribution = DISTRIBUTIONS.get(board)
        return DebianRoot.shaped_like(self._folder, distribution) if distribution else self.root

    def builder_dir_of(self, plan: Plan) -> Path:
        """Return the builder's folder for a plan.

        One holds one source, and one config's objects.
        """
        if not plan.distribution:
            return self.builder_dir
        return self._folder / f"builder-{plan.board if plan.vendor_config else 'uefi'}"

    def run_dir(self, board: str) -> Path:
        """Return the folder of a board's disk and logs."""
        return self._folder / "runs" / (self._name or board)

    def in_use(self, board: str, wait: bool = False) -> AbstractContextManager[None]:
        """Lock a board for the block. If it is taken, raise an error, or else `wait`."""
        busy = AutoosdError(f"the {board} board is in use", "wait for that run, or interrupt it")
        return files.locked(self._folder / f"{self._name or board}.lock", None if wait else busy)

    def run(self, choices: dict[str, Any], fresh: bool, stream: TextIO) -> Result:
        """Run a campaign in a guest. Unless `fresh`, it goes on from an earlier run if it can."""
        try:
            # The other boards build their stock kernel, so no run on them is quick.
            plan = Plan.chosen(**{"full": choices.get("board", "debian") != "debian"} | choices)
        except SchemaError as error:
            raise InputError(f"--{error}", "see `autoosctl lab run --help`") from None
        plan.check()
        check_host(plan.arch, uefi=bool(plan.distribution))
        run_dir = self.run_dir(plan.board)
        with self.in_use(plan.board):
            continued = None if fresh else _continued(run_dir, plan, choices)
            plan = continued or plan
            progress = Progress(plan, self.builder_dir_of(plan), stream)
            if continued:
                progress.begin(estimate.POWER_ON)
                progress.say("going on from the last run")
            else:
                self.make_root(progress.say, plan.board)
                progress.begin(estimate.DISK)
                self.prepare(plan, progress.say)
                progress.begin(estimate.POWER_ON)
            result = self._follow(plan, progress)
            if result.status["status"] not in ("active", "paused", "none"):
                (run_dir / "done").touch()
        return result

    def _follow(self, plan: Plan, progress: Progress) -> Result:
        """Power the board on, follow its campaign to the end, and fetch the report."""
        run_dir = self.run_dir(plan.board)
        with self.powered(plan, progress.say) as guest:
            if plan.earlier_trials:
                for name, text in disk.settings_files(plan).items():
                    guest.run("sh", "-c", _WRITE_SETTINGS, name, text)
            progress.begin_campaign()
            follower = Follower(guest, progress, run_dir / "events.log", _PATIENCE_SECONDS)
            result = follower.run(campaign=2 if plan.earlier_trials else 1)
            if result.trials:
                report = run_dir / "report.html"
                files.write_text(report, guest.run("sh", "-c", _REPORT).output)
                result = replace(result, report=report)
            guest.power_off()
        return result

    def make_root(self, say: Callable[[str], None], board: str = "debian") -> None:
        """Make the board's Debian root, unless it is there already."""
        root = self.root_of(board)
        # Beside the folder itself, which several labs may share through links.
        with files.locked((self._folder / "roots").resolve().with_suffix(".lock")):
            if not root.source.exists():
                say("making a Debian root")
                root.make()

    def prepare(
        self,
        plan: Plan,
        say: Callable[[str], None],
        customise: Callable[[Path], None] = lambda tree: None,
        builds_stock: bool = True,
    ) -> None:
        """Make the guest's disk. `customise` gets its files last.

        Without `builds_stock`, it is for `customise` to install the stock kernel.
        """
        run_dir, root = self.run_dir(plan.board), self.root_of(plan.board)
        self.make_root(say, plan.board)
        say(f"installing autoosd on the {plan.board} board")
        files.remove_tree(run_dir)
        files.require_space(run_dir, 4096)
        run_dir.mkdir(mode=0o700, parents=True)
        token = secrets.token_hex(32)
        files.write_secret(run_dir / "token", token)
        disk.assemble(run_dir / "tree", root, plan, token)
        if builds_stock and plan.board == "lean":
            say("building its stock kernel, which takes several minutes the first time")
            stock = kernel.stock(root, self.builder_dir, plan.vendor_config)
            kernel.install(run_dir / "tree", *stock)
        elif builds_stock and plan.distribution:
            say("building its stock kernel, which takes up to an hour the first time")
            builder_dir = self.builder_dir_of(plan)
            stock = kernel.uefi_stock(root, builder_dir, plan.distribution, plan.vendor_config)
            kernel.install(run_dir / "tree", *stock, kernel.UEFI_MODULES)
        customise(run_dir / "tree")
        disk.pack(run_dir / "tree", run_dir)
        if plan.distribution:
            say("running the installer in a guest")
            installer.install(run_dir)
        # The disks hold secrets, and the user's browser must reach the report beside them.
        for image in run_dir.glob("disk*"):
            image.chmod(0o600)
        run_dir.chmod(0o711)
        files.write_text(run_dir / "plan.json", plan.dump_json())

    @contextmanager
    def powered(
        self,
        plan: Plan,
        say: Callable[[str], None],
        counted: bool = True,
        throwaway: Path | None = None,
        forwards: qemu.Forwards | None = None,
    ) -> Iterator[qemu.Guest]:
        """Boot the guest for the block, with a builder of its own."""
        run_dir = self.run_dir(plan.board)
        say("starting the builder and the board")
        with self._builder(plan) as port:
            forwards = {**(forwards or {}), disk.BUILDER_ADDRESS: ("127.0.0.1", port)}
            if llm := plan.llm_address():
                forwards[disk.LLM_ADDRESS] = llm
            with qemu.booted(run_dir, plan, forwards, counted, throwaway) as guest:
                yield guest

    @contextmanager
    def _builder(self, plan: Plan) -> Iterator[int]:
        run_dir, source = self.run_dir(plan.board), self.root_of(plan.board).source
        argv: process.Argv = [
            *(sys.executable, "-m", "autoosd.cli", "builder", "serve", "--json"),
            *("--settings", os.devnull, "--listen", "127.0.0.1:0"),
            *("--source", source, "--cache-dir", self.builder_dir_of(plan)),
            *("--token-file", run_dir / "token", "--arch", self._arch),
        ]
        log_path = run_dir / "builder.log"
        with log_path.open("ab") as log, process.started(argv, errors=log.fileno()) as builder:
            hello = json.loads((builder.stdout and builder.stdout.readline()) or "{}")
            if "url" not in hello:
                cause = hello.get("error", "the builder did not start")
                raise AutoosdError(cause, hello.get("hint", f"see {log_path}"))
            yield urlsplit(hello["url"]).port or 0

    def shell(self, board: str) -> None:
        """Boot a board with its console on this terminal. Its disk is left as it is."""
        with self.in_use(board):
            if not (plan := _stored_plan(self.run_dir(board))):
                raise AutoosdError(f"the {board} board has no disk yet", "use `lab run` first")
            qemu.interact(self.run_dir(board), plan)

    def clean(self, everything: bool) -> list[Path]:
        """Delete the runs, and with `everything` the roots and builds. Returns what was deleted."""
        # Only a lab has this lock, and nothing is deleted from a folder that is something else.
        if not (self._folder / "roots.lock").exists():
            return []
        names = ["runs"]
        if everything:
            names += ["roots", *(path.name for path in self._folder.glob("builder*"))]
        with ExitStack() as locks:
            for run_dir in self._folder.glob("runs/*"):
                locks.enter_context(self.in_use(run_dir.name))
            folders = [self._folder / name for name in names if (self._folder / name).exists()]
            for folder in folders:
                files.remove_tree(folder)
        return folders


def _continued(run_dir: Path, plan: Plan, choices: dict[str, Any]) -> Plan | None:
    """Return the plan with which the last run's disk is used again, or None if it is not."""
    is_done = (run_dir / "done").exists()
    if (is_done and not plan.full) or not (last := _stored_plan(run_dir)):
        return None
    if not is_done:
        if not choices.items() <= last.dump().items():
            raise InputError(
                f"the {plan.board} board has an unfinished run with other options",
                "leave the options out to resume it, or give --fresh",
            )
        return last
    if not plan.goes_on_from(last):
        return None
    plan = plan.but(earlier_trials=last.trials)
    (run_dir / "done").unlink()
    files.write_text(run_dir / "plan.json", plan.dump_json())
    return plan


def _stored_plan(run_dir: Path) -> Plan | None:
    text = files.read_attribute(run_dir / "plan.json")
    try:
        return Plan.load_json(text) if text else None
    except SchemaError:
        raise AutoosdError(
            f"{run_dir} is damaged, or from a newer autoosd", "give --fresh to discard it"
        ) from None


def check_host(arch: str = "x86_64", uefi: bool = False) -> None:
    """Raise an error unless this is root on x86-64, with all the programs that the lab needs."""
    if platform.machine() != "x86_64":
        raise AutoosdError("the lab needs an x86-64 host", "run it on one")
    if os.geteuid():
        raise AutoosdError("making the guest's root needs root", "run this with sudo")
    triplet = arch_named(arch).triplet
    programs = (*_PROGRAMS, *kbuild.TOOLS, f"qemu-system-{triplet}", f"{triplet}-linux-gnu-gcc")
    if missing := [name for name in programs if not process.which(name)]:
        raise AutoosdError(
            f"the lab needs {', '.join(missing)}", f"`scripts/setup {arch}` installs them"
        )
    if uefi and not qemu.UEFI_CODE.exists():
        raise AutoosdError(f"this board needs {qemu.UEFI_CODE}", "install ovmf")
