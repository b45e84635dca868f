"""What follows from an experiment that has ended: its lesson, or the search for its culprit."""

from collections.abc import Collection

from autoosd.change import Change
from autoosd.experiment import Experiment, Purpose, Result
from autoosd.search import bisection
from autoosd.search.history import AskSuspects, History, Learn, Start, Step

_CORRECTIONS_PER_CANDIDATE = 3


def next_step(history: History, may_probe: bool) -> Step | None:
    """Return the next step for the first result whose lessons have not been drawn."""
    learnt = set(history.state.learnt)
    for result in history.results:
        teaches = result.experiment.purpose not in ("probe", "point")
        if not (result.outcome and teaches) or result.id in learnt:
            continue
        if not _is_correctable(result, history):
            return Learn(result)
        if culprits := result.observation.culprits:
            innocent = [c.knob for c in result.own if c.assignment not in culprits]
            # The search tries a failed fusion's parts alone.
            return Learn(result, rest=None if result.experiment.parts else _rest(result, innocent))
        if not may_probe:
            return Learn(result)
        if step := _bisect(result, history):
            return step
    return None


def _is_correctable(result: Result, history: History) -> bool:
    depth, experiment = 0, result.experiment
    while experiment.corrects:
        depth, experiment = depth + 1, history.by_id[experiment.corrects].experiment
    is_derived = result.experiment.purpose in ("trim", "complete")
    return result.outcome == "failed" and not is_derived and depth < _CORRECTIONS_PER_CANDIDATE


def _bisect(failed: Result, history: History) -> Step | None:
    """Replay the bisection from its probes. Returns None while one of them is under way."""
    probes = [
        result
        for result in history.results
        if result.experiment.purpose == "probe" and result.experiment.corrects == failed.id
    ]
    if not all(probe.outcome for probe in probes):
        return None
    if (suspects := history.state.suspects.get(failed.id)) is None:
        return AskSuspects(failed)
    own = [change.knob for change in failed.own]
    inherited = [change.knob for change in failed.changes if change.knob not in own]
    results: dict[frozenset[str], bool] = {}  # whether each probed set of knobs has failed
    for probe in probes:
        if probe.outcome != "abandoned":
            probed = frozenset([*own, *inherited]).difference(probe.experiment.without)
            results[probed] = probe.outcome == "failed"
    if any(probe.outcome == "abandoned" for probe in probes):
        found: bisection.Probe | bisection.Finding = bisection.give_up(own, results, inherited)
    else:
        found = bisection.next_step(own, suspects, results, inherited)
    if isinstance(found, bisection.Probe):
        kept = [*found.knobs, *(knob for knob in inherited if knob not in found.without)]
        return _probe(failed, kept, history)
    culprits = [change for change in failed.changes if change.knob in found.culprits]
    return Learn(failed, culprits, _rest(failed, found.innocent))


def _part_of(failed: Result, knobs: Collection[str], purpose: Purpose) -> Experiment:
    return Experiment(
        purpose=purpose,
        advisor=failed.experiment.advisor,
        own=[change for change in failed.changes if change.knob in knobs],
        corrects=failed.id,
        withdrawn=failed.experiment.withdrawn,
    )


def _probe(failed: Result, knobs: Collection[str], history: History) -> Start:
    without = [change.knob for change in failed.changes if change.knob not in knobs]
    own = [change.knob for change in failed.own]
    # With all of the champion's changes, it can have the champion's kernel.
    on_champion = len(own) < len(failed.changes) and set(without) <= set(own)
    kept = [knob for knob in own if knob in knobs] if on_champion else knobs
    probe = _part_of(failed, kept, "probe").but(wave=history.wave, without=without)
    return Start(probe, history.parents(failed.live) if on_champion else ())


def _rest(failed: Result, innocent: Collection[str]) -> Experiment | None:
    """Return an experiment with the groups that were not to blame, if `failed` sought a gain."""
    experiment = failed.experiment
    guilty = {change.knob for change in failed.own}.difference(innocent)
    fallen = {knob for group in experiment.groups if guilty.intersection(group) for knob in group}
    if experiment.purpose != "gain" or not (knobs := set(innocent) - fallen):
        return None
    return _part_of(failed, knobs, "gain").but(
        hypothesis=experiment.hypothesis,
        groups=experiment.groups,
        withdrawn=[each for each in experiment.withdrawn if Change.parse(each).knob not in fallen],
    )
