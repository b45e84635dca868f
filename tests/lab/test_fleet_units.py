"""The fleet's units under a real systemd: a builder's, and a board's through a change of key."""

import shutil
import time
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from autoosd.fleet.hub import jobs, keys, views
from autoosd.fleet.hub.database import Hub
from autoosd.host import files
from autoosd.lab.plan import Plan
from autoosd.lab.rig import Watch
from tests.fleet.conftest import hub_process, token

INSIDE = "10.0.2.102:80"
FLEET = f'fleet = {{ url = "http://{INSIDE}", plain_http = true }}\n'


@pytest.mark.long
def test_a_builder_builds_and_a_board_follows_a_new_key(lab, lab_dir, tmp_path):
    def equip(tree):
        toy = shutil.copytree(Path(__file__).parents[1] / "toy_kernel", tree / "usr/src/toy")
        (toy / "python").write_text("python3")
        files.write_text(
            tree / "etc/autoosd/builders/toy.toml", f'{FLEET}build.source = "/usr/src/toy"'
        )
        files.write_text(tree / "etc/autoosd/conf.d/fleet.toml", FLEET)
        files.write_secret(tree / "etc/credstore/fleet-builder-token", token(hub, "builder"))
        files.write_secret(tree / "etc/credstore/fleet-token", token(hub, "join"))

    def until(condition):
        deadline = time.monotonic() + 600
        while not condition():
            assert time.monotonic() < deadline, watch.history[-20:]
            watch.poll()
            time.sleep(2)

    def has_class():
        with hub.transaction() as db:
            return any(board["class"] for board in views.boards(hub, db))

    with (
        hub_process(tmp_path, "", "--interval", "5") as (_, url),
        closing(Hub(tmp_path)) as hub,
    ):
        lab.prepare(plan := Plan(), print, equip)
        forwards = {INSIDE: ("127.0.0.1", urlsplit(url).port)}
        with lab.powered(plan, print, counted=False, forwards=forwards) as guest:
            watch = Watch(guest, lab_dir / "watch.log")
            watch.run("systemctl enable --now autoosd-builder@toy")
            key = jobs.Queue(hub, "6.1.7 x86").build({"CONFIG_MODULES": "y"}).key
            until(lambda: jobs.get(hub, key).state not in ("queued", "working"))
            assert (job := jobs.get(hub, key)).state == "done", job.answer
            owners = watch.run("stat -c %U /var/cache/autoosd-builder/toy/builds/*.tar")
            assert owners.split() == ["autoosd-build"]

            until(has_class)
            keys.rotate(hub, "the test", lost=False)
            new_key = hub.public_key.splitlines()[1]
            until(lambda: new_key in watch.run("cat /var/lib/autoosd/enrolment.json"))
