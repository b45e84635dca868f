"""A machine and a builder that exist only in memory, and a way to run a campaign on them."""

import random
from contextlib import closing
from pathlib import Path

from autoosd.agent.catalog import CatalogAdvisor
from autoosd.bench.sample import Sample
from autoosd.campaign import Driver
from autoosd.errors import KernelError
from autoosd.host import cmdline
from autoosd.kconfig import config as configs
from autoosd.kconfig.tree import Menu, Option
from autoosd.kexec.image import Kernel
from autoosd.settings import Settings
from autoosd.trial.machine import Running
from autoosd.trial.records import Campaign
from autoosd.trial.store import Store
from autoosd.world.snapshot import Snapshot

STOCK = Kernel(release="6.1.0", image="/boot/vmlinuz")
CONFIG = {
    "CONFIG_PSI": "y",
    "CONFIG_SMP": "y",
    "CONFIG_MEMCG": "y",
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

    def resolve(self, config):
        return dict(sorted(config.items()))

    def tree(self, config):
        value = config["CONFIG_SCHEDSTATS"]
        other = "n" if value == "y" else "y"
        option = Option(knob="CONFIG_SCHEDSTATS", prompt="", value=value, alternatives=[other])
        return Menu(title="Linux", options=[option])

    def submit(self, config):
        self.submitted.append(config)

    def build(self, config, progress):
        if self.breaks(config):
            raise KernelError("the build failed: main.c: error", "see the log")
        return Path("bundle")


class FakeBoard:
    """`speed`, `hangs`, `sick` and `unloadable` each get the words that describe a boot."""

    def __init__(self):
        self.speed = lambda words: 1.0
        self.hangs = self.sick = self.unloadable = lambda words: False
        self.before_effect = lambda: None
        self.stock = STOCK
        self.kernels = {}
        self.entered = []
        self._noise = random.Random(0)
        self._boots = 0
        self.reset()

    def reset(self):
        self._boot(self.stock, [])

    def _boot(self, kernel, words):
        self._boots += 1
        self.kernel, self.words, self.armed = kernel, words, bool(words)

    def running(self):
        nonce = cmdline.parameters(" ".join(self.words)).get("autoosd.nonce")
        return Running(f"boot-{self._boots}", self.kernel.release, nonce, self.armed)

    def installed(self, config):
        return self.kernels.get(configs.digest(config))

    def install(self, bundle, config, modules, initrd):
        self.before_effect()
        kernel = Kernel(release=configs.digest(config), image=configs.render(config))
        self.kernels[kernel.release] = kernel
        return kernel

    def remove_kernels_but(self, keep):
        self.before_effect()
        self.kernels = {name: kernel for name, kernel in self.kernels.items() if kernel in keep}

    def prepare(self):
        self.before_effect()
        return Snapshot(entries={})

    def jump(self, target, stock_cmdline, parameters):
        assert target == self.stock or target.release in self.kernels
        self.before_effect()
        built = configs.parse(target.image, "") if target.release in self.kernels else {}
        words = [*parameters, *(f"{name}={value}" for name, value in built.items())]
        if self.unloadable(words):
            raise KernelError("kexec failed", "see dmesg")
        self.armed = True
        self.before_effect()
        self.entered.append(parameters[-2].partition("=")[2])
        if self.hangs(words):
            self.reset()
        else:
            self._boot(target, words)

    def cancel_jump(self):
        self.before_effect()

    def claim_boot(self):
        self.before_effect()

    def ailments(self, before):
        self.before_effect()
        return ["link:eth0 was up and is gone"] if self.sick(self.words) else []

    def measure(self):
        self.before_effect()
        return Sample(score=100 * self.speed(self.words) * self._noise.gauss(1, 0.001), control=1)

    def reset_cause(self):
        return "watchdog reset"

    def go_home(self):
        self.before_effect()
        self.reset()


class World:
    """Starts the daemon's loop afresh after each reboot or death, as systemd would."""

    def __init__(self, state_dir, trials=2, kconfig=True, **campaign):
        self.state_dir = state_dir
        self.board, self.builder, self.advisor = FakeBoard(), FakeBuilder(), CatalogAdvisor()
        self.settings = Settings.load(
            {"campaign": {"trials": trials, **campaign}, "bench": {"boots": 3}}
        )
        with self.store() as store:
            baseline = store.save_config(self.builder.resolve(CONFIG)) if kconfig else None
            facts = {"objective": "throughput", "advisor": "catalog", "started": 0, "cmdline": "ro"}
            store.save(Campaign(stock=STOCK, baseline=baseline, **facts))
            store.resume_at_boot(True)

    def store(self):
        store = Store(self.state_dir, writable=True)
        store._db.execute("PRAGMA synchronous = OFF")  # no real power is cut here
        save = store.save

        def save_between_effects(*records):
            self.board.before_effect()
            save(*records)
            self.board.before_effect()

        if store.campaign():
            store.save = save_between_effects
        return closing(store)

    def start_daemon(self):
        with self.store() as store:
            parts = (lambda: self.builder, lambda: self.advisor, lambda: CONFIG)
            try:
                Driver(store, self.board, self.settings, *parts).run()
            except Crash:
                pass
            except PowerCut:
                self.board.reset()
            return store.resumes_at_boot

    def run(self):
        for _ in range(300):
            if not self.start_daemon():
                return self.read()
        raise AssertionError("the campaign never ends")

    def read(self):
        with self.store() as store:
            return store.campaign(), store.trials()
