"""The search on the real hub, with simulated boards."""

from contextlib import closing

import pytest

from autoosd.agent.advisor import Advice
from autoosd.agent.catalog_advisor import CatalogAdvisor
from autoosd.change import Change
from autoosd.experiment import Plan, Sweep
from autoosd.fleet.hub import campaigns, classes
from autoosd.fleet.hub.database import Hub
from autoosd.host.topology import Topology
from autoosd.machine.profile import WorkloadProfile
from autoosd.machine.survey import Survey
from tests.fleet.simulation import PROFILE, Clock, Fleet

GOOD, IDLE, BAD, LATER = (f"cmdline:{name}=1" for name in ("good", "idle", "bad", "later"))


class ScriptedAdvisor(CatalogAdvisor):
    """Gives one list of assignments in each round, and keeps what it was shown."""

    def __init__(self, rounds):
        self.rounds, self.shown = iter(rounds), []

    def advise(self, context):
        self.shown.append(context)
        return Advice(list(map(Change.parse, next(self.rounds, []))))


@pytest.fixture
def hub(tmp_path):
    with closing(Hub(tmp_path / "hub", now=Clock())) as opened:
        yield opened


def fleet_of(hub, rounds, at_once=1, security=None, **campaign):
    tables = {"campaign": {"kconfig": False, **campaign}, "security": security or {}}
    fleet = Fleet(hub, 4, builders=0, step=500, **tables)
    fleet.cap(fleet=at_once)
    fleet.gain = lambda names: 1.1 ** len(names & {GOOD, LATER})
    fleet.coordinator.advisor = ScriptedAdvisor(rounds)
    return fleet, fleet.coordinator.advisor.shown


def assignments(trial):
    return [Change.load(change).assignment for change in trial["changes"]]


def test_a_round_learns_from_those_before_and_goes_on_top_of_their_champion(hub):
    fleet, shown = fleet_of(hub, [[GOOD], [BAD], [LATER]], trials=3)
    fleet.breaks = lambda names, board: BAD in names
    campaign = fleet.campaign()
    last = shown[2]
    assert [change.assignment for change in last.rules.inherited] == [GOOD]
    assert {GOOD, BAD} <= set(last.passed_over)
    assert {"better", "fails"} <= {lesson.finding for lesson in last.rules.lessons}
    best = campaign["trials"][campaign["champion"] - 1]
    assert (assignments(best), best["purpose"]) == ([GOOD, LATER], "confirmation")
    assert best["against_stock"]["ratio"] == pytest.approx(1.21, abs=0.01)


def test_the_champion_is_trimmed(hub):
    fleet, _ = fleet_of(hub, [[GOOD, IDLE]], at_once=4, trials=1, trim_trials=4)
    campaign = fleet.campaign()
    best = campaign["trials"][campaign["champion"] - 1]
    assert (assignments(best), best["purpose"]) == ([GOOD], "trim")


def test_once_its_hours_are_spent_it_only_confirms_what_it_has_screened(hub):
    fleet, shown = fleet_of(hub, [[GOOD, IDLE], [LATER]], hours=0.5, trim_trials=4)
    campaign = fleet.campaign()
    assert [trial["purpose"] for trial in campaign["trials"]] == ["screening", "confirmation"]
    assert (campaign["champion"], len(shown)) == (2, 1)


def test_a_defence_is_priced_and_never_crowned(hub):
    fleet, _ = fleet_of(hub, [], at_once=4, security={"policy": "price"}, trials=2)
    fleet.gain = lambda names: 1.2
    campaign = fleet.campaign()
    assert [trial["purpose"] for trial in campaign["trials"]] == ["price", "price"]
    for trial in campaign["trials"]:
        assert trial["defences"]
        assert trial["against_stock"]["ratio"] == pytest.approx(1.2, abs=0.01)
    assert campaign["champion"] is None


def test_the_advisor_is_shown_the_boards_profile(hub):
    fleet, shown = fleet_of(hub, [])
    survey = Survey(hardware=["4 processors"], hot_spots=["copy_page 9%"])
    facts = {"runtime": {"sysctl:vm.numa_stat": "1"}, "features": {"psi": "systemd-oomd uses it"}}
    classes.place(hub, fleet.boards[0].id, PROFILE.but(survey=survey, **facts))
    fleet.campaign()
    assert (shown[0].survey, shown[0].runtime) == (survey, facts["runtime"])
    assert "systemd-oomd" in shown[0].rules.objection(Change.parse("cmdline:psi=0"))


def test_an_objective_that_changes_reaches_the_next_round(hub):
    fleet, shown = fleet_of(hub, [[IDLE], [BAD]], trials=2)
    campaigns.start(hub, "test", fleet.board_class)
    fleet.tick()
    changed = PROFILE.but(objective="network latency")
    for board in fleet.boards[:3]:
        assert classes.place(hub, board.id, changed) == fleet.board_class
    fleet.run("campaigns")
    assert [context.objective for context in shown] == [PROFILE.objective, changed.objective]


POLL = "sysctl:net.core.busy_poll"


def test_a_sweep_runs_one_lease_a_point_within_what_every_board_allows(hub):
    fleet, shown = fleet_of(hub, [], at_once=4, trials=1, sweep_runs=16)
    fleet.gain = lambda names: 1.2 if f"{POLL}=50" in names else 1
    fleet.coordinator.advisor.advise = lambda context: (
        shown.append(context) or Advice([], plans=[Plan(sweeps=[Sweep(knob=POLL)])])
    )
    for board, high, processors in zip(
        fleet.boards, (500, 200, 400, 500), (2, 2, 8, 2), strict=True
    ):
        domains = {POLL: f"0..{high}"} | ({"sched:nr_migrate": "1..256"} if high == 500 else {})
        facts = {"runtime": dict.fromkeys(domains, "0"), "domains": domains}
        topology = Topology(processors=processors, nodes=1)
        classes.place(hub, board.id, PROFILE.but(topology=topology, **facts))
    campaign = fleet.campaign()
    best = campaign["trials"][campaign["champion"] - 1]
    assert (assignments(best), best["purpose"]) == ([f"{POLL}=50"], "confirmation")
    leases = [lease for board in fleet.boards for lease in board.taken]
    assert max(int(lease.changes[0].new) for lease in leases) == 200
    assert len(leases) <= 16 + 3 + 4  # the points, the screening and the confirmation
    assert "sched:nr_migrate" not in shown[0].knobs
    assert "8 processors" in shown[0].rules.objection(Change.parse("CONFIG_NR_CPUS=2"))


def test_the_advisor_is_shown_the_profile_that_a_board_took_of_the_champion(hub):
    fleet, shown = fleet_of(hub, [[IDLE], [GOOD], [LATER]], trials=3)
    measure = fleet._result

    def with_profile(board):
        is_good = GOOD in [change.assignment for change in board.lease.changes]
        return measure(board).but(profile=WorkloadProfile(seconds=2 if is_good else 1))

    fleet._result = with_profile
    fleet.campaign()
    assert [c.survey.profile and c.survey.profile.seconds for c in shown] == [None, 1, 2]
