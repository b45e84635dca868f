"""Carries out the search's steps that need an advisor or the gate. It stores nothing itself."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from autoosd.agent import plans
from autoosd.agent.advisor import Advisor, Failure, SearchContext
from autoosd.build.kconfig.config import Config
from autoosd.build.kconfig.tree import Resolver
from autoosd.change import BUILD, STAGES, Change, Refusal, Stage
from autoosd.errors import one_line
from autoosd.experiment import Costs, Experiment, Observation, Plan, Purpose, Result, SearchState
from autoosd.host.journal import Event
from autoosd.knobs.constraints import Constraints
from autoosd.knobs.gate import ALREADY, lost_symbol, why_inert
from autoosd.knobs.kinds import at_stage
from autoosd.knobs.lessons import Finding, Lesson
from autoosd.knobs.policy import untraded
from autoosd.machine.forecast import Forecaster
from autoosd.machine.survey import Survey
from autoosd.search import proposal
from autoosd.search.history import AskSuspects, BuildAhead, History, Learn, Propose, Start
from autoosd.search.proposal import Candidate
from autoosd.settings import Settings

_PRICES_PER_ROUND = 3


@dataclass(frozen=True)
class Configs:
    """Where a campaign's configs are resolved and kept."""

    resolver: Callable[[], Resolver]  # whoever has the source and the toolchain
    save: Callable[[Config], str]  # keeps one that may be built, and returns its key
    load: Callable[[str], Config]


@dataclass(frozen=True)
class Target:
    """What is known of the machine, or of the class of boards, that is being tuned."""

    objective: str
    stages: Sequence[Stage]
    stock_config: Config  # empty where only runtime values are tuned
    baseline: str | None  # a saved config; None where no kernel can be built
    release: str = ""  # for lessons
    keep: Mapping[str, str] = field(default_factory=dict)
    lost_defences: Sequence[str] = ()  # that no built kernel has
    constraints: Constraints = field(default_factory=Constraints)
    forecaster: Forecaster = field(default_factory=Forecaster)
    runtime: Mapping[str, str] = field(default_factory=dict)
    domains: Mapping[str, str] = field(default_factory=dict)  # as the machine narrows them
    survey: Survey = field(default_factory=Survey)
    lessons: Sequence[Lesson] = ()
    suite: str | None = None  # where the boards' settings choose it, and not the searcher's
    failure_logs: Callable[[int], Sequence[str]] | None = None  # by trial


@dataclass(frozen=True)
class Update:
    """What a step has come to. The caller stores all of it, or none."""

    state: SearchState
    results: Sequence[Result] = ()  # new ones have the id 0
    lessons: Sequence[Lesson] = ()


@dataclass(frozen=True)
class Searcher:
    """Takes one step of a search."""

    settings: Settings
    target: Target
    configs: Configs
    history: History
    say: Callable[[Event, str], None]

    def propose(self, step: Propose, advisor: Advisor) -> Update:
        """Ask for a round of advice, and queue its plans, and then its other changes by stage."""
        context = replace(self.advice_context(), builds_left=step.builds)
        if not step.builds:
            context = replace(context, stages=[stage for stage in context.stages if stage != BUILD])
        self.say(Event.PROPOSING, f"asking the {advisor.name} what to try")
        unusable = advisor.usage.unusable_replies
        advice = advisor.advise(context)
        if unusable := advisor.usage.unusable_replies - unusable:
            self.say(Event.NOTICE, f"{unusable} replies were unusable; see `autoosctl exchanges`")
        wanted, refused = [], list(advice.refused)
        may_sweep = self.settings.campaign.sweep_runs > 0
        for plan in advice.plans:
            checked = plans.check(context, plan if may_sweep else plan.but(sweeps=[]))
            refused += checked.refused
            if checked.plan.groups or checked.plan.sweeps:
                wanted.append(_experiment(checked.plan, advisor.name, context.rules.inherited))
        # Each stage alone, since a boot parameter is tried before the build that removes it.
        for part in filter(None, (at_stage(advice.changes, stage) for stage in STAGES)):
            advised = proposal.candidate(context, part)
            refused += advised.refused
            if advised.changes:
                wanted.append(Experiment(advisor=advisor.name, own=advised.changes))
        if self.settings.security.policy == "price":
            context = replace(self._advice_context(self.target.baseline, []), stages=context.stages)
            for priced in itertools.islice(proposal.priced(context), _PRICES_PER_ROUND):
                wanted.append(Experiment(purpose="price", advisor="security policy", own=priced))
        unaffordable = [each for each in wanted if _needs_build(each)][step.builds :]
        wanted = [each for each in wanted if each not in unaffordable]
        update = self._queue(wanted, refused, self._base(), advisor.name)
        return replace(update, state=update.state.but(notes=advice.notes or update.state.notes))

    def take_given(self, changes: Sequence[Change], purpose: Purpose, whole: bool) -> Update:
        """Queue one experiment with the user's or the hub's changes, in place of advice."""
        advisor = self.history.state.advisor
        experiment = Experiment(purpose=purpose, advisor=advisor, own=list(changes), whole=whole)
        found = self._candidate(experiment, self._gate_context(self.target.baseline), [])
        # A part of a fleet's candidate would be another candidate.
        is_partial = purpose == "sample" and any(r.why != ALREADY for r in found.refused)
        allowed = experiment.but(own=found.changes, costs=found.costs)
        wanted = [allowed] if found.changes and not is_partial else []
        return self._queue(wanted, found.refused, self.target.baseline, advisor)

    def start(self, step: Start) -> Update:
        """Put an experiment on top of its parents, and pass it through the gate."""
        experiment = step.experiment
        if experiment.purpose == "trim":
            self.say(Event.PROPOSING, f"trying the champion without {' '.join(experiment.without)}")
        result, refused = self._gated(step)
        for refusal in refused:
            self.say(Event.REFUSED, f"going without {refusal.change.setting}: {refusal.why}")
        return Update(self.history.state, [result])

    def build_ahead(self, step: BuildAhead) -> Update:
        """Save the configs of some fusions, so that idle builders can start on them."""
        for start in step.starts:
            self._gated(start)
        state, groups = self.history.state, [start.experiment.parts for start in step.starts]
        return Update(state.but(built_ahead=[*state.built_ahead, *groups]))

    def ask_suspects(self, step: AskSuspects, advisor: Advisor, log: Sequence[str]) -> Update:
        """Note the advisor's guesses at the culprit, with which the bisection begins."""
        failed, state = step.failed, self.history.state
        text, suspects = f"looking for the culprit in trial {failed.id}", []
        if len(failed.own) > 1:
            suspects = advisor.suspects(Failure(failed.own, failed.observation.cause, log))
        if suspects:
            text += f"; the {advisor.name} suspects {', '.join(suspects)}"
        self.say(Event.CORRECTING, text)
        return Update(state.but(suspects=state.suspects | {failed.id: suspects}))

    def learn(self, step: Learn) -> Update:
        """Draw the lesson of a result, and queue the innocent changes of one that has failed."""
        result, state, lessons = step.result, self.history.state, []
        if score := result.observation.against_stock:
            inherited = [change for change in result.changes if change not in result.own]
            detail = f"{score.ratio:.3f} of stock for {self.target.objective}"
            lessons.append(self.lesson(result, score.verdict, [*result.own, *inherited], detail))
        if step.culprits is not None:
            text = f"the failure of trial {result.id} could not be repeated"
            if step.culprits:
                lessons.append(
                    self.lesson(result, "fails", step.culprits, result.observation.cause)
                )
                names = " with ".join(change.setting for change in step.culprits)
                text = f"trial {result.id} failed through {names}"
            going_on = len(step.rest.own) if step.rest else 0
            self.say(Event.CORRECTING, f"{text}; {going_on} of its {len(result.own)} changes go on")
        rest = [Result(experiment=step.rest)] if step.rest else []
        return Update(state.but(learnt=[*state.learnt, result.id]), rest, lessons)

    def lesson(
        self, result: Result, finding: Finding, changes: Sequence[Change], detail: str
    ) -> Lesson:
        """Return a lesson about these changes, as this result has shown it."""
        return Lesson(
            finding=finding,
            changes=[change.assignment for change in changes],
            detail=one_line(detail),
            kernel=self.target.release,
            trial=result.id,
        )

    def advice_context(self) -> SearchContext:
        """Return what an advisor would be shown for the next round."""
        return self._advice_context(self._base(), _inherited(self.history.parents(live=False)))

    def _base(self) -> str | None:
        """Return the saved config that new changes go on."""
        best = self.history.champion(live=False)
        return (best.experiment.config if best else None) or self.target.baseline

    def _gate_context(
        self, base: str | None, inherited: Sequence[Change] = (), resolves: bool = True
    ) -> SearchContext:
        target = self.target
        context = proposal.new_context(
            self.settings,
            self.configs.load(base) if base else target.stock_config,
            self.configs.resolver() if resolves and target.baseline else None,
            target.keep,
            target.lessons,
            inherited,
            target.forecaster,
            target.constraints,
            target.domains,
        )
        return replace(context, stages=[s for s in context.stages if s in target.stages])

    def _advice_context(self, base: str | None, inherited: Sequence[Change]) -> SearchContext:
        context, state = self._gate_context(base, inherited), self.history.state
        results = [r for r in self.history.results if r.experiment.purpose != "point"]
        passed_over = {change.assignment for r in results for change in r.experiment.own}
        if state.refused_on == base:  # what olddefconfig undid on one config may hold on another
            passed_over |= {refusal.change.assignment for refusal in state.refused}
        return replace(
            context,
            objective=self.target.objective,
            seed=context.seed + state.rounds,
            first=not state.rounds,
            runtime={
                knob: value
                for knob, value in self.target.runtime.items()
                if not lost_symbol(knob, self.target.stock_config, context.config)
            },
            passed_over=passed_over,
            refused=state.refused,
            survey=self._survey(),
            results=results,
            champion=self.history.champion(),
            notes=state.notes,
            trials_left=self._room(),
            hours_left=max(self.settings.campaign.hours - self.history.hours, 0),
            judge=replace(context.judge, suite=self.target.suite or context.judge.suite),
            stock_profile=self.target.survey.profile,
            failure_logs=self.target.failure_logs,
        )

    def _survey(self) -> Survey:
        """Return the survey, with the champion's profile in place of stock's once there is one."""
        best = self.history.champion()
        return self.target.survey.with_profile(best.observation.profile if best else None)

    def _room(self) -> int:
        """Return how many more experiments the budget lets it queue."""
        return max(self.settings.campaign.trials - sum(r.counts for r in self.history.results), 0)

    def _queue(
        self, wanted: list[Experiment], refused: Sequence[Refusal], base: str | None, advisor: str
    ) -> Update:
        history, queued = self.history, []
        for experiment in wanted[: self._room()]:
            if _needs_build(experiment):
                # Its config as it would be now, so that a builder works during earlier trials.
                parents = history.parents(live=False) if experiment.purpose == "gain" else ()
                ahead = self._gated(Start(experiment, parents))[0].experiment
                experiment = experiment.but(config=ahead.config, costs=ahead.costs)
            queued.append(Result(experiment=experiment))
        for refusal in refused:
            self.say(Event.REFUSED, f"not trying {refusal.change.setting}: {refusal.why}")
        state = history.state
        earlier = state.refused if state.refused_on == base else []
        state = state.but(
            advisor=advisor,
            rounds=state.rounds + 1,
            empty_rounds=0 if queued else state.empty_rounds + 1,
            refused=[*earlier, *refused],
            refused_on=base,
        )
        return Update(state, queued)

    def _gated(self, step: Start) -> tuple[Result, list[Refusal]]:
        """Return the experiment as it can be run, or as having ended if nothing of it is left."""
        experiment, parents = step.experiment, step.parents
        taken = [c for c in _inherited(parents) if c.knob not in _knobs(experiment.own)]
        inherited = [change for change in taken if change.assignment not in experiment.withdrawn]
        withdrawn = {*experiment.withdrawn, *(a for p in parents for a in p.experiment.withdrawn)}
        withdrawn.difference_update(change.assignment for change in experiment.own)
        experiment = experiment.but(withdrawn=sorted(withdrawn))
        if inherited != taken:
            # The champion's kernel and costs no longer fit, so it is made anew, as a trim is.
            experiment = experiment.but(own=[*inherited, *experiment.own])
            inherited, parents = [], ()
        own_knobs = _knobs(experiment.own)
        if at_stage(experiment.own, BUILD) and self.target.baseline:
            experiment, found = self._with_new_kernel(experiment, inherited)
        else:
            experiment, found = self._on_parents_kernel(experiment, inherited, parents)
        refused = [refusal for refusal in found.refused if refusal.change.knob in own_knobs]
        dropped = [
            change for change in inherited if change.knob not in _knobs(experiment.inherited)
        ]
        inert = [change.assignment for change in dropped if not change.is_built_in]
        result = Result(experiment=experiment, observation=Observation(inert=inert))
        lowered = untraded(experiment.costs.defences, self.settings.security)
        if not experiment.own or (lowered and not self._is_priced(experiment)):
            why = refused[0].why if refused else "it changes nothing"
            if experiment.sweeps and not refused:
                why = "its sweep has found no better value"
            if experiment.own:
                why = f"it lowers {', '.join(lowered)}"
            result = Result(experiment=step.experiment.but(config=None))
            # A plan is charged all the same, or an advisor could repeat it for ever.
            result.observe(refunded=not (experiment.groups or experiment.sweeps))
            # A probe that changes nothing is the kernel that is known to work.
            result.end("passed" if experiment.purpose == "probe" else "abandoned", why)
        return result, refused

    def _with_new_kernel(
        self, experiment: Experiment, inherited: list[Change]
    ) -> tuple[Experiment, Candidate]:
        """Make all its changes on the baseline, as any board that is given them would."""
        baseline = self.target.baseline
        found = self._candidate(experiment, self._gate_context(baseline), inherited)
        own_knobs = _knobs(experiment.own)
        own = [change for change in found.changes if change.knob in own_knobs]
        is_built = own and at_stage(found.changes, BUILD)
        lost = Costs(defences=list(self.target.lost_defences) if is_built else [])
        gated = experiment.but(
            own=own,
            inherited=[change for change in found.changes if change.knob not in own_knobs],
            costs=found.costs | lost,
            config=self.configs.save(found.config) if is_built else None,
            baseline=baseline if is_built else None,
        )
        return gated, found

    def _on_parents_kernel(
        self, experiment: Experiment, inherited: list[Change], parents: Sequence[Result]
    ) -> tuple[Experiment, Candidate]:
        """Add boot parameters and runtime values to the champion's kernel, or to stock."""
        built = next((p.experiment for p in parents if p.experiment.config), None)
        config, baseline = (built.config, built.baseline) if built else (None, None)
        context = self._gate_context(config, inherited, resolves=False)
        found = self._candidate(experiment, context, [])
        own, costs = found.changes, found.costs
        for parent in parents:
            costs |= parent.experiment.costs
        if baseline:
            old = self.configs.load(baseline)
            whys = {c.knob: why_inert(c, old, context.config) for c in (*inherited, *own)}
            found.refused.extend(Refusal(change=c, why=why) for c in own if (why := whys[c.knob]))
            own = [change for change in own if not whys[change.knob]]
            inherited = [change for change in inherited if not whys[change.knob]]
        facts = {"own": own, "inherited": inherited, "config": config, "baseline": baseline}
        return experiment.but(costs=costs, **facts), found

    def _candidate(
        self, experiment: Experiment, context: SearchContext, inherited: list[Change]
    ) -> Candidate:
        if experiment.own and self._is_priced(experiment):
            context = proposal.trading(context, experiment.own[0].knob)
        return proposal.candidate(context, [*inherited, *experiment.own], experiment.groups)

    def _is_priced(self, experiment: Experiment) -> bool:
        """Whether its first change may lower a defence, since it is only ever measured.

        A board measures a price for its hub only if its own policy asks for prices too.
        """
        is_hubs_trial = experiment.purpose == "sample" and not experiment.whole
        prices = self.settings.security.policy == "price"
        return experiment.purpose == "price" or (is_hubs_trial and prices)


def _experiment(plan: Plan, advisor: str, inherited: Sequence[Change]) -> Experiment:
    withdraws = {knob for group in plan.groups for knob in group.withdraws}
    return Experiment(
        advisor=advisor,
        own=plan.changes,
        hypothesis=plan.hypothesis,
        expected=plan.expected,
        groups=[[*(change.knob for change in g.changes), *g.withdraws] for g in plan.groups],
        withdrawn=[change.assignment for change in inherited if change.knob in withdraws],
        sweeps=plan.sweeps,
    )


def _needs_build(experiment: Experiment) -> bool:
    return bool(at_stage([*experiment.own, *map(Change.parse, experiment.withdrawn)], BUILD))


def _inherited(parents: Sequence[Result]) -> list[Change]:
    """Return the parents' changes, less those that one has withdrawn. The first parent's win."""
    withdrawn = {assignment for parent in parents for assignment in parent.experiment.withdrawn}
    inherited: list[Change] = []
    for parent in parents:
        kept = (change for change in parent.changes if change.assignment not in withdrawn)
        inherited = [*(c for c in kept if c.knob not in _knobs(inherited)), *inherited]
    return inherited


def _knobs(changes: Sequence[Change]) -> set[str]:
    return {change.knob for change in changes}
