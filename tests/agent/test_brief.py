"""The default plan that a model is shown is the one that the catalog's advisor has."""

from dataclasses import replace

import pytest

from autoosd.agent import brief
from autoosd.agent.advisor import Judge
from autoosd.agent.llm.client import Client
from autoosd.agent.llm.ledger import Ledger
from autoosd.agent.llm.privacy import Scrubber
from autoosd.agent.text import clip
from autoosd.settings import LlmSettings
from tests.knobs import test_sizing


@pytest.fixture
def default_plan(tmp_path):
    settings = LlmSettings(base_url="http://127.0.0.1:9/v1", model="m")
    client = Client(settings, Ledger(tmp_path), Scrubber({}), lambda seconds: None)

    def default_plan(context):
        text = brief.write(context, client, settings, 10_000)
        section = text.partition("# Catalog\n")[2].partition("\n\n")[0]
        return [line.partition(": ")[0] for line in section.splitlines()[1:]]

    return default_plan


@pytest.mark.parametrize(("nodes", "numa"), [(1, ["CONFIG_NUMA=n"]), (2, [])])
def test_it_sizes_the_kernel(default_plan, nodes, numa):
    symbols = [s for s in default_plan(test_sizing.context(96, nodes)) if s.startswith("CONFIG_")]
    assert symbols == ["CONFIG_MAXSMP=n", "CONFIG_NR_CPUS=96", *numa]


@pytest.mark.parametrize(("switches", "is_for_the_scheduler"), [(5000, True), (50, False)])
def test_it_goes_by_the_profile(default_plan, toy, switches, is_for_the_scheduler):
    survey = test_sizing.with_profile(rates={"switches": switches}).survey
    runtime = {"sched:base_slice_ns": "3000000"}
    plan = default_plan(replace(toy, survey=survey, runtime=runtime, judge=Judge("workload")))
    assert ("sched:base_slice_ns=10000000" in plan) == is_for_the_scheduler
    assert "CONFIG_SCHEDSTATS=n" in plan


def test_a_text_that_is_too_long_is_cut_between_words():
    names = [f"CONFIG_SYMBOL_{number}=n" for number in range(100)]
    for room in range(20, 200, 7):
        kept = clip(" ".join(names), room).split()
        assert kept == names[: len(kept)]
        assert 0 < len(kept) < len(names)
