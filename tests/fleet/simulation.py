"""Made-up boards and builders, against the real hub and its real search, on a made-up clock."""

import itertools
import math
import random
from dataclasses import dataclass, field

from autoosd.build.builder import Toolchain
from autoosd.build.kconfig import config as configs
from autoosd.build.kconfig.tree import Menu, Option
from autoosd.change import STAGES
from autoosd.fleet.hub import (
    access,
    campaigns,
    classes,
    controls,
    jobs,
    reports,
    rollouts,
    views,
    wave_verdict,
)
from autoosd.fleet.hub.coordinator import Coordinator
from autoosd.fleet.protocol import wire
from autoosd.knobs.catalog import entries, runtime_changes
from autoosd.knobs.kinds import at_stage
from autoosd.settings import Settings

# The lab's Debian board: a measured boot, a turn of runtime values, and a build on two cores.
BOOT_SECONDS, TURN_SECONDS, BUILD_SECONDS = 85, 22, 1260
HEARTBEAT_SECONDS = 30
OPERATOR = access.Caller(0, "operator", "test", None)
TOOLCHAIN = Toolchain(version="6.1.7", arch="x86", compiler="gcc 12")
_FLIPS = [entry.change() for entry in entries().values() if entry.set.startswith("CONFIG_")]
# A kernel that has each of the catalog's switches the other way.
CONFIG = {change.knob: "y" if change.new == "n" else "n" for change in _FLIPS if change.new in "yn"}
CONFIG = dict(sorted(CONFIG.items()))
PROFILE = wire.Profile(
    hardware="board",
    stock="6.1.0 #1",
    yardstick="quick",
    config=configs.render(CONFIG),
    target="6.1.7 x86",
    kinds=list(STAGES),
    runtime=dict.fromkeys((c.knob for c in runtime_changes()), "other"),
)


class Clock:
    time = 1e9

    def __call__(self):
        return self.time


class CatalogKernel:
    """Answers for that kernel's source."""

    def resolve(self, config):
        return dict(sorted(config.items()))

    def tree(self, config):
        flipped = {"y": ["n"], "n": ["y"]}
        options = (
            Option(knob=k, prompt="", value=v, alternatives=flipped[v]) for k, v in config.items()
        )
        return Menu(title="Linux", options=list(options))

    def answer(self, question):
        config = configs.parse(question.config, "")
        if question.kind == "tree":
            return self.tree(config).dump_json()
        return "{}" if question.kind == "symbols" else configs.render(self.resolve(config))


def judged_wave(chance, boards, gain, noise=0.03):
    """The decision on one wave, by the hub's rule alone, and each board's ratios."""
    ratios = {board: [] for board in range(boards)}
    for repeats in itertools.count():
        for own in ratios.values():
            boots = range(wave_verdict.boots_for(boards, is_repeat=bool(repeats)))
            own += [gain * math.exp(chance.gauss(0, noise) - chance.gauss(0, noise)) for _ in boots]
        if (found := wave_verdict.decide(ratios, 1, repeats)) != "unclear":
            break
    return found, list(ratios.values())


@dataclass
class Board:
    id: int
    labels: dict
    lease: wire.Lease | None = None
    back_at: float = 0
    rollout: int | None = None
    dropped: str = ""  # why it no longer runs that
    answers: list = field(default_factory=list)  # the outcomes of its next leases, if not done
    silent: bool = False
    bias: float = 1  # it reports each ratio times this
    taken: list = field(default_factory=list)


class Fleet:
    """`gain` and `breaks` get the assignments of a candidate, and `breaks` the board too."""

    def __init__(self, hub, boards, builders=1, noise=0.002, seed=0, step=40, **tables):
        self.hub, self.noise, self.step, self.chance = hub, noise, step, random.Random(seed)
        self.gain, self.breaks = lambda names: 1.0, lambda names, board: False
        tables["campaign"] = {"trim_trials": 0, **tables.get("campaign", {})}
        hub.settings = Settings.load(tables)
        self.restart_hub()
        self.builders, self.built, self.most_down = [None] * builders, [], {}
        self.boards = []
        for _ in range(boards):
            self.join()
        self.tick()

    def join(self):
        number = len(self.boards)
        joining = wire.Joining(name=f"board-{number}", credential=f"{number:032}")
        device = access.enrol(self.hub, OPERATOR, joining).device
        self.boards.append(Board(device, {"rack": str(number % 2)}))
        self.board_class = classes.place(self.hub, device, PROFILE)
        return self.boards[-1]

    def move_to(self, hub):
        self.hub = hub
        self.restart_hub()

    def restart_hub(self):
        self.coordinator = Coordinator(self.hub, max(HEARTBEAT_SECONDS, self.step / 2))

    def _result(self, board):
        lease = board.lease
        names = {change.assignment for change in lease.changes}
        if board.answers:
            return wire.Result(outcome=board.answers.pop(0))
        if self.breaks(names, board):
            return wire.Result(outcome="failed", cause="watchdog reset")
        if lease.kind != "trial":
            board.rollout, board.dropped = lease.rollout, ""
        ratios = []
        for _ in range(lease.boots * (lease.kind != "rollback")):
            error = self.chance.gauss(0, self.noise) - self.chance.gauss(0, self.noise)
            ratios.append(self.gain(names) * board.bias * math.exp(error))
        return wire.Result(outcome="done", against_stock=ratios, against_baseline=ratios)

    def _work(self, board):
        now = self.hub.now()
        if board.silent or now < board.back_at:
            return
        if board.lease:
            reports.finish(self.hub, board.id, board.lease.id, self._result(board))
        beat = wire.Heartbeat(
            labels=board.labels,
            rollout=board.rollout,
            running=bool(board.rollout and not board.dropped),
            attention=board.dropped,
        )
        board.lease = lease = reports.heartbeat(self.hub, board.id, beat, HEARTBEAT_SECONDS).lease
        if lease:
            board.taken.append(lease)
            kernels = 3 if at_stage(lease.changes, "kconfig") else 2
            live = lease.changes == at_stage(lease.changes, "sysctl")
            seconds = (
                2 * lease.boots * TURN_SECONDS
                if live
                else (kernels * lease.boots + 1) * BOOT_SECONDS
            )
            board.back_at = now + seconds
        else:
            board.back_at = now + HEARTBEAT_SECONDS * self.chance.uniform(0.9, 1.1)

    def _build(self, number):
        hub, caller = self.hub, access.Caller(number, "builder", "test", None)
        if job := self.builders[number]:
            key, ends = job
            if hub.now() < ends:
                jobs.report(hub, caller, key, wire.Report(state="working"))
                return
            jobs.report(hub, caller, key, wire.Report(state="done", answer=key), signature="signed")
        work = jobs.claim(hub, caller, wire.Claim(toolchain=TOOLCHAIN, builds=True))
        self.builders[number] = work.key and (work.key, hub.now() + BUILD_SECONDS)
        self.built += [work.key] if work.key else []

    def _search(self):
        """A question takes a builder seconds, so all of a tick's are answered within it."""
        caller, wish = (
            access.Caller(0, "builder", "test", None),
            wire.Claim(toolchain=TOOLCHAIN, builds=False),
        )
        self.coordinator.search()
        while self.builders and (work := jobs.claim(self.hub, caller, wish)).key:
            answer = CatalogKernel().answer(work.question)
            jobs.report(self.hub, caller, work.key, wire.Report(state="done", answer=answer))
            self.coordinator.search()

    def tick(self, times=1):
        for _ in range(times):
            self._tick()

    def _tick(self):
        self.hub.now.time += self.step
        self._search()
        self.coordinator.steer()
        for number in range(len(self.builders)):
            self._build(number)
        for board in self.boards:
            self._work(board)
        for rack in (None, "0", "1"):
            down = sum(bool(b.lease) for b in self.boards if rack in (None, b.labels["rack"]))
            self.most_down[rack] = max(self.most_down.get(rack, 0), down)

    def shown(self):
        with self.hub.transaction() as db:
            return views.overview(self.hub, db)

    def run(self, what, each_tick=lambda: None):
        """Until the latest of the `campaigns` or `rollouts` has ended."""
        for _ in range(10_000):
            each_tick()
            self.tick()
            if (latest := self.shown()[what][0])["status"] not in ("active", "rolling back"):
                return latest
        raise AssertionError(f"it never ends: {latest}")

    def campaign(self):
        campaigns.start(self.hub, "test", self.board_class)
        return self.run("campaigns")

    def start_rollout(self, changes, **terms):
        rollouts.start(
            self.hub, "test", self.board_class, wire.RolloutRequest(changes=changes, **terms)
        )

    def roll_out(self, changes):
        self.start_rollout(changes, soak_seconds=0)
        return self.run("rollouts")

    def cap(self, **caps):
        controls.set_caps(self.hub, "test", wire.Caps(**caps))
