"""The message that opens a conversation. What changes least comes first, for servers' caches."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from autoosd.agent import outcomes, plans
from autoosd.agent.advisor import Judge, SearchContext
from autoosd.agent.catalog_advisor import fitted, suited, unlocked
from autoosd.agent.llm.question import LlmClient, tokens
from autoosd.agent.submission import words
from autoosd.agent.text import Published, filtered, fit
from autoosd.change import BOOT, BUILD, RUNTIME
from autoosd.knobs.gate import UNDONE
from autoosd.knobs.kinds import at_stage, kind_of
from autoosd.settings import LlmSettings

_EXPLAINED_ENTRIES = 50
_LOOPBACK = re.compile(r"\b127\.0\.0\.1\b|\blocalhost\b|\[::1\]")
_BASICS = re.compile(
    r"CONFIG_(HZ|NR_CPUS|NUMA|PREEMPT(_NONE|_VOLUNTARY|_LAZY|_RT|_DYNAMIC)?|NO_HZ_(IDLE|FULL)"
    r"|VIRT_CPU_ACCOUNTING_GEN|TRANSPARENT_HUGEPAGE_(ALWAYS|MADVISE)|CC_OPTIMIZE_FOR_\w+"
    r"|CC_IS_\w+|GCC_VERSION|CPU_FREQ_DEFAULT_GOV_\w+|UNWINDER_\w+|PARAVIRT|SL[AOU]B"
    r"|LSM|DEFAULT_TCP_CONG)"
)


def write(context: SearchContext, client: LlmClient, settings: LlmSettings, room: int) -> str:
    """Return the brief, in at most about `room` tokens."""
    # Each with the most that it may take of the room. The catalog also gets what the others leave.
    sections: dict[str, tuple[Iterable[str], float]] = {
        "Goal": ([context.objective], 0.04),
        "Judge": (_judge(context), 0.06),
        "Workload": (_workload(context.judge, client, settings.send_workload), 0.08),
        "Machine": (_machine(context), 0.07),
        "Knobs": (_knobs(context), 0.18),
        "Catalog": ((), 0),
        "Profile": (_profile(context), 0.08),
        "Lessons": (_lessons(context), 0.06),
        "Trials, the latest first": (_trials(context), 0.22),
        "Champion": (_champion(context), 0.08),
        "Your notes from the last round": (filter(None, [context.notes]), 0.08),
        "Budget": (_budget(context), 0.04),
    }
    texts = {
        title: fit(filtered(client, lines), int(room * share))
        for title, (lines, share) in sections.items()
    }
    if settings.catalog:
        left = room - sum(map(tokens, texts.values()))
        texts["Catalog"] = fit(filtered(client, _catalog(context)), min(left, room // 2))
    return "\n\n".join(f"# {title}\n{text}" for title, text in texts.items() if text)


def _judge(context: SearchContext) -> Iterator[str]:
    judge = context.judge
    yield Published(words()["suites"].get(judge.suite, ""))
    bench = judge.bench
    yield Published(
        f"A gain is proved if it is over {bench.margin_percent:g}% and clear of the noise, "
        f"in {bench.boots} boots of each kernel."
    )
    if bench.guards:
        limits = (f"{name} by {percent:g}%" for name, percent in bench.guards.items())
        yield f"These may get worse at most: {', '.join(limits)}"
    scores = (result.observation.against_stock for result in context.results)
    if widths := sorted(s.high / s.low - 1 for s in scores if s and s.low and s.high):
        yield Published(f"Intervals have been about {widths[len(widths) // 2]:.1%} wide.")


def _workload(judge: Judge, client: LlmClient, with_commands: bool) -> Iterator[str]:
    if not (judge.suite == "workload" and (load := judge.workload)):
        return
    main = "a figure that it prints" if load.pattern or load.json_key else "its run time"
    better = "lower" if load.lower_is_better else "higher"
    yield Published(f"The main metric is {main}, and {better} is better.")
    if load.metrics:
        yield f"Other metrics: {', '.join(load.metrics)}"
    if _LOOPBACK.search(load.command):
        yield Published("Its command names the loopback address.")
    if with_commands:
        # Filtered as one text, since a PEM block has several lines.
        yield from client.clean(f"Command:\n{load.command}\nSetup:\n{load.setup}").splitlines()
    elif program := re.match(r"\s*([\w./-]+)(\s|$)", load.command):
        yield f"It runs {program[1].rpartition('/')[2]}."


def _machine(context: SearchContext) -> Iterator[str]:
    yield from context.survey.hardware
    config = context.config
    if basics := [f"{name[7:]}={config[name]}" for name in config if _BASICS.fullmatch(name)]:
        yield Published(f"Config: {' '.join(each for each in basics if not each.endswith('=n'))}")


def _knobs(context: SearchContext) -> Iterator[str]:
    security = context.rules.policy.settings
    traded = f", but for {' '.join(security.trade)}" if security.policy == "trade" else ""
    yield Published(f"No defence may be lowered{traded}.")
    for stage, name in (
        (BUILD, "Kconfig symbols"),
        (BOOT, "Boot parameters"),
        (RUNTIME, "Runtime values"),
    ):
        yield Published(f"{name} {'may' if stage in context.stages else 'may not'} be changed.")
    folders = defaultdict(list)
    for name in context.knobs if RUNTIME in context.stages else ():
        if kind_of(name).stage == RUNTIME:
            folder = re.sub(r"[^./:]*$", "", name)
            folders[folder].append(name.removeprefix(folder))
    if folders and context.runtime is None:
        yield Published("This kernel may have these runtime knobs. Their values are not known:")
    elif folders:
        yield Published("The runtime knobs, of which `options` gives the values and domains:")
    for folder, names in folders.items():
        yield f"{folder}{{{','.join(names)}}}" if names[1:] else folder + names[0]


def _catalog(context: SearchContext) -> Iterator[str]:
    """Yield what the catalog's own advisor would choose from, and then its other entries."""
    plan = [*fitted(context), *suited(context)]
    others = [move for move in map(context.open_move, context.ranked) if move and move not in plan]
    # Of a symbol and a boot parameter that do the same, the cheaper is enough.
    plan, others = ([m for m in moves if context.cheapest(m) is m] for moves in (plan, others))
    built = context.one_of_each(at_stage(plan, BUILD))
    more = unlocked(context, built)
    plan, built = [*plan, *more], [*built, *more]
    # Only olddefconfig shows that a symbol would take along something that must stay.
    barred = {r.change.knob for r in plans.admit(context, built).refused if r.why != UNDONE}
    plan = [move for move in plan if move.knob not in barred]
    if plan or others:
        yield Published(
            "A default plan to edit and to add to: guesses that are still open here, the best "
            "first. None has been measured here."
        )
    for move in plan[:_EXPLAINED_ENTRIES]:
        yield Published(f"{move.assignment}: {move.reason}")
    for title, rest in (("Also", plan[_EXPLAINED_ENTRIES:]), ("For other workloads", others)):
        for start in range(0, len(rest), 12):
            names = (move.assignment for move in rest[start : start + 12])
            yield Published(f"{title}: {'; '.join(names)}")


def _profile(context: SearchContext) -> list[str]:
    survey = context.survey
    lines = survey.profile.summary() if survey.profile else survey.hot_spots
    return lines or [Published("None has been taken, so `profile` has none to give.")]


def _lessons(context: SearchContext) -> Iterator[str]:
    tried = [{change.assignment for change in result.changes} for result in context.results]
    newest = context.rules.lessons[::-1]
    for lesson in newest:
        if lesson.finding == "fails":
            yield f"Fails: {' with '.join(lesson.changes)} ({lesson.detail})"
    for refusal in context.refused[::-1][:8]:
        yield f"Refused: {refusal.change.assignment} ({refusal.why})"
    for lesson in newest:
        if lesson.finding not in ("fails", "surprise") and set(lesson.changes) not in tried:
            yield f"Measured earlier, {lesson.detail}: {' '.join(lesson.changes)}"


def _trials(context: SearchContext) -> Iterator[str]:
    trials = [result for result in context.results[::-1] if result.experiment.purpose != "probe"]
    # Only the latest have room for more than a line.
    for result in trials[:4]:
        yield from outcomes.summary(result, context.results)
    for result in trials[4:]:
        yield outcomes.verdict(result, context.results)


def _champion(context: SearchContext) -> Iterator[str]:
    if champion := context.champion:
        names = " ".join(change.assignment for change in context.rules.inherited)
        yield f"Trial {champion.id}. New experiments inherit, unless you withdraw them: {names}"


def _budget(context: SearchContext) -> Iterator[str]:
    builds = context.builds_left if BUILD in context.stages else 0
    hours = "" if context.hours_left is None else f"{context.hours_left:.1f} hours, and "
    yield Published(
        f"Left in the whole campaign: {hours}{context.trials_left} trials, of which {builds} may "
        "have Kconfig changes. What you do not spend now is left for later rounds."
    )
    runs = context.sweep_runs
    yield Published(f"An experiment's sweeps share {runs} runs." if runs else "Nothing is swept.")
