"""The catalog, the walk and the conversation on one budget, on the quick suite and on nginx.

Each arm is a campaign on a copy of one drilled Debian board in the lab, under QEMU's instruction
counting, with the same trials, builds and boots. Its exchanges with the model are kept in
EXCHANGES/WORKLOAD-ARM, in the form that benchmarks/relay.py describes. The model is reached in one
of three ways:

    --llm-url URL    an endpoint on loopback, with --llm-model
    (neither)        through the relay, which waits for reply files in those folders
    --replay         from the replies that those folders have, in their order

Finished arms are kept under the lab's folder. An interrupted one starts again, with its replies
and its builds. Commands for different arms may run side by side.

    sudo .venv/bin/python -m benchmarks.advisors EXCHANGES
"""

import argparse
import json
import shlex
from contextlib import ExitStack
from pathlib import Path

from autoosd.bench.verdict import compare
from autoosd.cli.output import table
from autoosd.host import files
from autoosd.lab.disk import settings_files
from autoosd.lab.lab import Lab, check_host
from autoosd.lab.plan import Plan
from autoosd.lab.rig import Watch
from autoosd.search.champion import champion, ratio_of
from autoosd.settings import CACHE_DIR
from autoosd.trial.records import Trial
from benchmarks import arms, headline
from benchmarks.drilled import drilled_board
from benchmarks.relay import Relay, store
from benchmarks.running import exit_with, kept, say

ARMS = ("catalog", "walk", "conversation")
WORKLOADS = {"quick": "", "nginx": "cp /root/nginx.toml /etc/autoosd/conf.d/"}
EXCHANGES = """
import json
from autoosd.agent.llm.ledger import Ledger
from autoosd.settings import STATE_DIR
print(json.dumps([exchange.dump() for exchange in Ledger(STATE_DIR).exchanges()]))
"""


def plan_of(arguments, arm, url):
    builds = arguments.builds
    lines = [f"campaign.builds = {builds}" if builds else "campaign.kconfig = false"]
    # Trims and a profile would spend builds on what no advisor has chosen.
    lines += ["campaign.trim_trials = 0", "campaign.pgo = false", "bench.screen = false"]
    if arm != "catalog":
        lines += [f'llm.method = "{arm}"', "llm.timeout_seconds = 14000"]
    return Plan(
        trials=arguments.trials,
        seed=arguments.seed,
        set=lines,
        llm_url=url,
        llm_model=arguments.llm_model,
    )


def store_exchanges(folder, exchanges):
    """Write the answered exchanges of a board's ledger as the relay would have."""
    earlier = None
    for number, exchange in enumerate((each for each in exchanges if each["answer"]), 1):
        request = json.loads(exchange["request"])
        store(folder, number, request, earlier)
        files.write_text(folder / f"{number:03}.reply.json", exchange["answer"])
        earlier = request


def run_arm(arguments, lab, workload, arm):
    with lab.in_use("debian", wait=True):
        drilled_board(lab, Plan(), headline.equip)
    folder, url, relay = arguments.exchanges / f"{workload}-{arm}", None, None
    with ExitStack() as stack:
        if arm != "catalog" and not (url := arguments.llm_url):
            relay = stack.enter_context(Relay(folder, waits=not arguments.replay).running())
            url = relay.url
            say(f"the requests are in {folder}")
        plan = plan_of(arguments, arm, url)
        (logs := lab.run_dir(plan.board) / folder.name).mkdir(exist_ok=True)
        guest = stack.enter_context(lab.powered(plan, say, throwaway=logs))
        watch = Watch(guest, logs / "watch.log")
        say(f"follow it in {logs / 'watch.log'}")
        for name, text in settings_files(plan).items():
            watch.run(f"printf %s {shlex.quote(text)} >/etc/autoosd/{name}")
        arms.wait_until_booted(guest)
        watch.run(f"{WORKLOADS[workload]}\nsystemctl start autoosd")
        watch.wait_for(r"^campaign \d+ (finished|failed|paused)", patience=4 * 3600)
        trials, exchanges = (
            json.loads(watch.run(f"python3 -c {shlex.quote(script)}"))
            for script in (arms.DUMP, EXCHANGES)
        )
        status = json.loads(watch.run("autoosctl status --json"))["status"]
        guest.power_off()
    if url and not relay:
        store_exchanges(folder, exchanges)
    return {
        "status": status,
        "trials": trials,
        "requests": len(exchanges),
        "differing": len(relay.differing) if relay else 0,
    }


def against_catalog(best, catalogs):
    """The lead in points of the gain over stock, and the verdict on the two champions."""
    points = f"{100 * (ratio_of(best) - ratio_of(catalogs)):+.1f}"
    if not (best and catalogs):
        return points
    verdict = compare(catalogs.samples("candidate"), best.samples("candidate"), margin_percent=1)
    return f"{points} ({verdict.verdict})"


def summary(done):
    header = "WORKLOAD,ADVISOR,AGAINST STOCK,POINTS OVER CATALOG,BUILDS,BOOTS,REQUESTS,CAMPAIGN"
    rows, notes = [header.split(",")], []
    trials = {key: [Trial.load(trial) for trial in run["trials"]] for key, run in done.items()}
    for (workload, arm), run in done.items():
        own, catalogs = trials[workload, arm], trials.get((workload, "catalog"))
        best = champion(own)
        score = best.observation.against_stock if best else "no champion"
        lead = "-" if catalogs in (None, own) else against_catalog(best, champion(catalogs))
        configs = {c for t in own for c in (t.experiment.config, t.experiment.baseline) if c}
        boots = sum(len(trial.boots) for trial in own if not trial.live)
        cost = [len(configs), boots, run["requests"]]
        rows.append([workload, arm, score, lead, *cost, run["status"]])
        if run["differing"]:
            notes.append(f"{workload}-{arm}: {run['differing']} replies were to other requests.")
    return "\n".join([table(rows), "", *notes, "Scores count instructions in QEMU."])


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("exchanges", type=Path, help="the folder of the stored exchanges")
    parser.add_argument("--dir", type=Path, default=CACHE_DIR / "lab", help="the lab's files")
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--llm-url", help="an OpenAI-style endpoint on loopback")
    source.add_argument("--replay", action="store_true", help="wait for no reply")
    parser.add_argument("--llm-model", default="relay")
    parser.add_argument("--trials", type=int, default=3)
    parser.add_argument("--builds", type=int, default=2, help="with the baseline's; or 0")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=ARMS)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    arguments = parser.parse_args()
    check_host()
    lab, done = Lab(arguments.dir, "advisors"), {}
    budget = f"{arguments.trials}-{arguments.builds}-{arguments.seed}"
    source = f"{arguments.exchanges.resolve().name}{'-replayed' * arguments.replay}"
    for workload in arguments.workloads:
        for arm in arguments.arms:
            name = f"{workload}-{arm}" + f"-{source}" * (arm != "catalog")
            result = arguments.dir / f"runs/advisors-{budget}/{name}.json"
            done[workload, arm] = kept(result, run_arm, arguments, lab, workload, arm)
    print(summary(done))


if __name__ == "__main__":
    exit_with(main)
