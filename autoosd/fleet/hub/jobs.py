"""The builders' queue. Each question is answered, and each kernel built, once for the fleet."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy.engine import Connection

from autoosd.build.builder import Modules, Toolchain
from autoosd.build.jobs import Job, Question, RemoteResolver
from autoosd.build.kconfig import config as configs
from autoosd.build.kconfig.config import Config
from autoosd.errors import AutoosdError, one_line
from autoosd.fleet.hub import operations
from autoosd.fleet.hub.access import Caller
from autoosd.fleet.hub.database import Hub, Refusal, current_key
from autoosd.fleet.hub.tables import jobs, toolchains
from autoosd.fleet.protocol import signing, wire
from autoosd.host.connection import LONGEST_PAUSE

_CLAIM_SECONDS = 900
_MOST_WAITING = 8  # unfinished jobs that one board may have
_SPARE_DELAY = 1e9  # puts a build that may never be needed behind all others
_UNFINISHED = ("queued", "working")


class Pending(Exception):
    """A builder has yet to answer."""


def _shown(db: Connection, key: str) -> Job | None:
    names = (jobs.c.key, jobs.c.state, jobs.c.objects, jobs.c.answer, jobs.c.signature)
    row = db.execute(sa.select(*names).where(jobs.c.key == key)).mappings().first()
    return Job.load(dict(row)) if row else None


def get(hub: Hub, key: str) -> Job:
    """Return a job as it stands. Refuses a key that is not known."""
    with hub.transaction() as db:
        if job := _shown(db, key):
            return job
    raise Refusal(404, "there is no such job", "ask for it again")


def unfinished_builds(db: Connection, most: int = 100) -> list[dict[str, Any]]:
    """Return the builds that are under way or queued, in the order of their turns."""
    facts = (jobs.c.key, jobs.c.target, jobs.c.state, jobs.c.objects)
    chosen = sa.select(*facts).where(jobs.c.builds, jobs.c.state.in_(_UNFINISHED))
    in_order = chosen.order_by(jobs.c.state == "queued", jobs.c.turn).limit(most)
    return [dict(row) for row in db.execute(in_order).mappings()]


def toolchain(db: Connection, target: str) -> Toolchain | None:
    """Return what a target is built with, or None if no builder has offered it."""
    text = db.scalar(sa.select(toolchains.c.record).where(toolchains.c.target == target))
    return Toolchain.load_json(text) if text else None


def _can_be_fetched(hub: Hub, db: Connection, job: Job) -> bool:
    """Return False for a kernel that a restore or a lost key has left without file or signature."""
    is_signed = signing.is_signed(current_key(db), job.key, job.answer, job.signature)
    return is_signed and (hub.kernels / job.answer).exists()


def submit(hub: Hub, question: Question, asker: int | None = None, spare: bool = False) -> Job:
    """Return the job for a question, and queue it if it is new. A `spare` one goes last."""
    key, turn = signing.job_key(question), hub.now() + (_SPARE_DELAY if spare else 0)
    this = jobs.c.key == key
    with hub.transaction() as db:
        job = _shown(db, key)
        if asker and job and job.signature and not _can_be_fetched(hub, db, job):
            lost = sa.and_(this, jobs.c.signature == job.signature)
            db.execute(jobs.update().where(lost).values(state="queued", answer="", signature=""))
        elif job and job.state in ("done", "failed", "working"):
            long_unasked = sa.and_(this, jobs.c.state == "done", jobs.c.expires < hub.now() - 86400)
            db.execute(jobs.update().where(long_unasked).values(expires=hub.now()))
            return job
    with hub.alone() as db:
        if not _shown(db, key):
            own = sa.select(sa.func.count()).where(
                jobs.c.asker == asker, jobs.c.state.in_(_UNFINISHED)
            )
            if asker and (db.scalar(own) or 0) >= _MOST_WAITING:
                raise Refusal(429, f"this board has {_MOST_WAITING} jobs waiting", "wait for them")
            row = {"target": question.target, "builds": question.kind == "build", "asker": asker}
            blank = {"expires": 0, "attempts": 0, "objects": 0, "answer": "", "signature": ""}
            db.execute(
                jobs.insert().values(
                    key=key,
                    turn=turn,
                    state="queued",
                    question=question.dump_json(),
                    **row,
                    **blank,
                )
            )
        # An `error` was the builder's fault, so it is tried again, after a while.
        again = sa.and_(jobs.c.state == "error", jobs.c.expires < hub.now())
        db.execute(jobs.update().where(this, again).values(state="queued", answer=""))
        db.execute(jobs.update().where(this, jobs.c.turn > turn).values(turn=turn))
        job = _shown(db, key)
    assert job
    return job


def _admit(hub: Hub, db: Connection, caller: Caller, target: str, own: Toolchain) -> None:
    """Admit one source and one compiler, or a trial would measure their differences."""
    this, known = toolchains.c.target == target, toolchain(db, target)
    if known and known.but(source=known.source or own.source) != own:
        seen = db.execute(sa.select(toolchains.c.seen).where(this)).one()[0]
        if hub.now() - seen < LONGEST_PAUSE or target in operations.live_targets(db):
            raise Refusal(
                409,
                f"Linux {target} is built with {known.compiler}"
                + (", from another source" if known.compiler == own.compiler else ""),
                "use that compiler and that source; or stop its builders, campaigns and rollouts,"
                f" and try again in {LONGEST_PAUSE // 60} minutes",
            )
        db.execute(jobs.delete().where(jobs.c.target == target))
        hub.note(db, str(caller), f"Linux {target} is now built with {own.compiler}")
    facts = {"record": own.dump_json(), "seen": hub.now()}
    if known:
        db.execute(toolchains.update().where(this).values(**facts))
    else:
        db.execute(toolchains.insert().values(target=target, **facts))


def claim(hub: Hub, caller: Caller, request: wire.Claim) -> wire.Work:
    """Give a builder the next job for its target: a queued one, or one whose claim has lapsed."""
    target = one_line(wire.target_of(request.toolchain.version, request.toolchain.arch), 100)
    now = hub.now()
    lapsed = sa.and_(jobs.c.state == "working", jobs.c.expires < now)
    free = sa.and_(
        jobs.c.target == target,
        jobs.c.builds == request.builds,
        sa.or_(jobs.c.state == "queued", lapsed),
    )
    with hub.alone() as db:
        _admit(hub, db, caller, target, request.toolchain)
        row = db.execute(
            sa.select(jobs.c.key, jobs.c.question).where(free).order_by(jobs.c.turn).limit(1)
        ).first()
        if not row:
            return wire.Work()
        taken = {
            "worker": caller.id,
            "expires": now + _CLAIM_SECONDS,
            "attempts": jobs.c.attempts + 1,
        }
        db.execute(jobs.update().where(jobs.c.key == row.key).values(state="working", **taken))
    return wire.Work(key=row.key, question=Question.load_json(row.question))


def report(hub: Hub, caller: Caller, key: str, news: wire.Report, signature: str = "") -> None:
    """Record a builder's report on a job, unless its claim has passed to another builder."""
    held = sa.and_(jobs.c.key == key, jobs.c.worker == caller.id, jobs.c.state == "working")
    if news.state == "done":
        held = sa.and_(held, jobs.c.builds == bool(signature))
    answer = news.answer.replace("\0", "") if news.state == "done" else one_line(news.answer)
    expires = hub.now() + (60 if news.state == "error" else _CLAIM_SECONDS)
    values = {"state": news.state, "objects": news.objects, "answer": answer, "expires": expires}
    with hub.transaction() as db:
        updated = db.execute(jobs.update().where(held).values(signature=signature, **values))
        if updated.rowcount and signature:
            hub.note(db, str(caller), f"built the kernel {answer[:16]}")


class Queue(RemoteResolver):
    """The Resolver of the hub's own search, which raises Pending in place of waiting.

    The search then starts again later, and finds the answers that have come meanwhile.
    """

    def __init__(self, hub: Hub, target: str) -> None:
        self._hub, self.target = hub, target

    def answer(self, question: Question) -> str:
        job = submit(self._hub, question)
        if job.state in ("failed", "error"):
            raise AutoosdError(job.answer, "see the builder's log")
        if job.state != "done":
            raise Pending
        return job.answer

    def build(self, config: Config, modules: Modules = None, spare: bool = False) -> Job:
        """Return the job that builds a config, and queue it if it is new."""
        return submit(self._hub, self.question("build", config, modules), spare=spare)

    def config(self, key: str) -> Config:
        """Return the config of a job."""
        return configs.parse(self._question(key).config, "a job")

    def needed(self, key: str) -> Job:
        """Return a build as it stands, and have it queued ahead of the spare ones."""
        job = get(self._hub, key)
        return submit(self._hub, self._question(key)) if job.state in ("queued", "error") else job

    def _question(self, key: str) -> Question:
        with self._hub.transaction() as db:
            text = db.execute(sa.select(jobs.c.question).where(jobs.c.key == key)).one()[0]
        return Question.load_json(text)
