"""Leases and results, as fast as they go, through two hub processes on one PostgreSQL.

10,000 simulated boards are in the ninth wave of a rollout. Each client takes a board, asks one
process for a lease, and reports its result to the other. PostgreSQL syncs its commits, and shares
the machine with the hubs and the clients. Its sessions are sampled for waits on a lock.

    .venv/bin/python -m benchmarks.fleet_leases
"""

import argparse
import asyncio
import json
import statistics
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import sqlalchemy as sa

from autoosd.change import Change
from autoosd.cli.output import table
from autoosd.fleet.hub import access, classes, controls, operations, rollouts, tables
from autoosd.fleet.hub.database import Hub
from autoosd.fleet.protocol import wire
from benchmarks.fleet_load import request
from tests.fleet.conftest import hub_process, postgresql_server
from tests.fleet.simulation import OPERATOR, PROFILE

BOARDS, WAVE = 10_000, 8
WAITING = sa.text("SELECT count(*) FROM pg_locks WHERE NOT granted")


def populate(hub):
    access.enrol(hub, OPERATOR, wire.Joining(name="b1", credential=f"{1:032}"))
    key = classes.place(hub, 1, PROFILE)
    with hub.alone() as db:
        board, credential = (
            dict(db.execute(sa.select(own)).mappings().one())
            for own in (tables.devices, tables.credentials)
        )
        others = range(2, BOARDS + 1)
        db.execute(tables.devices.insert(), [board | {"id": n} for n in others])
        del credential["id"]
        secrets = [{"device": n, "digest": access._digest(f"{n:032}")} for n in others]
        db.execute(tables.credentials.insert(), [credential | secret for secret in secrets])
    controls.change_caps(hub, "the benchmark", wire.CapsChange(labels={"rack": 4}))
    changes = [Change.parse("cmdline:psi=0")]
    number = rollouts.start(hub, "the benchmark", key, wire.RolloutRequest(changes=changes))
    with hub.alone() as db:
        record = rollouts.Rollout.load_json(operations.get(db, number).record)
        operations.save(db, number, "active", record.but(wave=WAVE))


async def drive(hub, ports, boards, clients, seconds):
    leases, results, waits, end = [], [], [], time.monotonic() + seconds

    async def timed(port, method, number, route, body):
        start, path = time.monotonic(), f"{wire.API}/devices/{number}/{route}"
        answer = await request(port, method, path, f"{number:032}", body)
        return json.loads(answer), time.monotonic() - start

    async def client():
        while time.monotonic() < end:
            number = next(boards)
            first, second = ports[number % 2], ports[1 - number % 2]
            beat = {"labels": {"rack": str(number % 500)}}
            orders, took = await timed(first, "POST", number, "heartbeat", beat)
            if not (lease := orders["lease"]):
                await asyncio.sleep(0.1)
                continue
            leases.append(took)
            result = {"outcome": "done", "against_stock": [1.05], "against_baseline": [1.05]}
            results.append((await timed(second, "PUT", number, f"leases/{lease['id']}", result))[1])

    async def sample():
        while time.monotonic() < end:
            with hub.transaction() as db:
                waits.append(db.scalar(WAITING))
            await asyncio.sleep(0.1)

    await asyncio.gather(sample(), *(client() for _ in range(clients)))
    cuts = (statistics.quantiles(times, n=100) for times in (leases, results))
    times = [round(own[cut] * 1000) for own in cuts for cut in (49, 98)]
    return len(results), [*times, f"{statistics.fmean(waits):.1f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seconds", type=int, default=15)
    parser.add_argument("--clients", type=int, nargs="+", default=[1, 4, 16])
    arguments = parser.parse_args()
    rows = [
        [
            "CLIENTS",
            "LEASES A SECOND",
            "LEASE MS",
            "99TH",
            "RESULT MS",
            "99TH",
            "WAITING FOR A LOCK",
            "HUB CPU MS EACH",
            "IDLE",
        ]
    ]
    with ExitStack() as running:
        folder = Path(running.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp")))
        database = running.enter_context(postgresql_server(syncs=True))()
        hub = running.enter_context(closing(Hub(folder, database)))
        populate(hub)
        hubs = [running.enter_context(hub_process(folder, database)) for _ in range(2)]
        ports, boards = [urlsplit(url).port for _, url in hubs], iter(range(1, BOARDS + 1))
        time.sleep(3)  # until the first tasks are offered

        def hub_seconds():
            return sum(sum(psutil.Process(own.pid).cpu_times()[:2]) for own, _ in hubs)

        for clients in arguments.clients:
            before, _ = hub_seconds(), psutil.cpu_percent()
            done, cells = asyncio.run(drive(hub, ports, boards, clients, arguments.seconds))
            each, idle = (hub_seconds() - before) / done, 100 - psutil.cpu_percent()
            rows.append(
                [
                    clients,
                    round(done / arguments.seconds),
                    *cells,
                    round(each * 1000),
                    f"{idle:.0f}%",
                ]
            )
    print(table(rows))


if __name__ == "__main__":
    main()
