"""Times every page of the console with 100 boards and with 10,000, and fails above twice as long.

Each hub has its own process, and a signed-in operator asks them in turns over HTTP. Each has a
finished campaign, and a rollout under way to its one class. The boards are rows in the database,
in equal shares: 60% have taken the rollout in its latest wave, 20% hold its lease, 20% wait for
one, and 2% need a person. The hubs' periodic work is left out, since it is no part of a page.
The limit is on the processor time of the hub and its database. Wall time is shown too, but other
work on the machine distorts it.

    .venv/bin/python -m benchmarks.console [--postgresql]
"""

import argparse
import multiprocessing
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import sqlalchemy as sa

from autoosd.cli.output import table
from autoosd.fleet.hub import api, tables
from autoosd.fleet.hub.console.paging import PAGE_SIZE
from autoosd.fleet.hub.database import Hub
from autoosd.fleet.protocol import wire
from autoosd.host.server import listen
from tests.fleet import scenes
from tests.fleet.conftest import postgresql_server
from tests.fleet.simulation import Clock
from tests.fleet.visitor import Visitor

SIZES, SIMULATED, ROUNDS, LIMIT = (100, 10_000), 8, 25, 2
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
AFTERWARDS = "/classes/KEY afterwards"  # it then counts the boards that lack the champion
BACKENDS = sa.text(
    "SELECT pid FROM pg_stat_activity WHERE datname = current_database()"
    " AND backend_type = 'client backend' AND pid != pg_backend_pid()"
)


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


def finish_rollout(hub):
    with hub.transaction() as db:
        db.execute(tables.operations.update().values(status="finished"))
        db.execute(tables.classes.update().values(desired=2))


def serve(listener, folder, database, now):
    hub = Hub(folder, database, lambda: now)
    listener.server(api.application(hub, 30)).run([listener.socket])


@dataclass
class Served:
    """A hub in a process of its own."""

    size: int
    hub: Hub  # this process's connection to the same database
    url: str
    key: str
    pid: int

    def processor_seconds(self):
        """Returns those of the hub's process, and of its PostgreSQL backends."""
        with self.hub.transaction() as db:
            backends = db.scalars(BACKENDS).all() if db.dialect.name == "postgresql" else []
        # This is the ID of a process's CPU clock, as clock_getcpuclockid(3) makes it.
        return sum(time.clock_gettime(~pid << 3 | 2) for pid in [self.pid, *backends])


@contextmanager
def served(size, database):
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        with closing(Hub(Path(folder), database, Clock())) as hub:
            key = populate(hub, size)
            if database:
                with hub.transaction() as db:  # as autovacuum soon would
                    db.execute(sa.text("COMMIT"))
                    db.execute(sa.text("VACUUM ANALYZE"))
        listener = listen("127.0.0.1:0", None, None, without_tls=None)
        facts = (listener, Path(folder), database, hub.now())
        process = multiprocessing.get_context("fork").Process(target=serve, args=facts)
        process.start()
        try:
            yield Served(size, hub, listener.url, key, process.pid)
        finally:
            process.kill()


def measure(page, hubs):
    """Returns for each hub the page's median processor time and its least wall time, in ms."""
    # A session for each page, since the rate of each is limited.
    visitors = [Visitor(each.url, each.hub, "operator") for each in hubs]
    processor, wall = [[] for _ in hubs], [[] for _ in hubs]
    for _ in range(ROUNDS):
        for number, each in enumerate(hubs):
            address = page.replace("KEY", each.key).replace("LAST", str(each.size // PAGE_SIZE))
            used, start = each.processor_seconds(), time.perf_counter()
            visitors[number].get(address).raise_for_status()
            wall[number].append((time.perf_counter() - start) * 1000)
            processor[number].append((each.processor_seconds() - used) * 1000)
    return list(map(statistics.median, processor)), list(map(min, wall))


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--postgresql", action="store_true")
    arguments = parser.parse_args()
    sizes = [f"{size:,}" for size in SIZES]
    rows, worst = [["PAGE", "PROCESSOR MS:", *sizes, "RATIO", "WALL MS:", *sizes, "RATIO"]], 0
    with ExitStack() as running:
        make = running.enter_context(postgresql_server()) if arguments.postgresql else str
        hubs = [running.enter_context(served(size, make())) for size in SIZES]
        for page in [*PAGES, AFTERWARDS]:
            if page == AFTERWARDS:
                for each in hubs:
                    finish_rollout(each.hub)
            processor, wall = measure(page.split()[0], hubs)
            rows.append([page])
            for few, many in (processor, wall):
                rows[-1] += ["", f"{few:.1f}", f"{many:.1f}", f"{many / few:.2f}"]
            worst = max(worst, processor[1] / processor[0])
    print(table(rows))
    sys.exit(worst > LIMIT)


if __name__ == "__main__":
    main()
