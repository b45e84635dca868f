"""Writes what the packages ship beside the code, from the parser and the settings' docstrings.

python3 packaging/manuals.py DIR
"""

import argparse
import re
import sys
import textwrap
from pathlib import Path

import reference

from autoosd import __version__
from autoosd.cli.parser import make_parser
from autoosd.fleet.hub import main as hub

TOP = Path(__file__).parents[1]
SHARED = ("json", "settings", "state_dir")


def plain(markdown):
    return re.sub(r"\[([^\]]+)\]\([^)]+\)", r"\1", markdown)


def roff(markdown):
    text = plain(markdown).replace("\\", r"\e").replace("-", r"\-")
    text = re.sub(r"`([^`]+)`", r"\\fB\1\\fR", text)
    return re.sub(r"^(?=[.'])", r"\\&", text, flags=re.MULTILINE)


def page(name, section, body):
    template = (TOP / f"packaging/man/{name}.{section}").read_text()
    title = f'.TH {name.upper()} {section} "" "autoosd {__version__}"\n'
    title += ".ad l\n"
    return title + template.replace("@BODY@\n", "".join(f"{line}\n" for line in body))


def commands(parser, words=()):
    """Each command's words and parser, the program's own first."""
    yield words, parser
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, child in action.choices.items():
                yield from commands(child, (*words, name))


def options(parser):
    return [action for action in parser._actions if action.option_strings]


def own_arguments(parser, shared=()):
    kept = (a for a in parser._actions if not isinstance(a, argparse._SubParsersAction))
    return [a for a in kept if a.dest not in ("help", *shared)]


def usage(action):
    value = "|".join(action.choices) if action.choices else action.metavar or action.dest.upper()
    return " ".join([*action.option_strings, *([] if action.nargs == 0 else [value])])


def commands_page(program, shared=()):
    for words, parser in commands(program):
        if words and parser.get_default("handler"):
            summary = parser.description[0].upper() + parser.description[1:]
            yield from (".TP", roff(f"`{' '.join(words)}`"), roff(f"{summary}."), ".RS")
            for action in own_arguments(parser, shared):
                # A long list of choices may be broken after any bar.
                name = roff(f"`{usage(action)}`").replace("|", r"|\:")
                yield from (".TP", name, roff(action.help))
            yield ".RE"


def settings_page():
    for table in reference.settings():
        yield from (f".SS [{table.name}]", roff(table.meaning))
        for row in table.rows:
            yield from (".TP", roff(f"`{row.name}` (default: {row.shown})"), roff(row.meaning))


def comment(markdown):
    text = plain(markdown).replace("`", "")
    return textwrap.wrap(text, 96, initial_indent="# ", subsequent_indent="# ")


def settings_file():
    yield "# The settings of autoosd; see autoosd.toml(5). Each is shown at its default."
    yield "# Files in conf.d/ override this one. To set one here, uncomment its table's name too."
    for table in reference.settings():
        yield from ("", *comment(table.meaning), f"#[{table.name}]")
        for row in table.rows:
            yield from ("", *comment(row.meaning), f"#{row.name} = {row.default or '...'}")


def completion():
    """A table for completion.bash, so that a tab starts no Python."""
    yield "declare -gA _autoosctl_words=("
    for words, parser in commands(make_parser()):
        key = " ".join(["autoosctl", *words])
        positional = (a for a in parser._actions if not a.option_strings)
        following = [choice for action in positional for choice in action.choices or ()]
        flags = [flag for action in options(parser) for flag in action.option_strings]
        yield f"    ['{key}']='{' '.join(following + flags)}'"
        for action in (a for a in options(parser) if a.nargs != 0):
            yield f"    ['{key} {action.option_strings[0]}']='{' '.join(action.choices or ())}'"
    yield ")"
    yield (TOP / "packaging/completion.bash").read_text().rstrip()


def write(folder):
    texts = {
        "autoosctl.8": page("autoosctl", 8, commands_page(make_parser(), SHARED)),
        "autoos-hub.8": page("autoos-hub", 8, commands_page(hub.make_parser())),
        "autoosd.8": page("autoosd", 8, []),
        "autoosd.toml.5": page("autoosd.toml", 5, settings_page()),
        "autoosd.toml": "\n".join([*settings_file(), ""]),
        "autoosctl.bash": "\n".join([*completion(), ""]),
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in texts.items():
        (folder / name).write_text(text)


if __name__ == "__main__":
    write(Path(sys.argv[1]))
