"""The world model's commands."""

import os
import pwd
import shlex
import signal
import sys
from argparse import Namespace
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import chain
from pathlib import Path

from autoosd.agent.llm import privacy
from autoosd.cli.output import Reply, table
from autoosd.errors import InputError, one_line, refuse_newer
from autoosd.host import files
from autoosd.host.accounts import Account
from autoosd.machine import snapshot as snapshots
from autoosd.machine.processes import User
from autoosd.machine.snapshot import Snapshot
from autoosd.report import scores
from autoosd.schema import SchemaError, parse_json
from autoosd.settings_files import load_settings
from autoosd.world import check as checking
from autoosd.world import combined, episodes, facts, lookups
from autoosd.world import score as scoring
from autoosd.world.prediction import KINDS, Action, Doubt, Inert, Prediction, Predictor
from autoosd.world.rehearsal.limits import Limits
from autoosd.world.rules.shell import Explicit
from autoosd.world.shadow import Shadow, plain_environment

_NOTICE = """\
This starts a shell, and records into {out} each command, and around each the names, owners and
sizes of the files under {folders}, the processes with their arguments, and the network's set-up.
Nothing is sent anywhere. Leave the shell to end it."""

_MOST_SHOWN = 50  # rows of a check; --json has all


def _watched(arguments: Namespace) -> list[Path]:
    folders: list[Path] = arguments.watch or [Path.cwd()]
    if odd := next((folder for folder in folders if not os.path.isdir(folder)), None):  # noqa: PTH112
        raise InputError(f"{odd} is no folder that can be seen", "check --watch")
    return folders


def _read(path: Path) -> Snapshot:
    text = files.read_user_text(path, episodes.LONGEST_LINE)
    try:
        data = parse_json(text[max(text.find("{"), 0) :])  # after any title
        refuse_newer(path, data, known=1)
        if not isinstance(data, dict) or "entries" not in data:
            raise SchemaError("it has no entries")
        return Snapshot.load(data)
    except SchemaError as error:
        raise InputError(f"{path} is no snapshot: {error}", "see `world snapshot`") from None


def _shown(value: facts.Value) -> str:
    if isinstance(value, dict):
        return " ".join(f"{name}={item}" for name, item in value.items())
    return "(none)" if value is None else str(value)


def snapshot(arguments: Namespace) -> Reply:
    """Take a snapshot of the machine, and count its entries."""
    taken = snapshots.take(_watched(arguments), arguments.hashes)
    if arguments.out:
        files.write_secret(arguments.out, taken.dump_json())
    counts = Counter(entry.partition(":")[0] for entry in facts.of(taken))
    rows = [*sorted(counts.items()), ("unknown", len(taken.unknown))]
    return Reply(taken.dump() if arguments.json else {}, table([("KIND", "ENTRIES"), *rows]))


def diff(arguments: Namespace) -> Reply:
    """List what differs between two snapshots, or between one and the machine as it is now."""
    before = _read(arguments.a)
    again = [Path(folder) for folder in before.watched]
    after = _read(arguments.b) if arguments.b else snapshots.take(again, before.hashed)
    found, unknown = facts.differences(before, after), before.unknown | after.unknown
    rows = [(change.entry, _shown(change.old), _shown(change.new)) for change in found]
    text = table([("ENTRY", "OLD", "NEW"), *rows]) if rows else "Nothing differs."
    data = {
        "changes": [change.dump() for change in found],
        "unknown": [{"entry": entry, "why": why} for entry, why in unknown.items()],
    }
    if unknown:
        text += f"\n{len(unknown)} could not be read."
    return Reply(data, text)


def _predictor(name: str, arguments: Namespace) -> Predictor:
    if name != "llm":
        return Explicit() if name == "rules" else Inert()
    from autoosd.agent.llm.client import Client
    from autoosd.cli.machine import own_folder  # these are slow to import
    from autoosd.world.guessing import Guessing

    if not (llm := load_settings(arguments.settings).llm):
        raise InputError("no model is set", "add an [llm] table; see docs/model.md")
    return Guessing(Client.here(llm, own_folder(arguments.state_dir)))


def _command_line(words: list[str]) -> str:
    """Join the arguments as one command each, unless they can only be the words of one."""
    spelt_out = len(words) > 1 and not any(letter in words[0] for letter in " \t\n>")
    if not spelt_out:
        return "\n".join(words)
    return " ".join(shlex.quote(word) if len(word.split()) != 1 else word for word in words)


def _account(arguments: Namespace) -> Account:
    if arguments.user and os.geteuid():
        raise InputError("only root can act as another user", "leave --user out")
    return Account.named(arguments.user, "correct --user") if arguments.user else Account()


def _as_user(own: User, name: str) -> User:
    entry = pwd.getpwnam(name)
    return own.but(
        uid=entry.pw_uid,
        gid=entry.pw_gid,
        groups=os.getgrouplist(name, entry.pw_gid),
        capabilities=[] if entry.pw_uid else own.capabilities,
        home=entry.pw_dir,
    )


def _predicted(arguments: Namespace, name: str, context: Snapshot, is_here: bool) -> Prediction:
    """Predict the commands. If the context `is_here`, more is looked up on this machine."""
    action, environment = Action(_command_line(arguments.command)), dict(os.environ)
    if context.user and _account(arguments).ids:
        context = context.but(user=(user := _as_user(context.user, arguments.user)))
        environment = plain_environment(user.home) | dict.fromkeys(
            ("USER", "LOGNAME"), arguments.user
        )
    if is_here and context.user:
        action = Action(action.command, lookups=lookups.for_command(context.user, action.command))
    if name in combined.REHEARSING:
        with combined.rehearsing(name, environment, Limits(arguments.time_limit)) as predictor:
            prediction, _ = predictor.predict(context, action)
    else:
        prediction, _ = _predictor(name, arguments).predict(context, action)
        # What could not be read anyway says nothing about the command.
        prediction.unknown = [d for d in prediction.unknown if d.entry not in context.unknown]
    return prediction


def _by_reason(doubts: Iterable[Doubt]) -> list[tuple[str, str]]:
    """Return the unknown entries and why, with one line for a reason that leaves all unknown."""
    entries = defaultdict[str, list[str]](list)
    for doubt in doubts:
        entries[doubt.why].append(doubt.entry)
    return [
        (entry, why)
        for why, listed in entries.items()
        for entry in (["everything"] if {f"{kind}:*" for kind in KINDS} <= {*listed} else listed)
    ]


def _fate(succeeds: bool | None) -> str:
    return {True: "It succeeds.", False: "It fails.", None: "Its exit status is not known."}[
        succeeds
    ]


def predict(arguments: Namespace) -> Reply:
    """Say what some shell commands would change, and leave the machine as it is."""
    rehearses = arguments.predictor in combined.REHEARSING
    if arguments.context and rehearses:
        raise InputError("a rehearsal is of this machine as it is now", "leave --context out")
    if arguments.context:
        context = _read(arguments.context)
    else:  # a rehearsal finds the files that change, wherever they are
        context = snapshots.take([] if rehearses and not arguments.watch else _watched(arguments))
    prediction = _predicted(arguments, arguments.predictor, context, not arguments.context)
    rows = [
        (c.entry, _shown(c.new), f"UNFOUNDED: {c.unfounded}" if c.unfounded else c.basis)
        for c in prediction.changes
    ]
    rows += [(c.entry, f"(perhaps) {_shown(c.new)}", c.basis) for c in prediction.tentative]
    rows += [(entry, "(unknown)", why) for entry, why in _by_reason(prediction.unknown)]
    lines = [table([("ENTRY", "NEW", "BASIS"), *rows]) if rows else "Nothing changes."]
    lines += [
        one_line(
            f"On {d.entry}, the rules say {_shown(d.rules)}, "
            f"and the rehearsal {_shown(d.rehearsal)}."
        )
        for d in prediction.disagreements
    ]
    return Reply(prediction.dump(), "\n".join([*lines, _fate(prediction.succeeds)]))


def check(arguments: Namespace) -> Reply:
    """Rehearse some shell commands, and say whether they would destroy anything."""
    context = snapshots.take()
    verdict = checking.judge(context, _predicted(arguments, "combined", context, is_here=True))
    # Files come last, since there may be thousands.
    losses = sorted(verdict.losses, key=lambda loss: loss.entry.startswith("file:"))
    rows = [
        (f"{'' if loss.certain else 'perhaps '}{loss.effect}", loss.entry, "") for loss in losses
    ]
    doubts = [("unknown", entry, why) for entry, why in _by_reason(verdict.unknown)]
    shown = rows[:_MOST_SHOWN] + doubts[:_MOST_SHOWN]
    lines = [table(shown)] if shown else []
    if more := len(rows) + len(doubts) - len(shown):
        lines.append(f"--json lists {more} more.")
    summary = {
        "pass": "nothing would be lost.",
        "destructive": f"{len(losses)} {'entry' if len(losses) == 1 else 'entries'} would be lost.",
        "unknown": "the rehearsal cannot show all that this would do.",
    }
    lines.append(
        f"{verdict.verdict.capitalize()}: {summary[verdict.verdict]} {_fate(verdict.succeeds)}"
    )
    status = checking.EXIT_STATUS[verdict.verdict]
    return Reply(verdict.dump() if arguments.json else {}, "\n".join(lines), not status, status)


def _say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def shadow(arguments: Namespace) -> Reply:
    """Start a shell, and record each command with its effects."""
    folders, script = _watched(arguments), None
    if arguments.script:
        lines = map(str.strip, files.read_user_text(arguments.script, 1 << 20).split("\n"))
        script = [Action(line).command for line in lines if line and not line.startswith("#")]
    if arguments.predictor and script is None:
        raise InputError("only a script's lines can be rehearsed first", "give --script too")
    account = _account(arguments)
    if not (arguments.consent or script is not None):
        _say(_NOTICE.format(out=arguments.out, folders=", ".join(map(str, folders))))
        _say("Type yes to agree:")
        if not sys.stdin.isatty() or input().strip().lower() != "yes":
            raise InputError("nothing is recorded without consent", "type yes, or give --consent")
    if script is None:
        signal.signal(signal.SIGINT, lambda *_: None)  # it is the shell's
    home = pwd.getpwuid(account.ids[0] if account.ids else os.geteuid()).pw_dir
    recorder = Shadow(
        folders,
        arguments.hashes,
        account,
        home,
        _say,
        not arguments.no_trace,
        arguments.predictor or (),
        Limits(arguments.time_limit),
    )
    if any(arguments.out.resolve().is_relative_to(folder.resolve()) for folder in folders):
        raise InputError("the recording would be among the watched files", "give --out elsewhere")
    steps = 0
    with os.fdopen(
        os.open(arguments.out, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), "w"
    ) as file:
        for step in recorder.record(script, arguments.author):
            print(step.dump_json(), file=file, flush=True)
            steps += 1
    return Reply(
        {"file": str(arguments.out), "steps": steps}, f"{steps} steps are in {arguments.out}."
    )


def export(arguments: Namespace) -> Reply:
    """Copy a recording, without its private names and keys."""
    anonymiser, steps = episodes.Anonymiser(privacy.Scrubber(privacy.local_names()).clean), 0
    with files.replacing(arguments.out) as scratch, scratch.open("w") as file:
        for _, step in episodes.read(arguments.file):
            print(anonymiser.line(step), file=file)
            steps += 1
    text = (
        f"{steps} steps are in {arguments.out}. Files' names stay, so read it before you share it."
    )
    return Reply({"file": str(arguments.out), "steps": steps}, text)


def _shares(counts: Counter[scoring.Mark]) -> dict[str, object]:
    shares = {
        str(mark): counts[mark] / counts.total() if counts else None for mark in scoring.MARKS
    }
    return {"entries": counts.total(), **shares}


def score(arguments: Namespace) -> Reply:
    """Replay recordings against predictors, and say how often each is right."""
    tallies = {
        name: scoring.score(
            scoring.Recorded(name)
            if name in combined.REHEARSING
            else scoring.Replayed(_predictor(name, arguments)),
            chain(*map(episodes.read, arguments.files)),
            not arguments.no_roll_outs,
        )
        for name in dict.fromkeys(arguments.predictor or ["rules", "nothing"])
    }
    groups = {kind: [kind] for kind in scoring.CLASSES} | {"all entries": list(scoring.CLASSES[:3])}
    totals = [
        {"predictor": name, "mode": mode, "class": label, **_shares(counts)}
        for name, tally in tallies.items()
        for mode in scoring.MODES
        for label, classes in groups.items()
        if (counts := scoring.total(tally, mode, classes))
    ]
    epochs = [
        {"predictor": name, "mode": mode, "class": kind, "epoch": epoch, **_shares(counts)}
        for name, tally in tallies.items()
        for (mode, kind, epoch), counts in sorted(tally.items())
    ]
    if arguments.plot:
        files.write_text(arguments.plot, scores.plot(tallies))
    shown = epochs if arguments.epochs else totals
    rows = [[f"{v:.1%}" if isinstance(v, float) else v for v in row.values()] for row in shown]
    text = (
        table([[key.upper() for key in shown[0]], *rows])
        if shown
        else "Nothing has changed in them."
    )
    return Reply({"totals": totals, "epochs": epochs}, text)
