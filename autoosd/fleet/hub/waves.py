"""Moves a rollout on: to one board, then to growing waves, and back if it fails or is slower."""

from collections import defaultdict
from typing import Any

import sqlalchemy as sa
from sqlalchemy.engine import Connection

from autoosd.fleet.hub import classes, controls, leases, operations, rollouts, wave_verdict
from autoosd.fleet.hub.database import Hub
from autoosd.fleet.hub.hearing import Hearing
from autoosd.fleet.hub.rollouts import Rollout, Wave
from autoosd.fleet.hub.tables import devices, tasks

_GROWTH = 3
_MOST_OPEN = 200  # tasks at a time, since each board's report looks through them


def advance(hub: Hub, db: Connection, row: Any, hearing: Hearing) -> None:
    """Take the next step of a rollout that is active or rolling back."""
    if row.status == "active":
        _Step(hub, db, row, hearing).take()
    else:
        _follow_rollback(db, row, hearing)


def _boards(count: int) -> str:
    return "1 board" if count == 1 else f"{count} boards"


def _follow_rollback(db: Connection, row: Any, hearing: Hearing) -> None:
    """End a rollback once no board is awaited. One that is silent gets its order on its return."""
    record = Rollout.load_json(row.record)
    # In this order, so that a board whose result comes in meanwhile is in one of the two.
    held = leases.of_operation(db, row.id, tasks.c.state.in_(leases.HELD))
    having = classes.members(db, row.board_class, devices.c.rollout == row.id)
    awaited = having & classes.awaited(db, row.board_class, hearing)
    record.boards = len(having)
    if awaited := awaited | {task.device for task in held if task.device}:
        record.waiting = controls.blocked(db) or f"{_boards(len(awaited))} must still leave it"
        operations.save(db, row.id, row.status, record)
    else:
        operations.save(db, row.id, "rolled back", record.but(waiting="", ended=hearing.now))


class _Step:
    """One look at an active rollout."""

    def __init__(self, hub: Hub, db: Connection, row: Any, hearing: Hearing) -> None:
        self.hub, self.db, self.row, self.hearing = hub, db, row, hearing
        self.record = Rollout.load_json(row.record)
        self.wave = self.record.waves[-1]
        self.tasks = leases.of_operation(db, row.id)
        self.in_wave = [task for task in self.tasks if task.part == self.record.wave]
        facts = ("id", "seen", "lease", "rollout", "running", "attention")
        members = sa.select(*(devices.c[name] for name in facts)).where(
            devices.c.board_class == row.board_class, sa.not_(devices.c.revoked)
        )
        self.boards = {board.id: board for board in db.execute(members)}
        self.taken = self._done(self.tasks)
        spent = leases.spent(self.tasks)
        self.left = classes.present(db, row.board_class, hearing.now) - spent
        self.may_come = classes.awaited(db, row.board_class, hearing) - spent

    def _done(self, some: list[leases.Task]) -> set[int]:
        return self.boards.keys() & {task.device for task in some if task.outcome == "done"}

    def take(self) -> None:
        """Offer tasks, judge a wave, soak, start the next wave, finish or turn back."""
        hub, db, row, record = self.hub, self.db, self.row, self.record
        record.boards, self.wave.boards = len(self.taken), len(self._done(self.in_wave))
        status = "active"
        self._look_for_faults()
        if record.note or self._fill_wave():
            record.soaking_since = None
        elif not self.taken:
            cause = leases.last_cause(db, tasks.c.operation == row.id) or "none is there"
            status, record.note = "stopped", f"no board has taken it: {cause}"
        elif record.soaking_since is None:
            self._judge_wave()
        elif self._has_soaked():
            if self.left:
                planned = min(_GROWTH ** (record.wave + 1), len(self.left))
                record.waves.append(Wave(started=self.hearing.now, planned=planned))
                record.wave, record.soaking_since, record.waiting = record.wave + 1, None, ""
            elif not self.may_come:
                status = "finished"
        if status != "active":
            self._end(status)
        elif record.note:
            rollouts.turn_back(hub, db, "the hub", row, record)
        else:
            operations.save(db, row.id, status, record)

    def _end(self, status: str) -> None:
        db, row = self.db, self.row
        if status == "finished":
            classes.update(db, row.board_class, desired=row.id)
        else:
            classes.release_held_back(db, row.board_class)
        operations.save(db, row.id, status, self.record.but(ended=self.hearing.now, waiting=""))
        text = f"rollout {row.id} has {status}, on {_boards(len(self.taken))}"
        self.hub.note(db, "the hub", text)

    def _look_for_faults(self) -> None:
        """Give the record a note if a board is lost or has left it, or a lesson bars it."""
        record = self.record
        lost = {task.device for task in self.tasks if task.state == "expired"}
        repeating = {task.device for task in self.tasks if task.state == "open"}
        for number, board in self.boards.items():
            if number in lost:
                fault = "has not come back"
            elif board.lease or not (number in self.taken or number in repeating):
                continue
            elif self.hearing.is_silent(board.seen, record.silence_seconds):
                fault = f"has been silent for {record.silence_seconds} s"
            elif number not in repeating and (
                board.rollout != self.row.id or (board.attention and not board.running)
            ):
                fault = f"has left it: {board.attention or 'by hand'}"
            else:
                continue
            record.note, record.failed_board = f"{leases.board(self.db, number)} {fault}", number
            return
        if lesson := classes.barring(self.db, self.row.board_class, record.changes):
            record.note = f"{' with '.join(lesson.changes)} has failed: {lesson.detail}"

    def _fill_wave(self) -> bool:
        """Offer the tasks that the wave lacks, and return whether it is still under way."""
        db, record = self.db, self.record
        busy = {task.device for task in self.in_wave if task.is_under_way}
        placed = len(self._done(self.in_wave) | busy)
        missing = max(min(_GROWTH**record.wave - placed, len(self.left)), 0)
        self.wave.planned = placed + missing
        retries = leases.retries(self.in_wave)
        wanted = 0 if retries else min(missing, _MOST_OPEN)
        unassigned = [task.id for task in self.in_wave if task.is_unassigned]
        leases.call_off(db, tasks.c.id.in_(unassigned[wanted:]), tasks.c.state == "open")
        for _ in range(wanted - len(unassigned)):
            boots = wave_verdict.boots_for(self.wave.planned, is_repeat=False)
            leases.offer(db, self.row, record.wave, record.terms(self.row.id, boots))
        if retries:
            name = leases.board(db, retries[0].device or 0)
            record.waiting = f"it has failed once on {name}, which tries it again"
        elif busy and self.wave.repeats:
            record.waiting = f"the result is unclear, and is measured again on {_boards(len(busy))}"
        elif busy:
            record.waiting = f"it is being measured on {_boards(len(busy))}"
        elif missing:
            record.waiting = f"it needs {_boards(missing)} with room under the caps, free to reboot"
        elif self.may_come and not self.left and record.soaking_since is None:
            record.waiting = f"the hub has not yet heard from {_boards(len(self.may_come))}"
        else:
            return False
        if controls.is_paused(db):
            record.waiting = "the fleet is paused; `autoosctl fleet resume` lets it go on"
        record.waiting = controls.blocked(db) or record.waiting
        return True

    def _ratios(self, *conditions: Any) -> dict[int, list[float]]:
        done = (tasks.c.operation == self.row.id, tasks.c.outcome == "done")
        ratios = defaultdict[int, list[float]](list)
        for board, result in leases.results(self.db, *done, *conditions):
            ratios[board] += result.against_stock
        return ratios

    def _judge_wave(self) -> None:
        """Begin the soak, ask for more boots, or give the record a note that turns it back.

        The wave is judged alone, since the earlier boards could hide its loss, and with them.
        """
        record, wave, margin = self.record, self.wave, self.hub.settings.bench.margin_percent
        everywhere, latest = self._ratios(), self._ratios(tasks.c.part == record.wave)
        record.gain = wave_verdict.gain(everywhere, margin)
        wave.gain = wave_verdict.gain(latest, margin) if latest else None
        decision = wave_verdict.decide(latest, margin, wave.repeats) if latest else "pass"
        if wave.gain and decision == "turn back":
            where = f"in wave {record.wave}" if record.wave else "on its first board"
            record.note = f"it scores {wave.gain.ratio:.3f} of stock {where}"
            record.gain = wave.gain
        elif wave_verdict.is_slower(everywhere, margin) and len(everywhere) > len(latest):
            record.note = f"it scores {record.gain.ratio:.3f} of stock"
        elif decision == "unclear":
            wave.repeats += 1
            terms = record.terms(self.row.id, wave_verdict.boots_for(len(latest), is_repeat=True))
            for board in latest.keys() & self.taken:
                leases.offer(self.db, self.row, record.wave, terms, board)
        else:
            record.soaking_since = record.checked = self.hearing.now
            record.waiting = f"the wave soaks for {record.soak_seconds} s"

    def _has_soaked(self) -> bool:
        """Return whether each board has reported after the soak that it still runs the champion."""
        record = self.record
        record.soaking_since = (record.soaking_since or 0) + self.hearing.lost_since(record.checked)
        record.checked = self.hearing.now
        end = record.soaking_since + record.soak_seconds
        boards = (self.boards[number] for number in sorted(self.taken))
        late = next((b.id for b in boards if not (b.seen >= end and b.running)), None)
        if late and self.hearing.now > end + self.hearing.gap:
            record.waiting = f"{leases.board(self.db, late)} has yet to report that it runs it"
        return not late
