import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from autoosd.agent.advisor import Situation
from autoosd.agent.catalog import CatalogAdvisor, entries
from autoosd.agent.walk import ModelAdvisor
from autoosd.host import cmdline
from autoosd.kconfig.keep import KeepList
from autoosd.kconfig.tree import Menu, Option
from autoosd.knobs import Change
from autoosd.llm.client import Usage
from autoosd.settings import LlmSettings
from tests.fake_llm import completion, take_everything


def option(name, value="y", **more):
    other = "n" if value == "y" else "y"
    return Option(knob=f"CONFIG_{name}", prompt=name, value=value, alternatives=[other], **more)


TIMERS = [option(f"HZ_{hz}", "n", choice="Timer") for hz in (100, 1000)]
TREE = Menu(
    title="Linux",
    menus=[
        Menu(title="Scheduler", options=[*TIMERS, option("SCHEDSTATS", help="Counts switches.")]),
        Menu(title="Sound", options=[option("BEEP")]),
        Menu(title="Security", options=[option("RETPOLINE"), option("KEXEC")]),
    ],
)
SITUATION = Situation("throughput", 0, {"CONFIG_PSI": "y"}, TREE, KeepList(TREE))


def settings_of(changes):
    return {change.setting for change in changes}


@pytest.mark.parametrize(
    ("facts", "expected"),
    [
        ({}, {"psi=0", "CONFIG_SCHEDSTATS=n", "CONFIG_HZ_100=y"}),
        ({"objective": "Low latency"}, {"psi=0", "CONFIG_SCHEDSTATS=n", "CONFIG_HZ_1000=y"}),
        ({"tried": {"psi=0", "CONFIG_HZ_100=y"}}, {"CONFIG_SCHEDSTATS=n"}),
        ({"stock_parameters": {"psi": "1"}}, {"CONFIG_SCHEDSTATS=n", "CONFIG_HZ_100=y"}),
        ({"config": {}, "keep": KeepList(TREE, ["HZ*"])}, {"CONFIG_SCHEDSTATS=n"}),
    ],
)
def test_the_catalog_advises_what_applies(facts, expected):
    assert settings_of(CatalogAdvisor().advise(replace(SITUATION, **facts))) == expected


def test_every_catalog_entry_could_be_tried():
    for entry in entries():
        knob, _, new = entry.set.partition("=")
        if knob.startswith("CONFIG_"):
            change = Change(knob=knob, old="y" if new == "n" else "n", new=new)
            assert KeepList(TREE).objection(change) is None, entry.set
        else:
            assert cmdline.extend("", [entry.set], 100) == entry.set


def test_the_model_sees_only_what_it_chose_and_may_change(model):
    def respond(request):
        if "submenus" in request["messages"][1]["content"]:
            return completion(json.dumps({"menus": ["Scheduler", "Invented"]}))
        return take_everything(request)

    model.respond = respond
    changes = ModelAdvisor(LlmSettings(base_url=model.url, model="m")).advise(SITUATION)
    assert settings_of(changes) == {"psi=0", "CONFIG_HZ_100=y", "CONFIG_SCHEDSTATS=n"}
    prompts = "".join(request["messages"][1]["content"] for request in model.requests)
    assert "SCHEDSTATS (now y). Counts switches." in prompts
    assert not any(word in prompts for word in ("BEEP", "Security", "RETPOLINE"))


class CannedClient:
    def __init__(self, answer):
        self.usage, self._answer = Usage(), answer

    def ask(self, system, prompt, schema):
        self.usage.calls += 1
        return self._answer


def advise_with(answer, situation=SITUATION):
    advisor = ModelAdvisor(LlmSettings(base_url="", model="m"), CannedClient(answer))
    return advisor.advise(situation), advisor.usage


def test_a_large_tree_stays_within_the_budget_of_calls():
    def branch(name, depth):
        below = [branch(f"{name}{n}", depth - 1) for n in "ab"] if depth else []
        return Menu(title=name[-1], options=[option(f"{name}{n}") for n in range(13)], menus=below)

    situation = replace(SITUATION, tree=branch("x", 5))
    assert advise_with({"menus": ["a", "b"]}, situation)[1].calls == 20


words = st.text() | st.sampled_from(
    ["Scheduler", "psi=0", "psi=0 init=/bin/sh", "CONFIG_KEXEC=n", "CONFIG_HZ_100=y", "a\n\x1b[2J"]
)
junk = st.recursive(
    words | st.none() | st.integers(),
    lambda inner: st.lists(inner) | st.fixed_dictionaries({"setting": inner, "reason": inner}),
    max_leaves=8,
)


@given(junk, junk)
def test_no_reply_gives_a_change_that_was_not_offered(menus, picks):
    changes, _ = advise_with({"menus": menus, "changes": picks})
    assert settings_of(changes) <= {"psi=0", "CONFIG_HZ_100=y"}
    assert all(change.reason.isprintable() for change in changes)
