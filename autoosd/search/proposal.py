"""One search: ask the advisor, and keep what survives the checks."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from autoosd.agent import plans
from autoosd.agent.advisor import Advisor, Judge, SearchContext
from autoosd.agent.catalog_advisor import CatalogAdvisor
from autoosd.build.kconfig.config import Config
from autoosd.build.kconfig.keep import KeepList
from autoosd.build.kconfig.tree import Menu, Resolver
from autoosd.change import BUILD, RUNTIME, Change, Refusal
from autoosd.experiment import Costs, Plan
from autoosd.knobs import domain
from autoosd.knobs.constraints import Constraints
from autoosd.knobs.kinds import stage_of
from autoosd.knobs.lessons import Lesson
from autoosd.knobs.policy import Policy
from autoosd.knobs.rules import Rules
from autoosd.machine import features
from autoosd.machine.forecast import Forecaster
from autoosd.settings import LlmSettings, SecuritySettings, Settings


@dataclass(frozen=True)
class Candidate:
    """The changes that have passed the gate."""

    changes: list[Change]
    config: Config  # resolved
    refused: list[Refusal]
    costs: Costs
    plans: Sequence[Plan] = ()  # from which the changes were gathered


def choose_advisor(llm: LlmSettings | None, state_dir: Path, resumes: bool = True) -> Advisor:
    """Return the model that the settings name, or the catalog if they name none.

    If it `resumes`, the model goes on with any stored conversation of the same round.
    """
    if not llm:
        return CatalogAdvisor()
    # httpx is slow to import.
    from autoosd.agent.llm.client import Client
    from autoosd.agent.model import ModelAdvisor, WithStandIn

    folder = state_dir / "conversations" if resumes else None
    model = ModelAdvisor(llm, Client.here(llm, state_dir), folder)
    return WithStandIn(model) if llm.unavailable == "catalog" else model


def new_context(
    settings: Settings,
    base: Config,
    resolver: Resolver | None,
    in_use: Mapping[str, str],
    lessons: Sequence[Lesson] = (),
    inherited: Sequence[Change] = (),
    forecaster: Forecaster | None = None,
    constraints: Constraints | None = None,
    domains: Mapping[str, str] | None = None,
) -> SearchContext:
    """Return the context of a first round. Without a resolver, no symbol is offered."""
    tree = resolver.tree(base) if resolver else Menu(title="Linux")
    policy = Policy(settings.security, tree, base)
    constraints = (constraints or Constraints()).giving_up(settings.champion.give_up)
    keep = KeepList(tree, base, settings.build.keep, in_use, constraints.topology)
    may_reboot = settings.campaign.stages != [RUNTIME]
    narrowed = {knob: domain.parse(spec) for knob, spec in (domains or {}).items()}
    forecaster = forecaster or Forecaster()
    return SearchContext(
        objective=settings.campaign.objective,
        seed=settings.campaign.seed,
        config=base,
        tree=tree,
        rules=Rules(
            keep, policy, lessons, inherited, forecaster, constraints, narrowed, may_reboot
        ),
        resolver=resolver,
        stages=[stage for stage in settings.campaign.stages if resolver or stage != BUILD],
        in_use=in_use,
        trials_left=settings.campaign.trials,
        builds_left=settings.campaign.builds - 1,  # one is the baseline's
        sweep_runs=settings.campaign.sweep_runs,
        judge=Judge(settings.suite, settings.bench, settings.workload),
    )


def candidate(
    context: SearchContext, changes: Sequence[Change], groups: Sequence[Collection[str]] = ()
) -> Candidate:
    """Pass changes through the gate, which is the one way to something that may be tried."""
    outcome = plans.admit(context, changes, groups)
    effects = outcome.effects(context.config)
    classes = {change.knob: context.rules.policy.classify(change, effects) for change in effects}
    return Candidate(
        outcome.changes,
        outcome.config,
        outcome.refused,
        Costs(
            defences=[knob for knob, found in classes.items() if found == "defence"],
            unclassified=[knob for knob, found in classes.items() if found == "unclassified"],
            features=features.given_up(effects),
        ),
    )


def propose(advisor: Advisor, context: SearchContext) -> Candidate:
    """Ask the advisor for a round, and pass all its changes through the gate as one candidate."""
    advice = advisor.advise(context)
    checked = [plans.check(context, plan) for plan in advice.plans]
    planned = [change for each in checked for change in each.plan.changes]
    result = candidate(context, [*planned, *advice.changes])
    refused = [refusal for each in checked for refusal in each.refused]
    refused = [*advice.refused, *refused, *result.refused]
    return replace(result, refused=refused, plans=[each.plan for each in checked])


def trading(context: SearchContext, knob: str) -> SearchContext:
    """Return the context under a policy that gives up just this one defence."""
    policy = Policy(SecuritySettings(policy="trade", trade=[knob]), context.tree, context.config)
    return replace(context, rules=replace(context.rules, policy=policy))


def priced(context: SearchContext) -> Iterator[list[Change]]:
    """Yield the cheapest change that lowers each defence which is up and has no price yet."""
    defences = [entry for entry in context.ranked if entry.price == "defence"]
    moves = [(entry, context.move(entry)) for entry in defences]
    dearer = {entry.like for entry, move in moves if move and stage_of(move) in context.stages}
    for entry, move in moves:
        if move and entry.set not in dearer:
            alone = trading(context, move.knob)
            if alone.is_open(move) and (changes := candidate(alone, [move]).changes):
                yield changes
