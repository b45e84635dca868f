"""The catalog and the model's walk, on the toy tree or a made-up one."""

from dataclasses import replace

import pytest

from autoosd.agent.advisor import Failure
from autoosd.agent.catalog_advisor import CatalogAdvisor
from autoosd.agent.llm.question import Usage
from autoosd.agent.model import ModelAdvisor
from autoosd.build.kconfig.tree import Menu, Option
from autoosd.change import Change
from autoosd.host import cmdline
from autoosd.knobs.catalog import entries
from autoosd.knobs.constraints import Constraints
from autoosd.knobs.lessons import Lesson
from autoosd.machine.survey import Survey
from autoosd.search import proposal
from autoosd.settings import LlmSettings, Settings
from tests.fake_llm import everything


def option(name, value="y", **more):
    other = "n" if value == "y" else "y"
    return Option(knob=f"CONFIG_{name}", prompt=name, value=value, alternatives=[other], **more)


TIMERS = [option(f"HZ_{hz}", "n", choice="Timer") for hz in (100, 1000)]
DRIVERS = [
    option("NIC", tristate=True, folder="drivers/net"),
    option("NIC_NAPI", "n", folder="drivers/net", needs=["CONFIG_NIC"]),
    option("TAPE_CACHE", "n", folder="drivers/scsi", needs=["CONFIG_TAPE"]),
]
TREE = Menu(
    title="Linux",
    menus=[
        Menu(title="Scheduler", options=[*TIMERS, option("SCHEDSTATS", help="Counts switches.")]),
        Menu(title="Sound", options=[option("BEEP")]),
        Menu(title="Security", options=[option("RETPOLINE"), option("KEXEC")]),
        Menu(title="Drivers", options=DRIVERS),
    ],
)


class FixedTree:
    def __init__(self, tree):
        self.tree, self.resolve = lambda config: tree, dict


def context_in(tree=TREE, config=(), lessons=(), settings=None, constraints=None, **facts):
    values = {o.knob: o.value for o in tree.walk()} | dict(config)
    resolver, in_use = FixedTree(tree), {"CONFIG_NIC": "eth0"}
    found = proposal.new_context(
        Settings.load(settings or {}), values, resolver, in_use, lessons, constraints=constraints
    )
    return replace(found, **{"runtime": {}} | facts)


def settings_of(advice):
    return {change.setting for change in advice.changes}


PSI = {"CONFIG_PSI": "y"}
FAILED = [Lesson(finding="fails", changes=["cmdline:psi=0"])]


@pytest.mark.parametrize(
    ("facts", "expected"),
    [
        ({}, {"psi=0", "CONFIG_SCHEDSTATS=n", "CONFIG_HZ_100=y"}),
        ({"objective": "Low latency"}, {"psi=0", "CONFIG_SCHEDSTATS=n", "CONFIG_HZ_1000=y"}),
        ({"passed_over": {"cmdline:psi=0", "CONFIG_HZ_100=y"}}, {"CONFIG_SCHEDSTATS=n"}),
        (
            {"constraints": Constraints.of({}, {}, {"cmdline:psi"})},
            {"CONFIG_SCHEDSTATS=n", "CONFIG_HZ_100=y"},
        ),
        ({"lessons": FAILED}, {"CONFIG_SCHEDSTATS=n", "CONFIG_HZ_100=y"}),
        ({"settings": {"build": {"keep": ["HZ*"]}}}, {"psi=0", "CONFIG_SCHEDSTATS=n"}),
        ({"stages": ["sysctl"], "runtime": {"sysctl:vm.numa_stat": "1"}}, {"vm.numa_stat=0"}),
        ({"stages": ["sysctl"], "runtime": {"sysctl:vm.numa_stat": "0"}}, set()),
    ],
)
def test_the_catalog_advises_what_applies(facts, expected):
    assert settings_of(CatalogAdvisor().advise(context_in(config=PSI, **facts))) == expected


def test_the_catalog_is_large_and_consistent():
    rules = context_in().rules
    assert len({entry.change().knob for entry in entries().values()}) >= 150
    for entry in entries().values():
        change = entry.change(old="y" if entry.set.endswith("=n") else "n")
        assert rules.policy.classify(change) == entry.price, entry.set
        assert (rules.objection(change) is None) == (entry.price in ("free", "feature")), entry.set
        assert not change.is_parameter or cmdline.is_plain(change.setting)
        assert set(entry.workloads.replace("+", " ").split()) <= {
            "scheduler",
            "any",
            "throughput",
            "latency",
            "network",
            "disk",
            "memory",
        }
        assert not entry.like or entries()[entry.like].price == entry.price


def test_the_cheapest_way_goes_first():
    tree = Menu(title="", options=[option("SCHED_AUTOGROUP")])
    runtime, tried = {"sysctl:kernel.sched_autogroup_enabled": "1"}, []
    for _ in range(3):
        here = context_in(tree, runtime=runtime, passed_over=tried)
        tried += [c.assignment for c in here.one_round([Change.parse("CONFIG_SCHED_AUTOGROUP=n")])]
    assert tried == [
        "sysctl:kernel.sched_autogroup_enabled=0",
        "cmdline:noautogroup",
        "CONFIG_SCHED_AUTOGROUP=n",
    ]


class LlmClient:
    room = 2000

    def __init__(self, **by_step):
        self.usage, self.questions, self._by_step = Usage(), [], by_step

    def clean(self, text, published=False):
        return text

    def ask(self, question, allowance):
        allowance.take(question.tokens)
        self.questions.append(question)
        return self._by_step.get(question.step, lambda q: everything(q.schema))(question)

    def prompts(self, step=None):
        return "".join(q.prompt for q in self.questions if step in (None, q.step))


def advisor(client, **switches):
    return ModelAdvisor(LlmSettings(base_url="", model="m", method="walk", **switches), client)


def choosing(*titles):
    def prune(question):
        lines = (line.split() for line in question.prompt.splitlines())
        return {"menus": [99, *(int(w[0][:-1]) for w in lines if w[1:2] and w[1] in titles)]}

    return prune


def test_the_model_sees_the_machine_and_only_what_can_matter():
    client = LlmClient(prune=choosing("Scheduler", "Drivers"))
    lessons = [*FAILED, Lesson(finding="better", changes=["cmdline:nohz=off"], detail="1.040")]
    survey = Survey(hardware=["64 processors"], hot_spots=["copy_page 9%"])
    here = context_in(config=PSI, lessons=lessons, survey=survey, objective="quick builds")
    advice = advisor(client).advise(here)
    assert settings_of(advice) == {"CONFIG_HZ_100=y", "CONFIG_SCHEDSTATS=n", "CONFIG_NIC_NAPI=y"}
    assert {change.reason for change in advice.changes} == {"It helps."}
    for told in (
        "quick builds",
        "64 processors",
        "copy_page",
        "1.040: cmdline:nohz",
        "Failed: cmdline:psi",
    ):
        assert all(told in question.prompt for question in client.questions)
    assert "SCHEDSTATS (now y). Counts switches." in client.prompts()
    assert not any(word in client.prompts() for word in ("BEEP", "Security", "RETPOLINE", "TAPE"))


@pytest.mark.parametrize(("rounds", "kept"), [(0, 4), (1, 3), (2, 2)])
def test_only_a_consistent_answer_counts(rounds, kept):
    def waver(question):
        answer = everything(question.schema)
        answer["options"].append(answer["options"][0] | {"effect": "lowers"})
        return answer

    client = LlmClient(explain=waver)
    advice = advisor(client, explanations=rounds, pruning=False).advise(context_in())
    assert len(advice.changes) == kept
    assert [question.step for question in client.questions] == ["propose", *["explain"] * rounds]


def test_every_type_is_set_and_a_new_menu_is_walked(builder):
    def propose(question):
        wanted = ["config_fast_queue=Y", "CONFIG_LOG_SHIFT=19", "CONFIG_BUFFER=0x2000"]
        wanted += ["CONFIG_HZ_100=y", "CONFIG_QUEUE_BATCH=y"]
        return {"options": [{"setting": setting, "effect": "Raises"} for setting in wanted]}

    here = proposal.new_context(Settings(), builder.resolve({"CONFIG_PSI": "n"}), builder, {})
    found = proposal.propose(advisor(LlmClient(propose=propose), catalog=False), here)
    assert "CONFIG_QUEUE_BATCH" not in here.kernel.options
    values = [
        found.config[f"CONFIG_{name}"]
        for name in ("FAST_QUEUE", "LOG_SHIFT", "BUFFER", "QUEUE_BATCH")
    ]
    assert (values, found.config["CONFIG_HZ_250"]) == (["y", "19", "0x2000", "y"], "n")
    assert "CONFIG_QUEUE_BATCH" in found.costs.unclassified


def large_tree(name="x", depth=4):
    below = [large_tree(f"{name}{n}", depth - 1) for n in "abc"] if depth else []
    options = [option(f"{name.upper()}{n}", help="Words of help. " * 20) for n in range(13)]
    return Menu(title=name, options=options, menus=below)


def only_one(question):
    return {"options": everything(question.schema)["options"][:1]}


@pytest.mark.parametrize("answers", [{}, {"propose": only_one}, {"propose": lambda q: {}}])
@pytest.mark.parametrize(("first", "calls"), [(True, 20), (False, 4)])
def test_a_search_stays_within_its_allowance(answers, first, calls):
    client = LlmClient(**answers)
    here = context_in(large_tree(), PSI, first=first, objective="\u541e" * 5000)
    advice = advisor(client).advise(here)
    assert calls // 3 < len(client.questions) <= calls
    assert max(question.tokens for question in client.questions) <= 2000
    assert bool(advice.changes) == (list(answers.values()) in ([], [only_one]))


def test_the_seed_decides_the_search():
    here = context_in(large_tree(depth=2))
    found = [settings_of(advisor(LlmClient()).advise(replace(here, seed=s))) for s in (1, 1, 2)]
    assert found[0] == found[1] != found[2]


@pytest.mark.parametrize("send_logs", [True, False])
def test_suspects_are_among_the_changes_and_the_end_of_the_log_is_shown(send_logs):
    client = LlmClient(correct=lambda q: {"suspects": ["CONFIG_Z=n", 7, "cmdline:b", "config_a=y"]})
    log = [f"line {number} " + "of the log " * 20 for number in range(200)]
    failure = Failure([Change.parse("CONFIG_A=y"), Change.parse("cmdline:b=1")], "a hang", log)
    assert advisor(client, send_logs=send_logs).suspects(failure) == ["cmdline:b", "CONFIG_A"]
    assert ("line 199" in client.prompts(), "line 0" in client.prompts()) == (send_logs, False)
