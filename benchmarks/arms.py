"""The arms of a comparison in the lab: a campaign, its champion, and their scores.

An arm is a function of a guest's watch and its folder. It runs in a boot of its own, and what it
returns is kept in that folder.
"""

import json
import re
import shlex
import shutil
from concurrent.futures import ThreadPoolExecutor

from autoosd.bench import unixbench
from autoosd.host import files
from autoosd.lab.rig import Unexpected, Watch
from benchmarks.running import kept, say

DUMP = """
import json
from autoosd.settings import STATE_DIR
from autoosd.trial.store import Store
store = Store(STATE_DIR)
print(json.dumps([trial.dump() for trial in store.trials(store.campaign())]))
"""
UNTIL_QUIET = """
import psutil
while psutil.cpu_percent(interval=5) > 2:
    pass
"""
ENDED = r"^campaign \d+ (finished|failed)"
HOURS = 3600


def wait_until_booted(guest):
    guest.run("systemctl", "is-system-running", "--wait", patience=HOURS)


def run_board(lab, plan, customise, arms):
    """The result of each arm, by its name. The board is made first, unless it is there."""
    folder = lab.run_dir(plan.board)

    def run_arm(name):
        say(f"follow it in {folder / 'watch.log'}")
        with lab.powered(plan, lambda line: None) as guest:
            watch = Watch(guest, folder / "watch.log")
            wait_until_booted(guest)
            result = arms[name](watch, folder)
            guest.power_off()
        return result

    with lab.in_use(plan.board):
        if not (folder / "plan.json").exists():
            lab.prepare(plan, say, customise)
        return {name: kept(folder / f"{name}.json", run_arm, name) for name in arms}


def run_boards(boards):
    """The result of every arm, by its name. Two boards run at a time."""
    with ThreadPoolExecutor(2) as pool:
        runs = [pool.submit(run_board, *board) for board in boards]
        return {name: result for run in runs for name, result in run.result().items()}


def campaign(start, watch, folder):
    """The trials of the campaign that the script starts, or has started in an earlier run."""
    began = folder / "began"
    if not began.exists():
        watch.run(start)
        began.touch()
    if json.loads(watch.run("autoosctl status --json"))["status"] in ("active", "none"):
        while not re.search(ENDED, watch.next_line(patience=4 * HOURS)):
            pass
    page = watch.run("cat $(autoosctl report --out /run/report.html)")
    files.write_text(folder / "report.html", page)
    return json.loads(watch.run(f"python3 -c {shlex.quote(DUMP)}"))


def enter_champion(watch):
    """Promote the champion and boot into it, unless an interrupted run has promoted it."""
    if not json.loads(watch.run("autoosctl status --json"))["promoted"]:
        watch.run("autoosctl promote --approve; reboot_soon")
    watch.wait_for("the champion is running", patience=HOURS)


def add_unixbench(tree, built):
    shutil.copytree(built, tree / "opt/UnixBench")


def unixbench_samples(watch):
    """Run UnixBench once, if the guest has it. Counted instructions hardly vary between runs."""
    # UnixBench does not wait for an idle machine, and late boot work would slow its first test.
    watch.guest.run("python3", "-c", UNTIL_QUIET, patience=HOURS)
    script = "cd /opt/UnixBench || exit 0; MAKE=true perl ./Run -q -c 1 -i 1"
    completed = watch.guest.run("sh", "-c", script, patience=4 * HOURS)
    if completed.status:
        raise Unexpected(
            f"UnixBench failed: {completed.errors[-300:]}", "is it built for the guest?"
        )
    return unixbench.parse(completed.output).samples


def builds(trials):
    configs = {c for t in trials for c in (t.experiment.config, t.experiment.baseline) if c}
    return len(configs) + sum(boot.phase == "trained" for t in trials for boot in t.boots)
