"""One search: ask the advisor, and keep what survives the checks."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from autoosd.agent.act import Outcome, act
from autoosd.agent.advisor import Advisor, Situation
from autoosd.agent.catalog import CatalogAdvisor
from autoosd.kconfig.config import Config
from autoosd.kconfig.keep import KeepList
from autoosd.kconfig.tree import Menu, Resolver
from autoosd.knobs import Change, Refusal, of_kind
from autoosd.settings import LlmSettings


@dataclass(frozen=True)
class Proposal:
    parameters: list[Change]
    symbols: list[Change]
    config: Config  # resolved, with `symbols` applied
    refused: list[Refusal]


def choose_advisor(llm: LlmSettings | None) -> Advisor:
    if not llm:
        return CatalogAdvisor()
    from autoosd.agent.walk import ModelAdvisor

    return ModelAdvisor(llm)


def propose(
    advisor: Advisor,
    base: Config,
    resolver: Resolver | None,
    *,
    objective: str,
    seed: int,
    pins: Sequence[str] = (),
    in_use: Mapping[str, str] | None = None,
    stock_parameters: Mapping[str, str] | None = None,
    tried: Collection[str] = (),
) -> Proposal:
    """Without a resolver, only boot parameters are proposed."""
    tree = resolver.tree(base) if resolver else Menu(title="Linux")
    keep = KeepList(tree, pins, in_use)
    advice = advisor.advise(
        Situation(objective, seed, base, tree, keep, stock_parameters or {}, tried)
    )
    outcome = act(base, of_kind(advice, "kconfig"), resolver, keep) if resolver else Outcome(base)
    return Proposal(of_kind(advice, "cmdline"), outcome.changes, outcome.config, outcome.refused)
