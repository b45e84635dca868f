"""Times every page of the console with 100 boards and with 10,000, and fails above twice as long.

Each hub has its own process, and a signed-in operator asks them in turns over HTTP. Each has a
finished campaign, and a rollout under way to its one class. The boards are rows in the database,
in equal shares: 60% have taken the rollout in its latest wave, 20% hold its lease, 20% wait for
one, and 2% need a person. The hubs' periodic work is left out, since it is no part of a page.
A page's time is its fastest, since other work on the machine would add the same to both sizes.

    .venv/bin/python -m benchmarks.console [--postgresql]
"""

import argparse
import multiprocessing
import sys
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import sqlalchemy as sa

from autoosd.cli.output import table
from autoosd.fleet.hub import api, tables
from autoosd.fleet.hub.console.paging import PAGE_SIZE
from autoosd.fleet.hub.database import Hub
from autoosd.fleet.protocol import wire
from autoosd.host.server import listen
from tests.fleet import scenes
from tests.fleet.conftest import postgresql_server, token
from tests.fleet.simulation import Clock
from tests.fleet.visitor import Visitor

SIZES, SIMULATED, ROUNDS, LIMIT = (100, 10_000), 8, 41, 2
PAGES = [
    "/",
    "/classes/KEY",
    "/classes/KEY/lessons",
    "/campaigns/1",
    "/campaigns/1/trials/1",
    "/campaigns/1/report",
    "/rollouts/2",
    "/boards",
    "/boards?page=LAST",
    "/boards?q=node-00042",
    "/boards?q=rack=3",
    "/boards?state=attention",
    "/boards?state=down",
    "/boards?state=silent",
    "/boards?class=KEY",
    "/boards/1",
    "/activity",
    "/tokens",
    "/terms",
    "/caps",
    "/rollback",
    "/classes/KEY/start",
    "/classes/KEY/rollout",
    "/classes/KEY/rollback",
]


def populate(hub, size):
    """Returns the ID of the class."""
    fleet = scenes.fleet_of(hub, SIMULATED, trials=4)
    fleet.campaign()
    fleet.start_rollout([], soak_seconds=0)
    scenes.tick_until(fleet, lambda: scenes.latest_rollout(fleet)["wave"] == 2)
    fleet.cap()

    def facts(number):
        has_it = number % 5 < 3
        attention = "the drill has failed" if number % 50 == 4 else ""
        return {"running": has_it, "rollout": 2 if has_it else None, "attention": attention}

    boards = scenes.add_idle_boards(hub, size - SIMULATED, fleet.board_class, facts)
    result = wire.Result(outcome="done", against_stock=[1.08]).dump_json()
    done = {"state": "ended", "outcome": "done", "result": result}
    shares = [done, done, done, {"state": "leased"}, {"state": "open", "device": None}]
    with hub.transaction() as db:
        tasks, devices = tables.tasks, tables.devices
        model = dict(db.execute(sa.select(tasks).where(tasks.c.operation == 2)).mappings().first())
        model |= {"part": 2, "outcome": None, "result": None}
        del model["id"]
        rows = [model | {"device": board} | shares[n % 5] for n, board in enumerate(boards)]
        db.execute(tasks.insert(), rows)
        held = sa.select(tasks.c.id).where(tasks.c.device == devices.c.id)
        db.execute(
            devices.update()
            .where(devices.c.id.in_(boards[3::5]))
            .values(lease=held.scalar_subquery())
        )
        entries = [{"time": 0, "who": "join", "what": "enrolled", "device": n} for n in boards]
        db.execute(tables.audit.insert(), entries)
    return fleet.board_class


def serve(listener, folder, database, now):
    hub = Hub(folder, database, lambda: now)
    listener.server(api.application(hub, 30)).run([listener.socket])


@contextmanager
def hub_of(size, database):
    """Gives its URL, an operator's token, and the ID of its class."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        with closing(Hub(Path(folder), database, Clock())) as hub:
            key, secret = populate(hub, size), token(hub, "operator")
            if database:
                with hub.transaction() as db:  # as autovacuum soon would
                    db.execute(sa.text("COMMIT"))
                    db.execute(sa.text("VACUUM ANALYZE"))
        listener = listen("127.0.0.1:0", None, None, without_tls=None)
        facts = (listener, Path(folder), database, hub.now())
        process = multiprocessing.get_context("fork").Process(target=serve, args=facts)
        process.start()
        try:
            yield listener.url, secret, key
        finally:
            process.kill()


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--postgresql", action="store_true")
    arguments = parser.parse_args()
    rows, worst = [["PAGE", *(f"{size:,} BOARDS, MS" for size in SIZES), "RATIO"]], 0
    with ExitStack() as running:
        make = running.enter_context(postgresql_server()) if arguments.postgresql else str
        hubs = {size: running.enter_context(hub_of(size, make())) for size in SIZES}
        for page in PAGES:
            visitors, times = {}, {size: [] for size in SIZES}
            for size, (url, secret, _) in hubs.items():
                # A session for each page, since the rate of each is limited.
                visitors[size] = running.enter_context(Visitor(url))
                visitors[size].post("/sign-in", data={"token": secret})
            for _ in range(ROUNDS):
                for size, (*_, key) in hubs.items():
                    address = page.replace("KEY", key).replace("LAST", str(size // PAGE_SIZE))
                    start = time.perf_counter()
                    visitors[size].get(address).raise_for_status()
                    times[size].append(time.perf_counter() - start)
            few, many = (min(times[size]) * 1000 for size in SIZES)
            rows.append([page, f"{few:.1f}", f"{many:.1f}", f"{many / few:.2f}"])
            worst = max(worst, many / few)
    print(table(rows))
    sys.exit(worst > LIMIT)


if __name__ == "__main__":
    main()
