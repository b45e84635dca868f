"""Carries a tuning's changes over to another kernel. A board and a hub both use this."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from autoosd.agent.advisor import SearchContext
from autoosd.change import BOOT, BUILD, RUNTIME, STAGES, Change, Refusal, Stage
from autoosd.knobs import tunables
from autoosd.knobs.gate import ALREADY, UNDONE
from autoosd.knobs.kinds import at_stage, stage_of
from autoosd.search import proposal
from autoosd.search.proposal import Candidate

GONE = "this kernel does not have it"
# Beside those that are measured: into the new kernel, the drill, and into and out of each stage.
_OTHER_BOOTS = 14


def carry(changes: Sequence[Change], context: SearchContext) -> Candidate:
    """Pass changes that were proved on one kernel through the gate of another.

    `context` is that of a first round on the other kernel. Knobs that it no longer has are among
    the refusals, as GONE. Only a boot can tell that of a boot parameter.
    """
    gone = missing_values(changes, context.runtime) if context.runtime else []
    found = proposal.candidate(context, [change for change in changes if change not in gone])
    refused = [Refusal(change=change, why=GONE) for change in gone]
    for refusal in found.refused:
        # The gate takes a symbol that a config does not mention for one that is off.
        is_absent = refusal.change.is_symbol and refusal.change.knob not in found.config
        is_gone = is_absent and refusal.why in (ALREADY, UNDONE)
        refused.append(refusal.but(why=GONE) if is_gone else refusal)
    return replace(found, refused=refused)


def missing_values(changes: Iterable[Change], present: Mapping[str, str]) -> list[Change]:
    """Return the table's runtime values whose knobs are not among those that a machine has."""
    listed = (change for change in at_stage(changes, RUNTIME) if change.knob in tunables.table())
    return [change for change in listed if change.knob not in present]


def up_to(changes: Iterable[Change], stage: Stage) -> list[Change]:
    """Return the changes of this stage and of the cheaper ones."""
    return [change for change in changes if STAGES.index(stage_of(change)) <= STAGES.index(stage)]


def stages(changes: Iterable[Change], boots_to_find: int, boots_of_each: int) -> list[Stage]:
    """Return the order in which a tuning's stages are confirmed, which is the cheapest first.

    A carry should take at most a third of the boots that it took to find the tuning. Where two
    booted stages would take more, the boot parameters are tried alone only if the kernel fails.
    """
    has_room = 3 * (4 * boots_of_each + _OTHER_BOOTS) <= boots_to_find
    order = STAGES if has_room else (RUNTIME, BUILD, BOOT)
    present = set(map(stage_of, changes))
    return [stage for stage in order if stage in present]
