"""autoosd's runtime values against tuned's shipped profiles, on nginx over virtio-net.

All of it happens in one boot of one guest, under QEMU's instruction counting. A campaign comes
first, with the catalog and no reboot. Then each profile gets one run. Last, stock, the champion and
the best profiles take turns.

    sudo .venv/bin/python -m benchmarks.against_tuned
"""

import argparse
import json
import shlex
from pathlib import Path

from autoosd.bench.sample import Sample
from autoosd.bench.verdict import compare
from autoosd.cli.output import table
from autoosd.lab.lab import Lab, check_host
from autoosd.lab.rig import Watch
from autoosd.settings import CACHE_DIR
from benchmarks import two_cards
from benchmarks.running import exit_with, say

# Those for servers. The others save power, only add limits, or need a list of isolated processors.
PROFILES = """
throughput-performance latency-performance network-latency network-throughput virtual-guest
hpc-compute accelerator-performance postgresql mssql oracle spectrumscale-ece
""".split()  # noqa: SIM905
FINALISTS = 2
# Runs in the guest. Stock's runs come with tuned's daemon idle, as the profiles' do.
CONTEST = """
import json, subprocess, sys
from autoosd.bench.suites import choose_suite
from autoosd.knobs import runtime
from autoosd.search.champion import champion
from autoosd.settings import STATE_DIR
from autoosd.settings_files import load_settings
from autoosd.trial.store import Store

profiles, finalists, rounds = json.loads(sys.argv[1])
suite, best = choose_suite(load_settings(), "workload"), champion(Store(STATE_DIR).trials())
changes = best.changes if best else []

def score(arm):
    if arm in profiles:
        subprocess.run(["tuned-adm", "profile", arm], check=True, stdout=sys.stderr)
    runtime.apply(changes if arm == "autoosd" else [], None)
    try:
        return suite.run().score
    finally:
        runtime.undo()
        if arm in profiles:
            subprocess.run(["tuned-adm", "off"], check=True, stdout=sys.stderr)

subprocess.run("systemctl start tuned && tuned-adm off", shell=True, check=True, stdout=sys.stderr)
first = {name: score(name) for name in profiles}
final = {arm: [] for arm in ("stock", "autoosd", *sorted(first, key=first.get)[-finalists:])}
for turn in range(rounds):
    for arm in reversed(final) if turn % 2 else final:
        final[arm].append(score(arm))
print(json.dumps({"changes": [c.assignment for c in changes], "first": first, "final": final}))
"""


def summary(result):
    samples = {arm: [Sample(score=s) for s in scores] for arm, scores in result["final"].items()}

    def ratio(old, new):
        found = compare(samples[old], samples[new], margin_percent=1)
        return f"{found.ratio:.3f} ({found.low:.3f} to {found.high:.3f})" if old != new else "-"

    rows = [[arm, ratio("stock", arm), ratio(arm, "autoosd")] for arm in samples]
    first = ", ".join(f"{name} {score:.0f}" for name, score in result["first"].items())
    return "\n".join(
        [
            table([["", "AGAINST STOCK", "AUTOOSD AGAINST IT"], *rows]),
            f"\nRequests a second in each profile's first run: {first}",
            f"autoosd's champion: {' '.join(result['changes']) or 'none'}",
            "Intervals are at 95%. Scores count instructions in QEMU.",
        ]
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--dir", type=Path, default=CACHE_DIR / "lab", help="the lab's files")
    parser.add_argument("--trials", type=int, default=4)
    parser.add_argument("--sweep-runs", type=int, default=48)
    parser.add_argument("--rounds", type=int, default=5, choices=range(3, 21), help="of the final")
    arguments = parser.parse_args()
    check_host()
    settings = ["campaign.cmdline = false", f"campaign.sweep_runs = {arguments.sweep_runs}"]
    plan = two_cards.PLAN.but(trials=arguments.trials, set=[*two_cards.PLAN.set, *settings])
    lab = Lab(arguments.dir, "against-tuned")
    with lab.in_use(plan.board):
        lab.prepare(plan, say, two_cards.equip)
        with lab.powered(plan, say) as guest:
            watch = Watch(guest, log := lab.run_dir(plan.board) / "watch.log")
            say(f"follow it in {log}")
            watch.run("systemctl is-system-running --wait; systemctl start autoosd")
            watch.wait_for("^campaign 1 finished", patience=4 * 3600)
            terms = shlex.quote(json.dumps([PROFILES, FINALISTS, arguments.rounds]))
            script = f"python3 -c {shlex.quote(CONTEST)} {terms}"
            completed = guest.run("sh", "-c", script, patience=3600)
            guest.power_off()
    if completed.status:
        return completed.errors
    print(summary(json.loads(completed.output)))
    return None


if __name__ == "__main__":
    exit_with(main)
