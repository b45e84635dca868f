"""Decides what a campaign tries: rounds of advice, and the correction of what has failed."""

import itertools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

from autoosd.agent import correct, lessons
from autoosd.agent.advisor import Advisor, Failure, Situation
from autoosd.agent.catalog import runtime_knobs
from autoosd.agent.lessons import Lesson
from autoosd.agent.policy import is_traded
from autoosd.build.builder import Builder
from autoosd.doctor import choose_builder
from autoosd.errors import one_line
from autoosd.host import cmdline
from autoosd.host.journal import Event, report
from autoosd.kconfig import config as configs
from autoosd.kconfig.config import Config
from autoosd.kexec import image
from autoosd.knobs import KINDS, Change, of_kind
from autoosd.search import proposal
from autoosd.search.champion import champion, surviving
from autoosd.search.proposal import Candidate
from autoosd.settings import Settings
from autoosd.trial import machine
from autoosd.trial.board import Board, ThisMachine
from autoosd.trial.records import Campaign, Correction, ProbeResult, Trial
from autoosd.trial.store import Store

_PRICES_PER_ROUND = 3
_CORRECTIONS_PER_CANDIDATE = 3


@dataclass
class Planner:
    store: Store
    board: Board
    settings: Settings
    # Made on demand: most boots only measure, and need none of these.
    builder: Callable[[], Builder]
    advisor: Callable[[], Advisor]
    stock_config: Callable[[], Config]

    @classmethod
    def here(cls, store: Store, settings: Settings) -> "Planner":
        return cls(
            store,
            ThisMachine(settings),
            settings,
            builder=cache(lambda: choose_builder(settings)),
            advisor=cache(lambda: proposal.choose_advisor(settings.llm, store.directory)),
            stock_config=lambda: configs.read(image.stock_config(settings.stock)),
        )

    def champion(self, trials: Sequence[Trial]) -> Trial | None:
        """Under the present security policy, which may be stricter than a trial's was."""
        return champion(trial for trial in trials if self._is_allowed(trial))

    def foundation(self, trials: Sequence[Trial]) -> Trial | None:
        """The best of the booted trials, on whose config the next candidate is built."""
        return self.champion([trial for trial in trials if not trial.live])

    def _is_allowed(self, trial: Trial) -> bool:
        return all(is_traded(knob, self.settings.security) for knob in trial.defences)

    def situation(
        self, campaign: Campaign, trials: Sequence[Trial], best: Trial | None
    ) -> Situation:
        base = (best.config if best else None) or campaign.baseline
        stock = dict if campaign.kinds == ["sysctl"] else self.stock_config
        situation = proposal.situate(
            self.settings,
            self.store.config(base) if base else stock(),
            self.builder() if campaign.baseline else None,
            campaign.keep,
            lessons.load(self.store.directory).lessons,
            best.changes if best else [],
        )
        tried = [change for trial in trials for change in trial.changes]
        # What olddefconfig undid on one config may hold on another.
        refused = [r.change for r in campaign.refused if campaign.refused_on == base]
        parameters = {f"cmdline:{name}" for name in cmdline.parameters(campaign.cmdline)}
        return replace(
            situation,
            objective=campaign.objective,
            seed=situation.seed + campaign.rounds,
            first=not campaign.rounds,
            kinds=[kind for kind in situation.kinds if kind in campaign.kinds],
            decided=parameters | self.board.administered(),
            runtime=self.board.runtime_values(runtime_knobs()),
            passed_over={change.assignment for change in (*tried, *refused)},
            survey=campaign.survey or situation.survey,
        )

    def survey(self, campaign: Campaign) -> None:
        if self.settings.llm and not campaign.survey and campaign.purpose == "tune":
            campaign.survey = self.board.survey()

    def propose(self, campaign: Campaign, trials: list[Trial]) -> None:
        """Queue one round: a trial for each kind of knob, the cheapest first."""
        started, best = time.monotonic(), self.foundation(trials)
        self.survey(campaign)
        situation = self.situation(campaign, trials, best)
        if campaign.purpose == "tune":
            advisor = self.advisor()
            report(Event.PROPOSING, f"asking the {advisor.name} what to try", advisor=advisor.name)
            unusable = advisor.usage.unusable_replies
            whole, campaign.advisor = proposal.propose(advisor, situation), advisor.name
            if unusable := advisor.usage.unusable_replies - unusable:
                report(Event.NOTICE, f"{unusable} replies were unusable; see `autoosctl exchanges`")
            parts = [proposal.candidate(situation, of_kind(whole.changes, k)) for k in KINDS]
        else:
            whole = proposal.candidate(situation, campaign.given)
            parts = [whole]
        queued = [
            self._trial(campaign, campaign.advisor, part, best) for part in parts if part.changes
        ]
        if campaign.purpose == "tune" and self.settings.security.policy == "price":
            queued += self._price_trials(campaign, trials)
        del queued[max(self.settings.campaign.trials - machine.trials_counted(trials), 0) :]
        for trial in queued:
            trial.spend("propose", (time.monotonic() - started) / len(queued))
            if trial.config and campaign.baseline:
                self.builder().submit(self.store.config(campaign.baseline))
                self.builder().submit(self.store.config(trial.config))
        for refusal in whole.refused:
            report(Event.REFUSED, f"not trying {refusal.change.setting}: {refusal.why}")
        base = (best.config if best else None) or campaign.baseline
        earlier = campaign.refused if campaign.refused_on == base else []
        campaign.refused, campaign.refused_on = [*earlier, *whole.refused], base
        campaign.rounds += 1
        campaign.barren_rounds = 0 if queued else campaign.barren_rounds + 1
        self.store.save(campaign, *queued)

    def _price_trials(self, campaign: Campaign, trials: list[Trial]) -> list[Trial]:
        found = proposal.priced(self.situation(campaign, trials, best=None))
        queued = [
            self._trial(campaign, "security policy", candidate, best=None)
            for candidate in itertools.islice(found, _PRICES_PER_ROUND)
        ]
        for trial in queued:
            trial.purpose = "price"
        return queued

    def _trial(
        self, campaign: Campaign, advisor: str, candidate: Candidate, best: Trial | None
    ) -> Trial:
        trial = Trial(
            campaign=campaign.id,
            advisor=advisor,
            changes=candidate.changes,
            live=candidate.changes == of_kind(candidate.changes, "sysctl"),
            defences=candidate.defences,
            unclassified=candidate.unclassified,
        )
        if of_kind(candidate.changes, "kconfig"):
            trial.config = self.store.save_config(candidate.config)
            if best:  # the config has its changes, whoever is champion when the trial starts
                trial.answer_for(best)
        return trial

    def start(self, campaign: Campaign, trials: list[Trial]) -> None:
        """Put the trial's changes on top of the champion's."""
        trial = machine.current_trial(trials)
        assert trial
        # A live trial runs on stock, so only a later one can join its gain to a booted champion.
        sources = [self.champion([other for other in trials if other.live])]
        sources += [] if trial.live else [self.foundation(trials)]
        own = trial.changes
        for best in filter(None, sources if trial.purpose != "price" else ()):
            trial.config = trial.config or best.config
            config = self.store.config(trial.config) if trial.config else {}
            trial.changes = [*surviving(best.changes, trial.changes, config), *trial.changes]
            trial.answer_for(best)
        trial.inherited = len(trial.changes) - len(own)
        trial.baseline = campaign.baseline if trial.config else None
        trial.turn = 1 + max(other.turn for other in trials)
        trial.phase = "building"
        assignments = {change.assignment for change in trial.changes}
        if lesson := lessons.repeated(lessons.load(self.store.directory).lessons, assignments):
            trial.end("abandoned", f"it would repeat the failure in lesson {lesson.id}")
        elif trial.purpose != "price" and not self._is_allowed(trial):
            trial.end("abandoned", "the security policy no longer gives up what it lowers")
        self.store.save(trial)

    def learn(self, campaign: Campaign, trials: list[Trial]) -> None:
        """Draw the lesson of one trial, or take the correction of a failed one a step further."""
        if campaign.correction:
            self._correct(campaign, campaign.correction, trials)
            return
        trial = machine.unlearnt(campaign, trials)[0]
        if score := trial.against_stock:
            changes = [*trial.own, *trial.changes[: trial.inherited]]
            detail = f"{score.ratio:.3f} of stock for {campaign.objective}"
            self._note(campaign, trial, score.verdict, changes, detail)
        elif trial.outcome == "failed" and self._may_correct(trial, trials):
            suspects = self.advisor().suspects(self.failure(trial)) if len(trial.own) > 1 else []
            campaign.correction = Correction(trial=trial.id, suspects=suspects)
            guess = f"; the {self.advisor().name} suspects {', '.join(suspects)}" * bool(suspects)
            report(Event.CORRECTING, f"looking for the culprit in trial {trial.id}{guess}")
        campaign.learnt.append(trial.id)
        self.store.save(campaign)

    def _may_correct(self, trial: Trial, trials: list[Trial]) -> bool:
        parents = {other.id: other.corrects for other in trials}
        depth, parent = 0, trial.corrects
        while parent:
            depth, parent = depth + 1, parents[parent]
        return self.settings.campaign.correct and depth < _CORRECTIONS_PER_CANDIDATE

    def failure(self, trial: Trial) -> Failure:
        evidence = self.store.evidence(trial.id, len(trial.boots)).load()
        return Failure(trial.own, trial.cause, evidence.system_log if evidence else [])

    def _correct(self, campaign: Campaign, correction: Correction, trials: list[Trial]) -> None:
        failed = next(trial for trial in trials if trial.id == correction.trial)
        outcome = trials[-1].outcome if correction.probing else "passed"
        if correction.probing and outcome != "abandoned":
            result = ProbeResult(knobs=correction.probing, failed=outcome == "failed")
            correction.results.append(result)
        correction.probing = []
        knobs = [change.knob for change in failed.own]
        results = {frozenset(result.knobs): result.failed for result in correction.results}
        step = correct.next_step(knobs, correction.suspects, results)
        if outcome == "abandoned":
            step = correct.give_up(knobs, results)
        probing = isinstance(step, correct.Probe)
        wanted = step.knobs if isinstance(step, correct.Probe) else step.innocent
        if isinstance(step, correct.Finding):
            self._conclude(campaign, failed, step)
        trial = self._part_of(campaign, trials, failed, wanted)
        if trial and probing:
            trial.purpose, trial.schedule = "probe", machine.probe_schedule(failed)
            correction.probing = wanted
        elif probing:  # without the others, these change nothing
            correction.results.append(ProbeResult(knobs=wanted, failed=False))
        self.store.save(campaign, *filter(None, [trial]))

    def _part_of(
        self, campaign: Campaign, trials: list[Trial], failed: Trial, knobs: list[str]
    ) -> Trial | None:
        changes = [change for change in failed.own if change.knob in knobs]
        if not changes:
            return None
        best = self.foundation(trials)
        candidate = proposal.candidate(self.situation(campaign, trials, best), changes)
        trial = self._trial(campaign, failed.advisor, candidate, best)
        trial.corrects, trial.live = failed.id, failed.live
        return trial if trial.changes else None

    def _conclude(self, campaign: Campaign, failed: Trial, finding: correct.Finding) -> None:
        campaign.correction = None
        culprits = [change for change in failed.own if change.knob in finding.culprits]
        text = f"no culprit was found in trial {failed.id}"
        if culprits:
            self._note(campaign, failed, "fails", culprits, failed.cause)
            text = f"trial {failed.id} failed through {' with '.join(c.setting for c in culprits)}"
        going_on = f"{len(finding.innocent)} of its {len(failed.own)} changes go on"
        report(Event.CORRECTING, f"{text}; {going_on}", trial=failed.id)

    def _note(
        self,
        campaign: Campaign,
        trial: Trial,
        finding: lessons.Finding,
        changes: list[Change],
        detail: str,
    ) -> None:
        lesson = Lesson(
            finding=finding,
            changes=[change.assignment for change in changes],
            detail=one_line(detail),
            kernel=campaign.stock.release,
            trial=trial.id,
        )
        with lessons.changing(self.store.directory) as book:
            book.add(lesson)
