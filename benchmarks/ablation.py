"""The comparison from the AutoOS paper, against any endpoint, on the lab's lean board.

Each arm starts with no catalog, cache or lessons. Its advice passes a campaign's checks, and is
then built, booted and measured under QEMU's instruction counting. Finished work is kept under
the lab's folder, so an interrupted run goes on.

    sudo .venv/bin/python -m benchmarks.ablation --settings FILE
"""

import argparse
import hashlib
import json
import tempfile
from pathlib import Path

from autoosd.agent.llm.client import Client
from autoosd.agent.llm.question import Allowance, Question, UnusableReply
from autoosd.agent.model import ModelAdvisor
from autoosd.agent.offers import Observer
from autoosd.agent.prompting import PICKS_PER_PAGE, Pick, PromptBuilder
from autoosd.bench.sample import Sample
from autoosd.bench.verdict import compare
from autoosd.build.kconfig import live
from autoosd.build.kconfig.config import difference
from autoosd.change import Change
from autoosd.cli.output import table
from autoosd.errors import KernelError
from autoosd.lab import kernel
from autoosd.lab.lab import Lab, check_host
from autoosd.lab.plan import Plan
from autoosd.lab.qemu import GuestLost
from autoosd.search import proposal
from autoosd.settings import CACHE_DIR, LlmSettings
from autoosd.settings_files import load_settings
from benchmarks.running import exit_with, kept, say

ARMS = {
    "plain prompt": None,
    "pruning alone": {"pruning": True, "explanations": 0},
    "self-explanation alone": {"pruning": False, "explanations": 1},
    "both": {"pruning": True, "explanations": 1},
}
HEADER = ("ARM", "CHANGED", "RESOLVED", "REFUSED", "AGREES", "CALLS", "TOKENS", "BOOTS", "SCORE")
BOARD_DRIVERS = ("virtio_pci", "virtio_blk", "virtio_net", "virtio_console", "ext4", "i6300esb")
PLAIN_PROMPT = """The goal: {}
List changes to the .config of Linux 6.1 for x86-64 that would serve it.
Answer as {{"changes": ["CONFIG_NAME=value", ...]}}."""
LINE = {"type": "string", "pattern": "^CONFIG_[A-Z0-9_]{2,30}=[ymn0-9]{1,6}$"}
PLAIN_SCHEMA = {
    "type": "object",
    "properties": {"changes": {"type": "array", "items": LINE, "maxItems": 16}},
    "required": ["changes"],
    "additionalProperties": False,
}


def ask_plainly(client, context):
    prompt = PLAIN_PROMPT.format(context.objective)
    question = Question("plain", "Answer with one JSON object.", prompt, PLAIN_SCHEMA)
    lines = client.ask(question, Allowance(4, 10_000)).get("changes")
    wishes = [Change.parse(str(line)) for line in lines] if isinstance(lines, list) else []
    options = context.kernel.options
    real = [c for c in wishes if c.knob in options and options[c.knob].accept(c.new)]
    return proposal.candidate(context, real), len(wishes) - len(real)


def consistency(client, context, config, changes):
    """How many of its changes the model stands by when it is simply asked again."""
    asker, observer = PromptBuilder(client, Allowance(100, 1_000_000)), Observer(context, False)
    asker.brief(context)
    options = {o.knob: o for o in context.resolver.tree(config).walk()} | context.kernel.options
    picks = [Pick(observer.offer(c.knob, [options[c.knob]]), c) for c in changes]
    batches = (picks[n : n + PICKS_PER_PAGE] for n in range(0, len(picks), PICKS_PER_PAGE))
    return sum(len(list(asker.judge(batch, explain=False))) for batch in batches)


def search(llm, switches, context):
    llm = LlmSettings.load(
        llm.dump() | {"method": "walk", "catalog": False, "cache": False} | (switches or {})
    )
    with tempfile.TemporaryDirectory() as folder:
        client = Client.here(llm, Path(folder))
        try:
            if switches:
                found, invented = proposal.propose(ModelAdvisor(llm, client), context), 0
            else:
                found, invented = ask_plainly(client, context)
        except UnusableReply:
            found, invented = proposal.candidate(context, []), 0
        usage = client.usage.dump()
        agreed = consistency(client, context, found.config, found.changes)
    return {
        "changes": [change.setting for change in found.changes],
        "refused": len(found.refused) + invented,
        "consistent": agreed,
        "usage": usage,
        "config": found.config,
    }


def measure(lab, builder, config, boots):
    """As the board's stock kernel, so that a failure needs no watchdog."""
    plan, samples = Plan(board="lean"), []
    try:
        lab.prepare(
            plan, say, lambda tree: kernel.install(tree, builder, config), builds_stock=False
        )
        for _ in range(boots):
            with lab.powered(plan, say, throwaway=lab.run_dir(plan.board)) as guest:
                script = "systemctl --quiet is-system-running --wait && autoosctl bench --json"
                completed = guest.run("sh", "-c", script)
            if completed.status:
                return {"failure": "it is not healthy", "samples": []}
            samples.append(json.loads(completed.output))
    except KernelError:
        return {"failure": "it does not build", "samples": []}
    except GuestLost:
        return {"failure": "it does not boot", "samples": []}
    return {"failure": None, "samples": samples}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--settings", type=Path, required=True, help="with an [llm] table")
    parser.add_argument("--dir", type=Path, default=CACHE_DIR / "lab", help="the lab's files")
    parser.add_argument("--boots", type=int, default=3)
    parser.add_argument("--no-boot", action="store_true", help="only run the searches")
    arguments = parser.parse_args()
    settings = load_settings(arguments.settings)
    if not settings.llm:
        parser.error(f"{arguments.settings} has no [llm] table")
    check_host()
    lab = Lab(arguments.dir, "ablation")
    lab.make_root(say)
    builder, base = kernel.stock(lab.root, lab.builder_dir)
    in_use = live.needed_symbols({name: name for name in BOARD_DRIVERS}, builder, base)
    context = proposal.new_context(settings, base, builder, in_use)
    identity = hashlib.sha256(repr((settings, arguments.boots)).encode()).hexdigest()[:8]
    results = arguments.dir / f"runs/ablation-{identity}"
    found = {
        arm: kept(results / f"{arm} search.json", search, settings.llm, switches, context)
        for arm, switches in ARMS.items()
    }

    def booted(config):
        path = results / f"boots of {builder.build_key(config)}.json"
        return kept(path, measure, lab, builder, config, arguments.boots)

    rows = [HEADER]
    for arm, result in found.items():
        usage, count, outcome = result["usage"], len(result["changes"]), ["-", "-"]
        if not arguments.no_boot:
            stock, own = booted(base), booted(result["config"])
            old, new = ([Sample.load(s) for s in x["samples"]] for x in (stock, own))
            score = compare(old, new, 1) if old and new else "-"
            outcome = [own["failure"] or "yes", score if count else "stock's"]
        resolved = len(difference(base, result["config"]))
        tokens = f"{usage['prompt_tokens']} + {usage['completion_tokens']}"
        agreed = f"{result['consistent']} of {count}"
        rows.append(
            [arm, count, resolved, result["refused"], agreed, usage["calls"], tokens, *outcome]
        )
    print(f"{table(rows)}\n\nModel: {settings.llm.model}. Scores count instructions in QEMU.")


if __name__ == "__main__":
    exit_with(main)
