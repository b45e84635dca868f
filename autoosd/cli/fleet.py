"""The operator's commands for a fleet, and a builder's."""

import logging
import signal
import time
from argparse import Namespace
from collections.abc import Iterable
from concurrent.futures import Future
from contextlib import suppress
from threading import Thread
from typing import Any
from urllib.parse import quote

from autoosd.bench.verdict import Comparison
from autoosd.build.native import NativeBuilder
from autoosd.change import Change
from autoosd.cli.kernels import arch_of
from autoosd.cli.machine import settings_for_user
from autoosd.cli.output import Reply, table
from autoosd.cli.trying import given_changes
from autoosd.doctor.build import find_source
from autoosd.errors import InputError
from autoosd.fleet.protocol import wire
from autoosd.fleet.protocol.connection import connect, read_token
from autoosd.fleet.worker import Worker
from autoosd.host.connection import Connection
from autoosd.settings_files import check_url, load_settings

Row = dict[str, Any]
_CHANGES_SHOWN = 4


def _hub(arguments: Namespace) -> Connection:
    own = load_settings(arguments.settings).fleet
    own = own.but(url=arguments.hub or own.url, token_file=arguments.token_file or own.token_file)
    try:
        check_url(own.url or "http://none")
    except ValueError as error:
        raise InputError(f"--hub: {error}", "give the hub's address") from None
    return connect(own, read_token(own))


def _table(rows: Iterable[Row], *keys: str) -> str:
    cells = [["-" if row[key] in (None, "") else row[key] for key in keys] for row in rows]
    return table([[key.replace("_", " ").upper() for key in keys], *cells]) if cells else ""


def _worded(row: Row, gain_key: str) -> Row:
    """Return the row with its gain and its first changes in the form that a table shows."""
    changes = " ".join(Change.load(change).setting for change in row["changes"][:_CHANGES_SHOWN])
    if (more := len(row["changes"]) - _CHANGES_SHOWN) > 0:
        changes += f" and {more} more"
    gain = Comparison.load(row[gain_key]) if row[gain_key] else None
    return row | {"gain": gain, "changes": changes}


def _caps(shown: Row) -> str:
    each = "".join(f", {most} for each {name}" for name, most in shown["caps"]["labels"].items())
    return f"At most {shown['caps']['fleet']} may be down{each}."


def _campaign(own: Row) -> str:
    facts = [f"{own['status']}, {own['stage']}" if own["status"] == "active" else own["status"]]
    if own["champion"] or (own["leader"] and not own["ended"]):
        role = "is champion" if own["champion"] else "leads, unproved"
        facts.append(f"trial {own['champion'] or own['leader']} {role}")
    facts += [own["note"]] if own["note"] else []
    heading = f"Campaign {own['id']}, class {own['class']}: {'; '.join(facts)}"
    trials = (_worded(trial, "against_stock") for trial in own["trials"])
    columns = ("id", "purpose", "outcome", "boards", "gain", "changes", "cause")
    return f"{table([[heading]])}\n{_table(trials, *columns)}".rstrip()


def _waits(shown: Row) -> str:
    """Return a line for each thing that the fleet, a class or a rollout waits for."""
    waits = [("The fleet", "it is paused" if shown["paused"] else shown["blocked"])]
    waits += [(f"Class {own['id']}", own["waiting"]) for own in shown["classes"]]
    waits += [
        (f"Rollout {own['id']}", own["waiting"])
        for own in shown["rollouts"]
        if own["waiting"] != waits[0][1]
    ]
    return "\n".join(table([[f"{who}: {what}."]]) for who, what in waits if what)


def _overview(shown: Row) -> Reply:
    counts = (
        f"{shown['boards']} boards, {shown['down']} down, {shown['need_a_person']} need a person."
    )
    classes = (
        own | {"desired": f"rollout {own['desired']}" if own["desired"] else "stock"}
        for own in shown["classes"]
    )
    builds = (own | {"build": own["key"][:16]} for own in shown["building"])
    rollouts = (_worded(own, "gain") | {"rollout": own["id"]} for own in shown["rollouts"])
    sections = [
        f"{counts} {_caps(shown)}",
        _waits(shown),
        _table(classes, "id", "boards", "down", "on_champion", "desired", "name"),
        _table(builds, "build", "target", "state", "objects"),
        *map(_campaign, shown["campaigns"][:3]),
        _table(rollouts, "rollout", "class", "status", "wave", "boards", "gain", "changes", "note"),
    ]
    return Reply(shown, "\n\n".join(filter(None, sections)))


def status(arguments: Namespace) -> Reply:
    """Show the fleet's classes, campaigns and rollouts."""
    return _overview(_hub(arguments).send("GET", "/fleet"))


def boards(arguments: Namespace) -> Reply:
    """List the boards, or only those that need a person."""
    hub, found = _hub(arguments), list[Row]()
    query = f"/devices?limit=10000&attention={arguments.attention}&after="
    while page := hub.send("GET", f"{query}{found[-1]['id'] if found else 0}")["devices"]:
        found += page
    rows = (row | {"labels": " ".join(map("=".join, row["labels"].items()))} for row in found)
    text = _table(rows, "id", "name", "class", "state", "rollout", "labels", "attention")
    return Reply({"devices": found}, text or "There are none.")


def audit(arguments: Namespace) -> Reply:
    """Show the hub's audit log."""
    shown = _hub(arguments).send("GET", "/audit")
    rows = (
        row | {"time": time.strftime("%F %T", time.localtime(row["time"]))}
        for row in reversed(shown["audit"])
    )
    return Reply(shown, _table(rows, "time", "who", "what"))


def tokens(arguments: Namespace) -> Reply:
    """List the tokens, without their secrets."""
    shown = _hub(arguments).send("GET", "/tokens")
    return Reply(shown, _table(shown["tokens"], "id", "role", "name", "revoked"))


def token(arguments: Namespace) -> Reply:
    """Make a token for a role, and print it."""
    request = wire.TokenRequest.trusted(role=arguments.role, name=arguments.name or arguments.role)
    made = _hub(arguments).send("POST", "/tokens", request)
    return Reply(made, made["token"])


def revoke(arguments: Namespace) -> Reply:
    """Revoke a board's credential, or a token."""
    place = "devices" if arguments.what == "board" else "tokens"
    _hub(arguments).send("DELETE", f"/{place}/{arguments.number}")
    return Reply(
        {"revoked": arguments.number}, f"The {arguments.what} {arguments.number} is revoked."
    )


def _of_class(arguments: Namespace, rest: str) -> str:
    return f"/classes/{quote(arguments.board_class, safe='')}/{rest}"


def start(arguments: Namespace) -> Reply:
    """Start a campaign for a class of boards."""
    started = _hub(arguments).send("POST", _of_class(arguments, "campaigns"))
    return Reply(started, f"Campaign {started['campaign']} has begun, and reboots boards.")


def stop(arguments: Namespace) -> Reply:
    """Stop a class's campaign."""
    _hub(arguments).send("DELETE", _of_class(arguments, "campaigns"))
    return Reply({"status": "stopped"}, "The campaign is stopped.")


def rollout(arguments: Namespace) -> Reply:
    """Start to roll out a class's champion, or the given changes."""
    own = arguments.cmdline or arguments.fragment or arguments.set
    request = wire.RolloutRequest.trusted(
        changes=given_changes(arguments, load_settings(arguments.settings)) if own else [],
        approved=arguments.approve,
        soak_seconds=arguments.soak,
        silence_seconds=arguments.silence,
    )
    started = _hub(arguments).send("POST", _of_class(arguments, "rollouts"), request)
    return Reply(started, f"Rollout {started['rollout']} has begun, with one board.")


def pause(arguments: Namespace) -> Reply:
    """Have the hub give out no more leases, except for a rollback."""
    return _overview(_hub(arguments).send("POST", "/fleet/pause"))


def resume(arguments: Namespace) -> Reply:
    """Have the hub give out leases again."""
    return _overview(_hub(arguments).send("POST", "/fleet/resume"))


def _caps_change(words: list[str]) -> wire.CapsChange:
    change = wire.CapsChange()
    for word in words:
        label, _, most = word.rpartition("=")
        is_number = most.isascii() and most.isdigit() and len(most) < 9 and int(most) > 0
        if not is_number and most != ("none" if label else "default"):
            hint = "write it as `5`, `default`, `rack=1` or `rack=none`"
            raise InputError(f"{word!r} is no cap of one board or more", hint)
        if label:
            change.labels[label] = int(most) if is_number else None
        else:
            change.fleet = int(most) if is_number else 0
    return change


def cap(arguments: Namespace) -> Reply:
    """Change the named caps on how many boards may be down at once, and show all."""
    if arguments.caps:
        shown = _hub(arguments).send("PATCH", "/fleet/caps", _caps_change(arguments.caps))
    else:
        shown = _hub(arguments).send("GET", "/fleet")
    return Reply(shown, _caps(shown))


def rollback(arguments: Namespace) -> Reply:
    """Return a class to its champion before or to stock, or every board to stock."""
    hub, who = _hub(arguments), "Every board"
    if arguments.board_class is None:
        shown = hub.send("POST", "/fleet/rollback")
    else:
        shown = hub.send("POST", _of_class(arguments, f"rollback?stock={arguments.stock}"))
        who = "The class"
    where = f"rollout {shown['desired']}" if shown.get("desired") else "its stock kernel"
    text = f"{who} returns to {where}, as fast as the caps allow."
    if blocked := hub.send("GET", "/fleet")["blocked"]:
        text += "\n" + table([[f"For now, {blocked}."]])
    return Reply(shown, text)


def retry(arguments: Namespace) -> Reply:
    """Have the hub offer a board that is held back its champion again."""
    _hub(arguments).send("POST", f"/devices/{arguments.number}/retry")
    text = f"Board {arguments.number} is offered its champion again."
    return Reply({"retried": arguments.number}, text)


def lessons(arguments: Namespace) -> Reply:
    """List a class's lessons."""
    shown = _hub(arguments).send("GET", _of_class(arguments, "lessons"))
    rows = (x | {"lesson": x["id"], "changes": " ".join(x["changes"])} for x in shown["lessons"])
    text = _table(rows, "lesson", "finding", "changes", "detail")
    return Reply(shown, text or "There are no lessons yet.")


def forget(arguments: Namespace) -> Reply:
    """Delete one of a class's lessons."""
    _hub(arguments).send("DELETE", _of_class(arguments, f"lessons/{arguments.number}"))
    return Reply({"forgotten": [arguments.number]}, f"Lesson {arguments.number} is forgotten.")


def build(arguments: Namespace) -> None:
    """Take the hub's build jobs until interrupted."""
    settings = settings_for_user(arguments)
    source = arguments.source or find_source(settings)
    cache_dir = arguments.cache_dir or settings.build.cache_dir
    builder = NativeBuilder(source, arch_of(arguments, {}), cache_dir, settings.build)
    builder.check_can_compile()
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    logging.getLogger("httpx").setLevel(logging.WARNING)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    toolchain, ended = builder.toolchain(), Future[None]()

    def serve(worker: Worker) -> None:
        try:
            worker.serve()
        except Exception as error:
            with suppress(Exception):  # the other has ended first
                ended.set_exception(error)

    for builds in (False, True):
        Thread(target=serve, args=[Worker(_hub(arguments), builder, builds)], daemon=True).start()
    Reply(toolchain.dump(), f"Building Linux {toolchain.version} for {toolchain.arch}").show(
        arguments.json
    )
    with suppress(KeyboardInterrupt):
        ended.result()
