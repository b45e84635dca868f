"""What starting or stopping a service runs, read from its unit file and its drop-ins."""

import re
import shlex
from collections import defaultdict
from pathlib import Path

from autoosd.host import configuration, units
from autoosd.schema import Model

_TYPES = ("simple", "exec", "notify", "forking", "oneshot")
_LISTS = re.compile("Exec.*|Environment(File)?|Requires|Wants|BindsTo")
# Those that are followed here, and those that make no difference to a start.
_KNOWN = re.compile(
    "Exec(Start(Pre|Post)?|Stop(Post)?|Reload)|Environment(File)?|Requires|Wants|BindsTo|Type|User"
    "|WorkingDirectory|UMask|RemainAfterExit|Restart.*|Description|Documentation|After|Before"
    "|WantedBy|RequiredBy|Alias|Also|Kill(Mode|Signal)|PIDFile|Timeout.*|Limit.*|StartLimit.*"
    "|Syslog.*|Nice|IOScheduling.*|IgnoreSIGPIPE|OOMScoreAdjust|NoNewPrivileges"
    "|Standard(Output|Error)=(journal|null|inherit)"
)


class Command(Model):
    """One `Exec` line."""

    words: list[str]
    may_fail: bool = False
    lasts: bool = False  # it is the main process, for whose end systemd does not wait


class Service(Model):
    """How systemd would run a service."""

    type: str = "simple"
    start: list[Command] = []
    stop: list[Command] = []
    user: str = "root"
    folder: str = "/"
    umask: int = 0o022
    environment: dict[str, str] = {}
    remains: bool = False  # it counts as active once its processes have ended
    restarts: bool = False
    reloads: bool = False
    needs: list[str] = []  # the other services that start with it
    obstacle: str | None = None  # why these fields do not tell what it does


def _settings(root: Path, paths: list[Path]) -> dict[str, list[str]]:
    found = defaultdict[str, list[str]](list)
    for path in paths:
        for line in configuration.lines(configuration.read(root, path).lstrip("\ufeff"), True):
            name, equals, value = (part.strip() for part in line.partition("="))
            if equals:
                kept = found[name] if value and _LISTS.fullmatch(name) else []
                found[name] = [*kept, value] if value else []
    return found


def _commands(lines: list[str], lasts: bool = False) -> list[Command]:
    if odd := next((line for line in lines if re.search(r"^-?[@+!:|]|[%\\]| ; ", line)), None):
        raise ValueError(f"there is no rule for the special characters in {odd.split()[0]}'s line")
    commands = [
        Command(words=shlex.split(line.lstrip("-")), may_fail=line[0] == "-", lasts=lasts)
        for line in lines
    ]
    if not all(command.words for command in commands):
        raise ValueError("one of its commands is empty")
    return commands


def _environment(root: Path, settings: dict[str, list[str]]) -> dict[str, str]:
    pairs = [pair for line in settings["Environment"] for pair in shlex.split(line)]
    for name in settings["EnvironmentFile"]:
        path = root / name.lstrip("-/")
        if not name.startswith("-") and not configuration.follow(root, path).exists():
            raise ValueError(f"{name} is missing")
        lines = configuration.lines(configuration.read(root, path), continued=True)
        pairs += [" ".join(shlex.split(line)) for line in lines]
    return dict(pair.partition("=")[::2] for pair in pairs if "=" in pair)


def _service(root: Path, settings: dict[str, list[str]]) -> Service:
    last = {name: values[-1] for name, values in settings.items() if values}
    for name, value in last.items():
        if not (_KNOWN.fullmatch(name) or _KNOWN.fullmatch(f"{name}={value}")):
            raise ValueError(f"there is no rule for {name}=")
    if (kind := last.get("Type", "simple")) not in _TYPES or "ExecStart" not in last:
        raise ValueError("there is no rule for its type")
    if kind != "oneshot" and len(settings["ExecStart"]) > 1:
        raise ValueError("it has several ExecStart= lines")
    needed = " ".join(settings["Requires"] + settings["Wants"] + settings["BindsTo"]).split()
    return Service(
        type=kind,
        start=[
            *_commands(settings["ExecStartPre"]),
            *_commands(settings["ExecStart"], lasts=kind not in ("forking", "oneshot")),
            *_commands(settings["ExecStartPost"]),
        ],
        stop=_commands(settings["ExecStop"] + settings["ExecStopPost"]),
        user=last.get("User", "root"),
        folder=last.get("WorkingDirectory", "/").lstrip("-"),
        umask=int(last.get("UMask", "022"), 8),
        environment=_environment(root, settings),
        remains=last.get("RemainAfterExit", "no").lower() in ("1", "yes", "true", "on"),
        restarts=last.get("Restart", "no") != "no",
        reloads="ExecReload" in last,
        needs=[name for name in needed if not name.endswith(".target")],
    )


def read(root: Path, name: str) -> Service | None:
    """Describe a service of the machine at `root`. None if it has no file, or is masked."""
    if "@" in name:
        return Service(obstacle="it is an instance of a template")
    paths = units.files_of(root, name)
    if not paths or configuration.is_masked(root, paths[0]):
        return None
    if configuration.follow(root, paths[0]).name != name:
        return Service(obstacle="it is an alias")
    try:
        return _service(root, _settings(root, paths))
    except ValueError as error:
        return Service(obstacle=str(error))


def expanded(command: Command, environment: dict[str, str]) -> list[str]:
    """Return a command's arguments, with its variables replaced as systemd does."""
    words = []
    for word in command.words:
        if re.fullmatch(r"\$\w+", word):
            words += environment.get(word[1:], "").split()
        else:
            words.append(
                re.sub(
                    r"\$\$|\$\{(\w+)\}", lambda m: environment.get(m[1], "") if m[1] else "$", word
                )
            )
    return words
