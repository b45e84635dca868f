"""What autoosd gains on Debian's stock kernel, beside a recipe, tuned and a random search.

Every arm runs in the lab, under QEMU's instruction counting, two boards at a time. Finished arms
are kept under the lab's folder, and an interrupted one goes on.

    sudo .venv/bin/python -m benchmarks.headline [--unixbench DIR]
"""

import argparse
import json
import shutil
from functools import partial
from pathlib import Path

from autoosd.bench.sample import Sample
from autoosd.bench.verdict import compare
from autoosd.cli.output import table
from autoosd.lab.disk import install_packages
from autoosd.lab.lab import Lab, check_host
from autoosd.lab.plan import Plan
from autoosd.search.champion import champion, ratio_of, succession
from autoosd.settings import CACHE_DIR
from autoosd.trial.records import Trial, hours_of
from benchmarks.against_tuned import PROFILES
from benchmarks.arms import (
    add_unixbench,
    builds,
    campaign,
    enter_champion,
    run_boards,
    unixbench_samples,
)
from benchmarks.running import exit_with

HERE = Path(__file__).parent
SITE = "usr/lib/python3/dist-packages"
INSTALL = """
apt-get -qq install --no-install-recommends nginx-light wrk linux-perf {}
systemctl disable nginx {}
"""
NGINX_RUNS = 3
OTHERS = ("tuned", "recipe", "random")


def equip(tree, more="", unixbench_dir=None):
    install_packages(tree, INSTALL.format(more, more))
    for path in (HERE / "recipe.fragment", HERE.parent / "examples/nginx.toml"):
        shutil.copy(path, tree / "root")
    if unixbench_dir:
        add_unixbench(tree, unixbench_dir)


def equip_at_random(tree):
    equip(tree)
    shutil.copy(HERE / "random_advice.py", tree / SITE)
    with (tree / SITE / "autoosd/agent/catalog_advisor.py").open("a") as advisor:
        advisor.write("import random_advice\n")


def score(watch, *words):
    return json.loads(watch.run(f"autoosctl {' '.join(words)} --json"))["score"]


def other_suites(watch, folder):
    """The running kernel's scores on the suites that nothing is tuned or trained for."""
    nginx = [score(watch, "--settings /root/nginx.toml bench") for _ in range(NGINX_RUNS)]
    return {"nginx": nginx, "UnixBench": [sample.score for sample in unixbench_samples(watch)]}


def other_suites_of_champion(watch, folder):
    enter_champion(watch)
    return other_suites(watch, folder)


def tuned_profiles(watch, folder):
    watch.run("systemctl start tuned; tuned-adm off")
    scores = {"stock": score(watch, "bench")}
    for name in PROFILES:
        watch.run(f"tuned-adm profile {name}")
        scores[name] = score(watch, "bench")
    watch.run("tuned-adm off")
    return scores


def boards(arguments):
    """Each board's lab, its plan, what it gets on its disk, and its arms in order."""

    def lab(name):
        return Lab(arguments.dir, f"headline-{arguments.builds}-{arguments.trials}-{name}")

    lines = [f"campaign.builds = {arguments.builds}"]
    plan = Plan(trials=arguments.trials, set=lines)
    search = partial(campaign, "systemctl start autoosd")
    recipe = partial(campaign, "autoosctl try --yes --fragment /root/recipe.fragment")
    with_suites = partial(equip, unixbench_dir=arguments.unixbench)
    tune_and_measure = {"autoosd": search, "champion": other_suites_of_champion}
    yield lab("autoosd"), plan, with_suites, tune_and_measure
    yield lab("stock"), plan, with_suites, {"stock": other_suites}
    if "tuned" in arguments.beside:
        yield lab("tuned"), plan, partial(equip, more="tuned"), {"tuned": tuned_profiles}
    if "recipe" in arguments.beside:
        yield lab("recipe"), plan, equip, {"recipe": recipe}
    for seed in range(arguments.seeds) if "random" in arguments.beside else ():
        unguided = plan.but(seed=100 * seed, set=[*lines, "campaign.pgo = false"])
        yield lab(f"random-{seed}"), unguided, equip_at_random, {f"random {seed}": search}


def ratio(old, new):
    return compare(old, new, margin_percent=1).in_percent if old and new else "not measured"


def row(name, trials):
    """Its champion, or else the last candidate that it measured."""
    measured = [trial for trial in trials if trial.outcome == "measured"]
    cost = [builds(trials), sum(len(trial.boots) for trial in trials if not trial.live)]
    if not (best := champion(trials) or (measured[-1] if measured else None)):
        return [name, "nothing was measured", "-", "-", "-", *cost]
    facts = [len(best.changes), len(best.experiment.costs.defences), *cost]
    proved = "yes" if best.observation.proved else "no"
    return [name, ratio(best.samples("stock"), best.samples("candidate")), proved, *facts]


def progress(trials):
    """The gain against the hours spent, by the guest's clock."""
    rows = [["CHAMPION", "AGAINST STOCK", "HOURS", "BUILDS"]]
    for best in succession(trials):
        so_far = [trial for trial in trials if trial.experiment.wave and trial.order <= best.order]
        gain, hours = f"{ratio_of(best) - 1:+.1%}", f"{hours_of(so_far):.1f}"
        rows.append([f"trial {best.id}", gain, hours, builds(so_far)])
    return table(rows)


def summary(done):
    on_stock, on_champion, tuned = done.pop("stock"), done.pop("champion"), done.pop("tuned", None)
    searches = {name: [Trial.load(trial) for trial in trials] for name, trials in done.items()}
    built = next(trial for trial in searches["autoosd"] if trial.samples("baseline"))
    rebuilt = ratio(built.samples("stock"), built.samples("baseline"))
    rows = [
        ["KERNEL", "AGAINST STOCK", "PROVED", "CHANGES", "DEFENCES LOWERED", "BUILDS", "BOOTS"],
        ["stock rebuilt", rebuilt, "-", 0, 0, 1, "-"],
        *(row(name, trials) for name, trials in searches.items()),
    ]
    if tuned:
        best = max(PROFILES, key=tuned.get)
        rows.append([f"tuned's {best}", f"{tuned[best] / tuned['stock'] - 1:+.1%}", *"-----"])
    lines = [table(rows), "", progress(searches["autoosd"]), ""]
    for name, scores in on_champion.items():
        old, new = ([Sample(score=s) for s in each] for each in (on_stock[name], scores))
        lines.append(f"autoosd's champion on {name}: {ratio(old, new)}")
    return "\n".join([*lines, "Intervals are at 95%. Scores count instructions in QEMU."])


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--dir", type=Path, default=CACHE_DIR / "lab", help="the lab's files")
    parser.add_argument("--unixbench", type=Path, help="a built UnixBench: the folder with `Run`")
    parser.add_argument("--builds", type=int, default=6, choices=range(2, 7), help="of each search")
    parser.add_argument("--trials", type=int, default=10, help="of each search")
    parser.add_argument("--seeds", type=int, default=3, help="of the random search")
    parser.add_argument("--beside", nargs="*", choices=OTHERS, default=OTHERS, help="other arms")
    arguments = parser.parse_args()
    check_host()
    print(summary(run_boards(boards(arguments))))


if __name__ == "__main__":
    exit_with(main)
