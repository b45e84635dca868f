"""A machine and a builder that exist only in memory, and a way to run a campaign on them."""

import functools
import itertools
import random
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import fields
from pathlib import Path

from autoosd.agent.advisor import Advice
from autoosd.agent.catalog_advisor import CatalogAdvisor
from autoosd.bench.sample import Sample
from autoosd.build import baseline as baselines
from autoosd.build import bundle
from autoosd.build.builder import BuildSpec, Modules, Progress, Toolchain
from autoosd.build.kconfig import config as configs
from autoosd.build.kconfig.config import Config
from autoosd.build.kconfig.tree import Menu, Option
from autoosd.campaign import dry_run
from autoosd.campaign.driver import Driver
from autoosd.campaign.searching import BoardSearch
from autoosd.change import Change
from autoosd.deploy.keeper import Keeper
from autoosd.errors import KernelError
from autoosd.experiment import SearchState
from autoosd.host import cmdline, process, systemd
from autoosd.kexec.image import Kernel
from autoosd.knobs import runtime
from autoosd.knobs.constraints import Constraints
from autoosd.machine.reboot_policy import Blocker
from autoosd.machine.snapshot import Snapshot
from autoosd.machine.survey import Survey
from autoosd.settings import Settings, SuiteName
from autoosd.trial import this_machine
from autoosd.trial.board import Board, Running
from autoosd.trial.evidence import Evidence
from autoosd.trial.records import Boot, Campaign, Request, Setup
from autoosd.trial.store import Store
from autoosd.watchdog.drill import Drill
from autoosd.watchdog.recipe import Recipe

STOCK = Kernel(release="6.1.0", image="/boot/vmlinuz")
_RECIPE = Recipe(device="chip", module="chip", timeout=60, probe_timeout=60, lease_seconds=100)
RECIPES = [_RECIPE.but(leave_running=True), _RECIPE.but(lock=True)]
CONFIG = {
    "CONFIG_PSI": "y",
    "CONFIG_SMP": "y",
    "CONFIG_TICK_ONESHOT": "y",
    "CONFIG_MEMCG": "y",
    "CONFIG_SLUB": "y",
    "CONFIG_SCHED_AUTOGROUP": "y",
    "CONFIG_SCHEDSTATS": "y",
}


class Crash(BaseException):
    """The daemon is killed."""


class PowerCut(BaseException):
    """The machine is."""


class FakeBuilder:
    def __init__(self):
        self.submitted = []
        self.breaks = lambda config: False
        self.source = "first"

    def toolchain(self) -> Toolchain:
        return Toolchain(version="6.1.0", arch="x86", compiler="gcc", source=self.source)

    def resolve(self, config: Config) -> Config:
        return dict(sorted(config.items()))

    def tree(self, config: Config) -> Menu:
        value = config["CONFIG_SCHEDSTATS"]
        other = "n" if value == "y" else "y"
        option = Option(knob="CONFIG_SCHEDSTATS", prompt="", value=value, alternatives=[other])
        return Menu(title="Linux", options=[option])

    def symbols(self, config: Config, names: Collection[str]) -> dict[str, list[str]]:
        return {
            name: [f"CONFIG_{name.upper()}"] for name in names if f"CONFIG_{name.upper()}" in config
        }

    def excerpts(self, config: Config, queries: Collection[str]) -> dict[str, str]:
        return dict.fromkeys(queries, "")

    def submit(self, config: Config, modules: Modules = None) -> None:
        self.submitted.append(config)

    def build(self, config: Config, progress: Progress, modules: Modules = None) -> Path:
        self.asked_for = modules
        if self.breaks(config):
            raise KernelError("the build failed: main.c: error", "see the log")
        return Path(bundle.render_request(modules))


_REACHED = {"jumping": "jump", "checking": "health", "measuring": "measurement"}


class Reset(BaseException):
    """The watchdog has bitten."""


class FakeBoard:
    """`speed`, `hangs`, `sick` and `unloadable` each get the words that describe a boot."""

    def __init__(self):
        self.speed = lambda words: 1.0
        self.hangs = self.sick = self.unloadable = lambda words: False
        self.ignores = lambda setting, words: False
        self.refuses = lambda setting: False
        self.before_effect = lambda: None
        self.stock = STOCK
        self.kernels, self.runtime, self.narrowed = {}, {}, {}
        self.profile = lambda words: None
        self.modules = {}  # of each kernel, as the fake builder's bundle names them; None for all
        self.in_use, self.administered = {}, {}
        self.entered, self.trained_with = [], []
        self.identity, self.stock_identity, self.lapsed = "board", "stock", False
        # The uptime at which an unfed timer fires.
        self.bites_after = lambda recipe, words: recipe.timeout
        self.resets, self.drill_record = lambda recipe: True, None
        self.values_guarded = False
        self.in_the_way, self.blocks_only_reboots = lambda: None, False
        self.left = lambda boot: Evidence(reached=_REACHED[boot.phase], watchdog_bit=True)
        self.drills, self.hooks, self.pstore = [], [], {}
        self.noise = functools.partial(random.Random(0).gauss, 1, 0.001)
        self.latency, self.suites = lambda words: 5.0, []
        self.entries, self.sysctls_with = {}, lambda words: ["sysctl:vm.swappiness"]
        self._boots = 0
        self.reset()

    def reset(self):
        self._boot(self.stock, [])

    def _boot(self, kernel, words):
        self._boots += 1
        self.kernel, self._words, self.armed = kernel, words, bool(words)
        self.values, self.timer, self.expects_champion = [], None, False
        self.uptime, self.promoted = 20, False

    def running(self) -> Running:
        nonce = cmdline.parameters(" ".join(self.words)).get("autoosd.nonce")
        facts = (self.kernel.release, nonce, self.armed, self.promoted, self.uptime)
        known = () if self.armed else (self.stock_identity, self.identity)
        return Running(f"boot-{self._boots}", *facts, *known)

    def sleep(self, seconds: float) -> None:
        self.before_effect()
        self.uptime += seconds * 8
        if "autoosd.unfed" in self.words and self.uptime > self.bites_after(
            self.recipe, self.words
        ):
            raise Reset

    def recipes(self) -> list[Recipe]:
        return list(RECIPES)

    def has_watchdog(self, recipe: Recipe) -> bool:
        return "module_blacklist=chip" not in self.words

    def without_driver(self, recipe: Recipe) -> list[str]:
        return [f"module_blacklist={recipe.module}"]

    def fed_since(self) -> float | None:
        return 10

    def test_reset(self) -> None:
        self.before_effect()
        self.drills.append("reset")
        drill = self.drill_record.load()
        drill.attempt.armed = True
        drill.attempt.lived = 0 if self.resets(drill.recipe) else 30
        self.drill_record.save(drill)
        self.reset()

    @contextmanager
    def guard_values(self) -> Iterator[None]:
        self.values_guarded = True
        try:
            yield
        finally:
            self.values_guarded = False

    def blocker(self, reboots: bool = True) -> Blocker | None:
        return self.in_the_way() if reboots or not self.blocks_only_reboots else None

    def survey(self, profiled: bool) -> Survey:
        profile = self.profile(self.words) if profiled else None
        return Survey(hardware=["2 processors"], hot_spots=["copy_page 9%"], profile=profile)

    def context(self) -> Snapshot:
        return Snapshot(entries=self.entries | dict.fromkeys(self.sysctls(), ""))

    def sysctls(self) -> list[str]:
        return self.sysctls_with(self.words)

    def runtime_values(self) -> dict[str, str]:
        return self.runtime

    def domains(self) -> dict[str, str]:
        return self.narrowed

    def constraints(self, stock_cmdline: str, stock_release: str) -> Constraints:
        return Constraints.of(self.in_use, self.administered, cmdline.knobs(stock_cmdline))

    def set_values(self, changes: Sequence[Change], undo_after: float | None) -> list[Change]:
        self.before_effect()
        inert = [
            change
            for change in changes
            if self.ignores(change.setting, self.words)
            or self.runtime.get(change.knob) == change.new
        ]
        acting = [change.setting for change in changes if change not in inert]
        self.values = list(itertools.takewhile(lambda setting: not self.refuses(setting), acting))
        self.timer = undo_after if acting else None
        if refused := acting[len(self.values) :]:
            raise KernelError(f"the kernel refuses {refused[0]}", "see `dmesg`")
        if self.values and self.hangs(self.words):
            assert self.armed or self.values_guarded or self.expects_champion, "nothing resets it"
            raise Reset
        self.before_effect()
        return inert

    def unknown_parameters(self) -> set[str]:
        return {word for word in self._words if self.ignores(word, self.words)}

    def keep_values(self) -> None:
        self.timer = None

    def restore_values(self) -> None:
        self.before_effect()
        self.values, self.timer = [], None

    def expect_champion(self) -> None:
        self.expects_champion = True

    def start_champion_unit(self) -> None:
        self.before_effect()

    def lacking(self, kernel: Kernel, stock_release: str) -> list[str]:
        return []

    @property
    def words(self):
        return [*self._words, *self.values]

    def drain(self) -> None:
        self.before_effect()
        self.hooks.append("drain")

    def restore(self) -> None:
        self.before_effect()
        assert not self.armed
        self.hooks.append("restore")

    def pstore_marks(self) -> list[str]:
        return list(self.pstore)

    def find(self, spec: BuildSpec, modules: Modules) -> Kernel | None:
        had = self.modules.get(spec.key)
        has_enough = had is None or (modules is not None and had.issuperset(modules))
        return self.kernels.get(spec.key) if has_enough else None

    def install(
        self, archive: Path, spec: BuildSpec, needed: Collection[str], with_initrd: bool
    ) -> Kernel:
        self.before_effect()
        if archive.name != "*" and (missing := set(needed) - set(archive.name.split())):
            raise KernelError(f"the built kernel lacks {' '.join(sorted(missing))}", "build them")
        had = self.modules.get(spec.key) if spec.key in self.kernels else set()
        everything = had is None or archive.name == "*"
        self.modules[spec.key] = None if everything else had | set(archive.name.split())
        self.kernels[spec.key] = Kernel(release=spec.key, image=configs.render(spec.config))
        return self.kernels[spec.key]

    def remove_all_but(self, keep: Collection[Kernel]) -> None:
        self.before_effect()
        kept = [*keep, self.kernel]
        self.kernels = {name: kernel for name, kernel in self.kernels.items() if kernel in kept}

    def prepare(self) -> None:
        self.before_effect()

    def snapshot(self) -> Snapshot:
        return Snapshot(entries={})

    @property
    def parts(self):
        return Board(*[self] * len(fields(Board)))

    def jump(
        self, target: Kernel, stock_cmdline: str, parameters: Sequence[str], recipe: Recipe
    ) -> None:
        assert target == self.stock or target.release in self.kernels
        self.before_effect()
        built = configs.parse(target.image, "") if target.release in self.kernels else {}
        words = [*parameters, *(f"{name}={value}" for name, value in built.items())]
        if self.unloadable(words):
            raise KernelError("kexec failed", "see dmesg")
        self.armed = True
        self.before_effect()
        self.recipe = recipe
        if parameters[0].startswith("autoosd.drill="):
            assert target == self.stock
            self.drills.append(parameters[0].partition("=")[2])
        else:
            self.entered.append(parameters[-2].partition("=")[2])
        if self.hangs(words):
            self.reset()
        else:
            self._boot(target, words)

    def cancel_jump(self) -> None:
        self.before_effect()

    def extend_deadline(self, seconds: float) -> None:
        self.before_effect()

    def health_failures(self, before: Snapshot) -> list[str]:
        self.before_effect()
        return ["link:eth0 was up and is gone"] if self.sick(self.words) else []

    def measure(self, suite: SuiteName, image: str | None) -> Sample:
        self.before_effect()
        self.suites.append(suite)
        score = 100 * self.speed(self.words) * self.noise()
        metrics = {"pipe": score, "p99": self.latency(self.words)}
        return Sample(score=score, control=1, metrics=metrics, lower=["p99"])

    def train(self, suite: SuiteName, toolchain: Toolchain) -> str:
        self.before_effect()
        assert "compiler:pgo=training" in self.words
        self.trained_with.append(self.words)
        return f"{len(self.trained_with):016x}"

    def evidence(self, boot: Boot, was_reset: bool) -> Evidence:
        left = self.left(boot)
        new = [text for mark, text in self.pstore.items() if mark not in boot.old_pstore]
        return left.but(
            watchdog_bit=was_reset and left.watchdog_bit,
            lease_lapsed=was_reset and (left.lease_lapsed or self.lapsed),
            pstore=[*left.pstore, *new],
        )

    def missed_deadline(self, boot_id: str) -> bool:
        return self.lapsed

    def reboot_to_stock(self) -> None:
        self.before_effect()
        self.reset()


def scratch_values(monkeypatch, root):
    """Returns the real runtime values under `root`, and the timers that a made-up systemd holds."""
    timers, run = [], process.run

    def without_systemd(argv, **options):
        if argv[0] in ("sh", "openssl"):
            return run(argv, **options)
        assert argv[0] == "systemd-run"
        timers.append(float(next(w for w in argv if "--on-active=" in str(w)).partition("=")[2]))
        return ""

    monkeypatch.setattr(runtime, "_UNDO", root / "run/undo.conf")
    monkeypatch.setattr(this_machine, "_LIVE_CHAMPION", root / "run/champion")
    monkeypatch.setattr(process, "run", without_systemd)
    monkeypatch.setattr(systemd, "systemctl", lambda *words, check: timers.clear())
    return this_machine.Values(Settings(), root), timers


class World:
    """Starts the daemon's loop afresh after each reboot or death, as systemd would."""

    def __init__(self, state_dir, trials=2, kconfig=True, drilled=True, stock=CONFIG, **campaign):
        self.state_dir, self.stock_config = state_dir, stock
        self.board, self.builder, self.advisor = FakeBoard(), FakeBuilder(), CatalogAdvisor()
        self.settings = Settings.load(
            {
                "campaign": {"trials": trials, "correct": False, "trim_trials": 0, **campaign},
                "bench": {"boots": 3},
            }
        )
        with self.store() as store:
            self.board.drill_record = store.drill
            config = baselines.from_stock(stock, self.builder, btf=False)
            baseline = store.save_config(config) if kconfig else None
            setup = Setup(
                objective="throughput",
                started=0,
                stock=STOCK,
                stock_identity="stock",
                cmdline="ro",
                wanted_modules=["nic"] if "m" in stock.values() else None,
            )
            store.save(
                Campaign(setup=setup, search=SearchState(advisor="catalog"), baseline=baseline)
            )
            if drilled:
                seconds = {"healthy": 10, "after-probe": 60, "before-probe": 55}
                drill = Drill(machine="board", recipes=RECIPES, stage="passed", seconds=seconds)
                store.drill.save(drill)
            store.resume_at_boot(True)

    def store(self):
        store = Store(self.state_dir, writable=True)
        save = store.save

        def save_between_effects(*records):
            self.board.before_effect()
            save(*records)
            self.board.before_effect()

        if store.campaign():
            store.save = save_between_effects
        return closing(store)

    def search(self, store, settings):
        parts = (lambda: self.builder, lambda: self.advisor, lambda: self.stock_config)
        return BoardSearch(store, self.board.parts, settings, *parts)

    def stand_in_for_this_machine(self, monkeypatch):
        """Have autoosctl's dry runs look at the fake board."""
        monkeypatch.setattr(BoardSearch, "here", self.search)
        monkeypatch.setattr(dry_run, "new_campaign", dry_run._like_the_last)
        monkeypatch.setattr(dry_run, "choose_builder", lambda settings, release: self.builder)
        monkeypatch.setattr(this_machine, "running", self.board.running)
        monkeypatch.setattr(this_machine, "machine_identity", lambda settings: self.board.identity)

    def start_daemon(self):
        with self.store() as store:
            try:
                search = self.search(store, self.settings)
                Driver(store, self.board.parts, self.settings, lambda: search).run()
            except Crash:
                pass
            except (PowerCut, Reset):
                self.board.reset()
            return store.resumes_at_boot

    def advise(self, *rounds):
        """Have the advisor give these assignments, round by round, and then nothing."""
        left = iter(rounds)
        self.advisor.advise = lambda context: Advice(list(map(Change.parse, next(left, []))))

    def keeper(self, store):
        return Keeper(store, self.board.parts, self.settings)

    def boot_champion(self):
        """Power on, and go through the champion's units until the machine stays up."""
        self.board.reset()
        for _ in range(100):
            boot = self.board.running().boot_id
            try:
                with self.store() as store:
                    if self.board.running().on_stock:
                        self.keeper(store).enter("ro")
                        if self.board.expects_champion:
                            self.keeper(store).confirm()
                    else:
                        self.board.promoted = self.keeper(store).confirm()
            except (Crash, PowerCut, Reset):
                # With nobody to extend its deadline, the guard ends a boot as a power cut would.
                self.board.reset()
            if self.board.running().boot_id == boot:
                return
        raise AssertionError("the machine is in a boot loop")

    def run(self):
        for _ in range(1000):
            if not self.start_daemon():
                return self.read()
        raise AssertionError("the campaign never ends")

    def next_campaign(self, **facts):
        """Store another campaign like the last. The facts are of its request, setup or baseline."""
        with self.store() as store:
            last = store.campaign()
            request = {name: facts.pop(name) for name in Request().dump().keys() & facts.keys()}
            baseline, search = facts.pop("baseline", last.baseline), SearchState(advisor="catalog")
            setup = Setup.load(last.setup.dump() | {"benchmark_id": ""} | facts)
            store.save(
                Campaign(request=Request(**request), setup=setup, search=search, baseline=baseline)
            )
            store.resume_at_boot(True)

    def read(self):
        with self.store() as store:
            return store.campaign(), store.trials()
