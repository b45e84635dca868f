"""The boards' real code and a real builder against the hub. Only the machines are fakes."""

import hashlib
from contextlib import closing
from dataclasses import replace

import pytest

from autoosd.build.jobs import Question
from autoosd.build.kernels import Kernels
from autoosd.build.remote import RemoteBuilder
from autoosd.change import Change
from autoosd.deploy import record
from autoosd.errors import AutoosdError
from autoosd.fleet.hub import (
    access,
    backups,
    campaigns,
    classes,
    keys,
    leases,
    rollouts,
    tables,
    views,
)
from autoosd.fleet.hub.coordinator import Coordinator
from autoosd.fleet.member import Assignment, Member
from autoosd.fleet.protocol import enrolment, signing, wire
from autoosd.fleet.protocol.builder import HubRoutes
from autoosd.fleet.protocol.connection import connect
from autoosd.fleet.worker import Worker
from autoosd.host.connection import Connection, Unreachable
from autoosd.host.document import Document
from autoosd.knobs import lessons
from autoosd.machine.reboot_policy import Blocker
from autoosd.settings import FleetSettings, Settings
from autoosd.trial import interrupt
from autoosd.trial.records import Request
from autoosd.trial.store import Store
from tests.conftest import spec
from tests.fakes import World
from tests.fleet.conftest import token
from tests.fleet.simulation import OPERATOR, PROFILE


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
    with hub.transaction() as db:
        metric = campaigns.latest_champion(hub, db, campaign["class"])[2].observation.metrics[0]
    assert metric.low < metric.ratio == pytest.approx(1.1, abs=0.02)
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
    # The hub has the lesson, and the board none that it would go on declining for.
    with hub.transaction() as db:
        assert classes.barring(db, failed["class"], [Change.parse("cmdline:skew_tick=1")])
    assert "fails" not in {x.finding for x in lessons.load(stations[0].state_dir).lessons}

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
    assert "security.trade" in taken[0][1].cause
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
    monkeypatch.setattr(keys, "named", lambda db, fingerprint: "another")
    with pytest.raises(AutoosdError, match="not the one in the join token"):
        FakeStation(tmp_path / "b", FleetSettings(url=url, token_file=tmp_path / "join")).step()


def trusted(station):
    return enrolment.current(station.state_dir).public_key


def test_boards_follow_a_rotation_and_after_a_lost_key_only_a_new_token(hub, stations, tmp_path):
    station, first_token = stations[0], (tmp_path / "join").read_text()
    first_key = hub.public_key
    for _ in range(2):
        keys.rotate(hub, "test", lost=False)
    from_old_image = FakeStation(tmp_path / "late", station.settings.fleet)
    for each in (station, from_old_image):
        each.step()
        assert trusted(each) == hub.public_key
    before = hub.public_key
    keys.rotate(hub, "test", lost=True)
    member = Member(station.state_dir, station.settings, station)
    member.step()
    member.step()
    with hub.transaction() as db:
        assert "a new join token" in views.boards(hub, db)[0]["attention"]
    assert trusted(station) == before
    (tmp_path / "join").write_text(token(hub, "join"))
    member.step()
    assert trusted(station) == hub.public_key
    # Nor does the old token bring a replaced key back.
    (tmp_path / "join").write_text(first_token)
    old_keys = [wire.Key(public_key=first_key, endorsement="")]
    own = enrolment.current(station.state_dir)
    assert not enrolment.follow_keys(station.state_dir, station.settings.fleet, own, old_keys)


def test_boards_rejoin_a_restored_hub_and_take_its_rollback(hub, stations, tmp_path):
    backups.write(hub, tmp_path / "hub.tar")
    newcomer = FakeStation(tmp_path / "new", stations[0].settings.fleet)
    newcomer.step()
    both = [stations[0], newcomer]
    for number in (2, 3):
        access.revoke_board(hub, OPERATOR, number)
    assert roll_out(hub, both, "psi=0")["boards"] == 2
    held = Assignment(lease=wire.Lease(id=1, kind="trial"), result=wire.Result(outcome="void"))
    Document(stations[0].state_dir / "assignment.json", Assignment).save(held)
    with hub.alone() as db:
        for table in (tables.tasks, tables.credentials, tables.devices):
            db.execute(table.delete())
    backups.restore(hub, tmp_path / "hub.tar")
    for station in stations[1:]:
        station.step()
    campaigns.start(hub, "test", "")
    coordinator = Coordinator(hub)
    coordinator.search()
    coordinator.steer()
    stations[1].step()  # lease 1 is now another board's
    for station in both * 2:
        station.step()
    rollouts.roll_back_all(hub, "test")
    for station in [stations[1], stations[1], *both * 8]:
        station.step()
    assert all(station.board.running().on_stock for station in both)


def test_a_revoked_board_does_not_join_again(hub, stations):
    access.revoke_board(hub, OPERATOR, 1)
    with pytest.raises(AutoosdError, match="has been revoked, and the board cannot join again"):
        stations[0].step()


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


def test_a_kernel_is_built_once_fetched_resumably_and_refused_if_altered(
    hub, stations, board, tmp_path
):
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
    misled = board(2)
    signing.make_key(tmp_path / "other.pem")
    misled.routes = replace(misled.routes, public_key=signing.public_half(tmp_path / "other.pem"))
    with pytest.raises(AutoosdError, match="signature is not the hub's"):
        misled.build(config, lambda objects: None)

    # A new key signs the kernel that is there, and one whose file is lost is built again.
    keys.rotate(hub, "test", lost=False)
    for station in stations[:2] * 2:
        station.step()
    assert board(0).build(config, print) == whole
    stored.unlink()
    board(1).build(config, print)
    with hub.transaction() as db:
        assert views.overview(hub, db)["builds"] == {"started": 2, "done": 1}
