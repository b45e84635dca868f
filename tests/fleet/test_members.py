"""The boards' real code and a real builder against the hub. Only the machines are fakes."""

import hashlib
from contextlib import closing

import pytest

from autoosd.build.jobs import Question
from autoosd.build.kernels import Kernels
from autoosd.build.remote import RemoteBuilder
from autoosd.change import Change
from autoosd.deploy import record
from autoosd.errors import AutoosdError
from autoosd.fleet.hub import campaigns, leases, rollouts, tables, views
from autoosd.fleet.hub.coordinator import Coordinator
from autoosd.fleet.member import Member
from autoosd.fleet.protocol import signing, wire
from autoosd.fleet.protocol.builder import HubRoutes
from autoosd.fleet.protocol.connection import connect
from autoosd.fleet.worker import Worker
from autoosd.host.connection import Connection, Unreachable
from autoosd.machine.reboot_policy import Blocker
from autoosd.settings import FleetSettings, Settings
from autoosd.trial import interrupt
from autoosd.trial.records import Request
from autoosd.trial.store import Store
from tests.conftest import spec
from tests.fakes import World
from tests.fleet.conftest import token
from tests.fleet.simulation import PROFILE


class FakeStation(World):
    def __init__(self, state_dir, fleet):
        super().__init__(state_dir, kconfig=False)
        self.settings.fleet = fleet
        self.board.speed = lambda words: 1.1 if "psi=0" in words else 1
        self.stop()

    @property
    def machine(self):
        return self.board.parts

    def profile(self):
        return PROFILE.but(kinds=["cmdline"], config="CONFIG_PSI=y\nCONFIG_MEMCG=y")

    def start(self, request):
        self.next_campaign(**{k: v for k, v in request.dump().items() if k != "version"})

    def is_daemon_active(self):
        with closing(Store(self.state_dir)) as store:
            active = store.resumes_at_boot
        if active:
            self.run()
        return active

    def daemon_error(self):
        return "cannot reach the hub"

    def stop(self):
        with self.store() as store:
            interrupt.leave(store, store.campaign(), "stopped", "")

    def withdraw(self):
        record.stored(self.state_dir).delete()

    def step(self):
        """In a process of its own, as after each reboot."""
        boot = self.board.running().boot_id
        Member(self.state_dir, self.settings, self).step()
        assignment = self.state_dir / "assignment.json"
        if assignment.exists() and f'"rebooted_from":"{boot}"' in assignment.read_text():
            self.boot_champion()


@pytest.fixture
def stations(hub, url, tmp_path):
    (tmp_path / "join").write_text(token(hub, "join"))
    fleet = FleetSettings(url=url, token_file=tmp_path / "join")
    found = [FakeStation(tmp_path / str(number), fleet) for number in range(3)]
    for station in found:
        station.step()
    return found


def run(hub, stations, what):
    hub.settings = Settings.load({"campaign": {"trials": 1, "trim_trials": 0}})
    coordinator = Coordinator(hub, interval=100)
    for _ in range(100):
        hub.now.time += 100
        coordinator.search()
        coordinator.steer()
        with hub.transaction() as db:
            if (latest := views.overview(hub, db)[what][0])["status"] not in (
                "active",
                "rolling back",
            ):
                return latest
        for station in stations:
            try:
                station.step()
            except Unreachable:
                continue
    raise AssertionError(latest)


def roll_out(hub, stations, *words):
    changes = [Change.parse(f"cmdline:{word}") for word in words]
    rollouts.start(hub, "test", "", wire.RolloutRequest(changes=changes, soak_seconds=100))
    return run(hub, stations, "rollouts")


def test_a_campaign_a_rollout_and_one_that_fails_on_its_canary(hub, stations, monkeypatch):
    real, sent = Connection.send, []

    def lose_every_other_reply(self, method, path, body=None):
        answer = real(self, method, path, body)
        if "/leases/" in path and sent.append(path) is None and sent.count(path) == 1:
            raise Unreachable("the reply is lost", "")
        return answer

    monkeypatch.setattr(Connection, "send", lose_every_other_reply)
    campaigns.start(hub, "test", "")
    campaign = run(hub, stations, "campaigns")
    assert (campaign["champion"], [trial["boards"] for trial in campaign["trials"]]) == (2, [3, 3])
    assert len(sent) == 2 * len(set(sent)) == 12
    assert roll_out(hub, stations)["status"] == "finished"
    assert all(station.board.promoted and "psi=0" in station.board.words for station in stations)

    for station in stations:
        station.board.entered.clear()
        station.board.hangs = lambda words: "skew_tick=1" in words
    failed = roll_out(hub, stations, "skew_tick=1")
    assert (failed["status"], failed["failed_board"]) == ("rolled back", 1)
    assert "twice: watchdog reset" in failed["note"]
    assert ["candidate" in " ".join(station.board.entered) for station in stations] == [
        True,
        False,
        False,
    ]
    assert stations[0].board.promoted  # its last champion

    rollouts.roll_back_all(hub, "test")
    for _ in range(4):
        Coordinator(hub).steer()
        for station in stations * 3:
            try:
                station.step()
            except Unreachable:
                continue
    assert all(station.board.running().on_stock for station in stations)


def test_a_board_keeps_its_own_policy_and_window_whatever_the_hub_says(hub, stations):
    stations[0].board.in_the_way = lambda: Blocker("the time is outside 01:00-02:00", False)
    rollouts.start(
        hub, "test", "", wire.RolloutRequest(changes=[Change.parse("cmdline:mitigations=off")])
    )
    for _ in range(8):
        Coordinator(hub).steer()
        for station in stations:
            station.step()
    with hub.transaction() as db:
        taken = leases.results(db)
    assert [(device, result.outcome) for device, result in taken] == [
        (2, "declined"),
        (3, "declined"),
    ]
    assert "security.trade does not give up" in taken[0][1].cause
    assert not any(station.board.entered for station in stations)


def test_a_lease_that_does_not_start_says_why_and_goes_to_another(hub, stations):
    stations[0].start = lambda request: None
    rollout = roll_out(hub, stations, "psi=0")
    assert (rollout["status"], rollout["boards"]) == ("finished", 2)
    with hub.transaction() as db:
        causes = [result.cause for device, result in leases.results(db) if device == 1]
    assert causes == ["it did not start: cannot reach the hub"] * 2


def test_an_earlier_hubs_lease_of_the_same_number_is_not_taken_for_this_one(hub, stations):
    earlier = Request(purpose="sample", given=[Change.parse("cmdline:nohz=off")], lease=1, boots=3)
    stations[0].start(earlier)
    while stations[0].is_daemon_active():
        pass
    stations[0].start = lambda request: None
    assert roll_out(hub, stations, "psi=0")["boards"] == 2
    assert not stations[0].board.promoted


def test_a_board_joins_no_hub_with_another_key(hub, url, tmp_path, monkeypatch):
    (tmp_path / "join").write_text(token(hub, "join"))
    monkeypatch.setattr(hub, "public_key", "another")
    with pytest.raises(AutoosdError, match="not the one in the join token"):
        FakeStation(tmp_path / "b", FleetSettings(url=url, token_file=tmp_path / "join")).step()


@pytest.fixture
def board(hub, url, stations, builder, tmp_path):
    """Gives a board's builder, behind which the hub and a real builder are at work."""
    fleet, toolchain = FleetSettings(url=url), builder.toolchain()
    workers = [
        Worker(connect(fleet, token(hub, "builder")), builder, builds) for builds in (False, True)
    ]

    def board(number):
        own = Member(stations[number].state_dir, stations[number].settings, None)._enrolment
        place = wire.target_of(toolchain.version, toolchain.arch), tmp_path / f"cache{number}"
        connection = connect(fleet, own.credential)
        connection.sleep = lambda _: [worker.step() for worker in workers]
        return RemoteBuilder(HubRoutes(connection, own.public_key), *place)

    return board


def test_a_board_gets_more_modules_for_the_same_image(board, tmp_path):
    (tmp_path / "lib/modules").mkdir(parents=True)
    kernels = Kernels(tmp_path / "board", tmp_path / "lib/modules")
    config = board(0).resolve({"CONFIG_PSI": "n"})
    kernels.install(board(0).build(config, print, ()), spec(config), (), with_initrd=False)
    assert kernels.add_modules(board(0).build(config, print, {"tape"}), spec(config)) == ["tape"]
    assert kernels.add_modules(board(0).build(config, print), spec(config)) == ["nic"]


def test_a_stored_job_of_an_earlier_release_keeps_its_key():
    stored = {"kind": "build", "target": "6.1.7 x86", "config": "CONFIG_A=y\n", "names": []}
    digest = hashlib.sha256(b"CONFIG_A=y\n").hexdigest()
    key = hashlib.sha256(f'["build", "6.1.7 x86", "{digest}", []]'.encode()).hexdigest()
    assert signing.job_key(Question.load(stored)) == key


def test_a_kernel_is_built_once_fetched_resumably_and_refused_if_altered(hub, board, tmp_path):
    config = board(0).resolve({"CONFIG_PSI": "n"})
    whole = board(0).build(config, lambda objects: None)
    (partial := tmp_path / "cache1/downloads" / whole.name).parent.mkdir(parents=True)
    partial.write_bytes(whole.read_bytes()[:1000])
    stored = hub.kernels / whole.name
    stored.write_bytes(b"x" * 1000 + whole.read_bytes()[1000:])
    assert board(1).build(config, lambda objects: None).read_bytes() == whole.read_bytes()
    with pytest.raises(AutoosdError, match="not the one that was built"):
        board(2).build(config, lambda objects: None)
    with hub.transaction() as db:
        assert views.overview(hub, db)["builds"] == {"started": 1, "done": 1}
        db.execute(tables.jobs.update().where(tables.jobs.c.builds).values(answer="0" * 64))
    with pytest.raises(AutoosdError, match="signature is not the hub's"):
        board(2).build(config, lambda objects: None)
