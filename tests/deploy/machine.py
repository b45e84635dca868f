"""A fake board whose units run as systemd would run them, through reboots and kernel updates."""

from contextlib import suppress

from autoosd.build import baseline
from autoosd.campaign.following import Follower
from autoosd.campaign.searching import BoardSearch
from autoosd.change import Change
from autoosd.deploy import record, updates
from autoosd.errors import AutoosdError
from autoosd.kexec.image import Kernel
from autoosd.knobs.kinds import stage_of
from tests.fakes import Crash, PowerCut, Reset, World

VALUE, PARAMETER, SYMBOL = "sysctl:vm.swappiness=10", "cmdline:skew_tick=1", "CONFIG_SCHEDSTATS=n"
WORDS = {"vm.swappiness=10", "skew_tick=1", SYMBOL}


def gaining(*words):
    return lambda running: 1 + 0.05 * len(set(words) & set(running))


class Machine(World):
    """It is also the follower's Host."""

    def __init__(self, state_dir, **options):
        super().__init__(state_dir, **options)
        self.settings.champion.automatic, self.settings.updates.reboots = True, "allowed"
        self.board.speed, self.board.runtime = gaining(*WORDS), {"sysctl:vm.swappiness": "60"}
        self.installed = self.queued_in = self.request = self.follower = self.begun = None
        self.error, self.fetched, self.built, self.states = "", [], [], []
        self.refuses_campaigns = self.installing = False
        self.meanwhile = lambda: None  # is called between any two steps
        build, reset = self.builder.build, self.board.reset

        def build_once(config, progress, modules=None):
            if (key := (self.builder.source, config)) not in self.built:
                self.board.before_effect()
                self.meanwhile()
                progress(1)
                build(config, progress, modules)
                self.built.append(key)
            return build(config, progress, modules)

        def start_newest():
            if self.installed:
                self.board.stock = Kernel(release=self.installed, image="/boot/vmlinuz")
                self.board.stock_identity = self.board.identity = self.installed
            reset()

        self.builder.build, self.board.reset = build_once, start_newest

    def promote(self, *assignments):
        """Find these changes by `try`, and boot into them."""
        self.next_campaign(purpose="try", given=list(map(Change.parse, assignments)))
        self.run()
        self.reboot()
        self.settle()
        self.built.clear()
        return self.promotion

    @property
    def promotion(self):
        return record.stored(self.state_dir).load()

    @property
    def carry(self):
        return updates.stored(self.state_dir).load()

    @property
    def boots(self):
        return int(self.board.running().boot_id.removeprefix("boot-"))

    @property
    def tuned(self):
        return WORDS & set(self.board.words)

    @property
    def notices(self):
        return " ".join(path.read_text() for path in self.state_dir.glob("notices/*.json"))

    def install(self, release):
        self.installed, self.queued_in = release, self.board.running().boot_id
        self.start_follower()

    def start_follower(self):
        new = Follower(self.state_dir, self.board.parts, self.settings, self)
        self.follower = self.follower or new

    def reboot(self):
        with self.store() as store:
            self.keeper(store).clear_failures(this_boot_too=True)
        self.board.reset()

    def settle(self, steps=400):
        """Run the units until none has anything to do. Returns False if the follower waits on."""
        for _ in range(steps):
            try:
                if not self._turn():
                    return True
            except Crash:  # systemd restarts the follower, and the guard ends a champion's boot
                self.follower = Follower(self.state_dir, self.board.parts, self.settings, self)
                if self.board.running().temporary:
                    self.board.reset()
            except (PowerCut, Reset):
                self.board.reset()
        return False

    def _turn(self):
        boot = self.board.running()
        if self.begun != boot.boot_id:
            self.begun, self.error = boot.boot_id, ""
            self.follower = Follower(self.state_dir, self.board.parts, self.settings, self)
            self._enter_or_confirm(boot)
            return True
        state = (self.board.stock_identity, boot.release, self.tuned)
        if not boot.temporary and not self.is_daemon_active() and self.states[-1:] != [state]:
            self.states.append(state)
        self.meanwhile()
        if self.follower:
            seconds = self.follower.step()
            self.board.uptime += seconds or 0
            if seconds is None:
                self.follower = None
            if self.board.running().boot_id != boot.boot_id:
                with record.changing(self.state_dir) as promotion:  # its shutdown was clean
                    if promotion and promotion.healthy_boot == boot.boot_id:
                        promotion.failures = 0
                return True
        if self.is_daemon_active():
            self._run_daemon()
            return True
        return bool(self.follower)

    def _enter_or_confirm(self, boot):
        if self.is_daemon_active():
            return
        with self.store() as store:
            if boot.on_stock:
                self.keeper(store).enter("ro")
                if self.board.expects_champion:
                    self.keeper(store).confirm()
            else:
                self.board.promoted = self.keeper(store).confirm()

    def _run_daemon(self):
        if self.board.promoted:
            self.reboot()
            return
        if request := self.request:
            self.request = None
            if self.refuses_campaigns:
                self.error = "there is no watchdog"
                return
            with self.store() as store:
                facts = self._facts(store, request)
            effect, self.board.before_effect = self.board.before_effect, lambda: None
            self.next_campaign(**vars(request), **facts)
            self.board.before_effect = effect
        if self.board.running().on_stock:
            with self.store() as store:
                self.keeper(store).deactivate()
        try:
            self.start_daemon()
        except AutoosdError as error:
            self.error = str(error)
            self._halt("paused", str(error))

    def _facts(self, store, request):
        config = baseline.from_stock(self.stock_config, self.builder, btf=False)
        return {
            "stock": self.board.stock.dump(),
            "stock_identity": self.board.stock_identity,
            "stages": sorted(set(map(stage_of, request.given))),
            "baseline": store.save_config(config),
        }

    def _halt(self, status, note):
        with self.store() as store:
            campaign = store.campaign()
            campaign.status, campaign.note = status, note
            store.resume_at_boot(False)
            with suppress(Crash, PowerCut):
                type(store).save(store, campaign)

    def start(self, request):
        self.board.before_effect()
        self.request, self.error = request, ""
        self.board.before_effect()

    def stop(self):
        self.board.before_effect()
        self._halt("stopped", "it has made way")

    def is_daemon_active(self):
        return bool(self.request) or (self.state_dir / "active").exists()

    def daemon_error(self):
        return self.error

    def queued_update(self, stock):
        is_queued = self.queued_in == self.board.running().boot_id
        return self.installed if is_queued and self.installed != stock else None

    def is_installing(self):
        return self.installing

    def command_line(self):
        return "ro"

    def fetch_source(self, release):
        self.board.before_effect()
        self.fetched.append(release)
        self.builder.source = release

    def rehearse(self, store, request):
        last, facts = store.campaign(), self._facts(store, request)
        stored = facts.pop("baseline")
        setup = type(last.setup).load(last.setup.dump() | facts)
        parts = (lambda: self.builder, lambda: self.advisor, lambda: self.stock_config)
        search = BoardSearch(store, self.board.parts, self.settings, *parts)
        return last.but(request=request, setup=setup, baseline=stored), search
