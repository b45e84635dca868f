"""Fleets in the states that the console's tests and its benchmark look at."""

import json

import sqlalchemy as sa

from autoosd.change import Change
from autoosd.fleet.hub import access, campaigns, reports, tables
from autoosd.fleet.protocol import wire
from tests.fleet.simulation import OPERATOR, Fleet
from tests.pages import HOSTILE

GAINS = {"cmdline:psi=0": 1.06, "sysctl:vm.numa_stat=0": 1.02}
PSI = [Change.parse("cmdline:psi=0", reason=HOSTILE)]


def fleet_of(hub, boards, trials=2, builders=0):
    """All boards may be down at once, and the changes in GAINS are faster."""
    campaign = {"trials": trials, "kconfig": bool(builders)}
    fleet = Fleet(hub, boards, builders=builders, step=200, campaign=campaign)
    fleet.cap(fleet=boards)
    fleet.gain = lambda names: 1 + sum(GAINS.get(name, 1) - 1 for name in names)
    return fleet


def tick_until(fleet, condition):
    for _ in range(300):
        if condition():
            return
        fleet.tick()
    raise AssertionError("it never comes to that")


def start_campaign(fleet, until):
    """Runs a campaign until something holds for its trials, as the API lists them."""
    campaigns.start(fleet.hub, "test", fleet.board_class)
    tick_until(fleet, lambda: until(fleet.shown()["campaigns"][0]["trials"]))


def latest_rollout(fleet):
    return fleet.shown()["rollouts"][0]


def roll_out(fleet, changes):
    fleet.start_rollout(changes, soak_seconds=0)
    return fleet.run("rollouts")


def lose_in_the_third_wave(fleet):
    """The first four boards of the rollout under way gain, and the others score 0.8 of stock."""
    tick_until(fleet, lambda: latest_rollout(fleet)["wave"] == 2)
    fleet.gain = lambda names: 0.8
    tick_until(fleet, lambda: latest_rollout(fleet)["status"] != "active")


def add_hostile_board(hub):
    device = access.enrol(hub, OPERATOR, wire.Joining(name=HOSTILE, credential="h" * 32)).device
    reports.heartbeat(hub, device, wire.Heartbeat(labels={HOSTILE: HOSTILE}, attention=HOSTILE), 30)
    return device


def add_idle_boards(hub, count, key=None, facts=lambda number: {}):
    """Writes boards straight into the database, and returns their IDs. They take no lease."""
    rows = [
        {
            "name": f"node-{number:05}",
            "board_class": key,
            "labels": json.dumps(
                {"site": ("north", "south")[number % 2], "rack": str(number // 20)}
            ),
            "seen": hub.now(),
            "revoked": False,
            "running": False,
            "rollout": None,
            "attention": "",
        }
        | facts(number)
        for number in range(count)
    ]
    with hub.transaction() as db:
        db.execute(tables.devices.insert(), rows)
        return db.scalars(sa.select(tables.devices.c.id).order_by("id")).all()[-count:]
