"""The world model's commands."""

import os
import pwd
import shlex
import signal
import sys
from argparse import Namespace
from collections import Counter
from itertools import chain
from pathlib import Path

from autoosd.agent.llm import privacy
from autoosd.cli.output import Reply, table
from autoosd.errors import InputError, refuse_newer
from autoosd.host import files
from autoosd.host.accounts import Account
from autoosd.machine import snapshot as snapshots
from autoosd.machine.snapshot import Snapshot
from autoosd.report import scores
from autoosd.schema import SchemaError, parse_json
from autoosd.settings_files import load_settings
from autoosd.world import episodes, facts
from autoosd.world import score as scoring
from autoosd.world.prediction import Action, Inert, Predictor
from autoosd.world.rules.shell import Explicit
from autoosd.world.shadow import Shadow

_NOTICE = """\
This starts a shell, and records into {out} each command, and around each the names, owners and
sizes of the files under {folders}, the processes with their arguments, and the network's set-up.
Nothing is sent anywhere. Leave the shell to end it."""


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


def predict(arguments: Namespace) -> Reply:
    """Say what some shell commands would change, and run none of them."""
    action = Action(_command_line(arguments.command))
    context = _read(arguments.context) if arguments.context else snapshots.take(_watched(arguments))
    prediction, _ = _predictor(arguments.predictor, arguments).predict(context, action)
    # What could not be read anyway says nothing about the command.
    prediction.unknown = [d for d in prediction.unknown if d.entry not in context.unknown]
    rows = [
        (c.entry, _shown(c.new), f"UNFOUNDED: {c.unfounded}" if c.unfounded else c.basis)
        for c in prediction.changes
    ]
    rows += [(doubt.entry, "(unknown)", doubt.why) for doubt in prediction.unknown]
    fate = {True: "It succeeds.", False: "It fails.", None: "Its exit status is not known."}
    text = table([("ENTRY", "NEW", "BASIS"), *rows]) if rows else "Nothing changes."
    return Reply(prediction.dump(), f"{text}\n{fate[prediction.succeeds]}")


def _say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def shadow(arguments: Namespace) -> Reply:
    """Start a shell, and record each command with its effects."""
    folders, script = _watched(arguments), None
    if arguments.script:
        lines = map(str.strip, files.read_user_text(arguments.script, 1 << 20).split("\n"))
        script = [Action(line).command for line in lines if line and not line.startswith("#")]
    if arguments.user and os.geteuid():
        raise InputError("only root can start another user's shell", "leave --user out")
    account = Account.named(arguments.user, "correct --user") if arguments.user else Account()
    if not (arguments.consent or script is not None):
        _say(_NOTICE.format(out=arguments.out, folders=", ".join(map(str, folders))))
        _say("Type yes to agree:")
        if not sys.stdin.isatty() or input().strip().lower() != "yes":
            raise InputError("nothing is recorded without consent", "type yes, or give --consent")
    if script is None:
        signal.signal(signal.SIGINT, lambda *_: None)  # it is the shell's
    home = pwd.getpwuid(account.ids[0] if account.ids else os.geteuid()).pw_dir
    recorder = Shadow(folders, arguments.hashes, account, home, _say, not arguments.no_trace)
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
            _predictor(name, arguments), chain(*map(episodes.read, arguments.files))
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
