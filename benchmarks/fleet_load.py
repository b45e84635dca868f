"""Drives a real hub with 1,000 simulated boards over HTTP, and then faster, until it saturates.

Each board reports every 30 seconds, on a new connection, while a campaign hands out leases. The
driver shares the machine with the hub. A request's time runs from when it was due.

    .venv/bin/python -m benchmarks.fleet_load [--postgresql]
"""

import argparse
import asyncio
import json
import random
import statistics
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path
from urllib.parse import urlsplit

from autoosd.cli.output import table
from autoosd.fleet.hub import access, campaigns, classes
from autoosd.fleet.hub.database import Hub
from autoosd.fleet.protocol import wire
from tests.fleet.conftest import hub_process, postgresql_server, token
from tests.fleet.simulation import OPERATOR, PROFILE

BOARDS, INTERVAL, LIMIT = 1000, 30, 0.25


async def request(port, method, path, credential, body=None):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    data = json.dumps(body) if body is not None else ""
    head = f"{method} {path} HTTP/1.1\r\nHost: hub\r\nAuthorization: Bearer {credential}\r\n"
    head += f"Connection: close\r\nContent-Type: application/json\r\nContent-Length: {len(data)}"
    writer.write(f"{head}\r\n\r\n{data}".encode())
    answer = await reader.read()
    writer.close()
    if not answer.startswith(b"HTTP/1.1 200"):
        raise OSError(answer[:200])
    return answer.partition(b"\r\n\r\n")[2]


async def drive(port, interval, seconds, viewer):
    times, errors, pages, start = [], [], [], time.monotonic()

    async def timed(into, due, *what):
        try:
            return await asyncio.wait_for(request(port, *what), 30)
        except (OSError, asyncio.TimeoutError) as error:
            errors.append(error)
            return b"{}"
        finally:
            into.append(time.monotonic() - due)

    async def board(number):
        due, path, own = (
            start + random.uniform(0, interval),
            f"{wire.API}/devices/{number + 1}",
            f"{number:032}",
        )
        while due < start + seconds:
            await asyncio.sleep(due - time.monotonic())
            beat = {"labels": {"rack": str(number // 20)}}
            if lease := json.loads(
                await timed(times, due, "POST", f"{path}/heartbeat", own, beat)
            ).get("lease"):
                ratios = [random.gauss(1.05, 0.01)] * lease["boots"]
                result = {"outcome": "done", "against_stock": ratios, "against_baseline": ratios}
                await timed(
                    times, time.monotonic(), "PUT", f"{path}/leases/{lease['id']}", own, result
                )
            due += interval

    async def operator():
        while time.monotonic() < start + seconds:
            await timed(pages, time.monotonic(), "GET", "/", viewer)
            await asyncio.sleep(5)

    await asyncio.gather(operator(), *map(board, range(BOARDS)))
    cuts = statistics.quantiles(times, n=100)
    return len(times), len(errors), cuts[49], cuts[98], statistics.median(pages)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--postgresql", action="store_true")
    arguments = parser.parse_args()
    rows = [
        [
            "REPORTS A SECOND",
            "AS BOARDS",
            "REQUESTS",
            "ERRORS",
            "MEDIAN MS",
            "99TH MS",
            "PAGE MS",
        ]
    ]
    with ExitStack() as running:
        folder = Path(running.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp")))
        database = running.enter_context(postgresql_server())() if arguments.postgresql else ""
        with closing(Hub(folder, database)) as hub:
            for number in range(BOARDS):
                access.enrol(
                    hub, OPERATOR, wire.Joining(name=f"b{number}", credential=f"{number:032}")
                )
                classes.place(hub, number + 1, PROFILE.but(kinds=["sysctl", "cmdline"]))
            campaigns.start(hub, "the benchmark", "")
            viewer = token(hub, "viewer")
        _, url = running.enter_context(hub_process(folder, database))
        for times in (1, 2, 4, 6, 8, 12, 16, 24):
            count, errors, *seconds = asyncio.run(
                drive(urlsplit(url).port, INTERVAL / times, 90 if times == 1 else 15, viewer)
            )
            rows.append(
                [
                    round(BOARDS * times / INTERVAL),
                    BOARDS * times,
                    count,
                    errors,
                    *(round(s * 1000) for s in seconds),
                ]
            )
            if errors or seconds[1] > LIMIT:
                break
    print(table(rows))


if __name__ == "__main__":
    main()
