"""The manual against the code: its links, and the commands, settings and messages that it names."""

import ast
import functools
import re
from pathlib import Path

import manuals
import pytest
import reference

from autoosd.cli.parser import make_parser
from autoosd.fleet.hub import main as hub
from autoosd.host.data import tomllib
from autoosd.settings_files import load_settings

TOP = Path(__file__).parents[2]
PAGES = [TOP / "README.md", *sorted((TOP / "docs").glob("*.md"))]
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)
PROGRAMS = {"autoosctl": make_parser(), "autoos-hub": hub.make_parser()}
# A table's name may also start a module's, a file's or a sysctl's.
NO_SETTING = re.compile(r"\w+\.(py|toml|md|d|json|sqlite|service|log|pem|key|example|html)")
OTHER_NAMES = {"watchdog.open_timeout", "watchdog.stop_on_reboot", "fleet.protocol"}
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def prose(page):
    return FENCE.sub("", page.read_text())


def blocks(page, *languages):
    return [text for language, text in FENCE.findall(page.read_text()) if language in languages]


def spans(page):
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose(page))]


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, TOP / "CHANGELOG.md"], ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def test_the_readme_leads_to_every_page():
    linked = set(re.findall(r"\(docs/([\w-]+\.md)", (TOP / "README.md").read_text()))
    assert linked == {page.name for page in PAGES[1:]}


def command_lines(page):
    """Each use of one of the programs, as its words."""
    shell = "\n".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    typed = re.findall(r"^[$#] (.*)", "\n".join(blocks(page, "console")), re.MULTILINE)
    for line in [*shell, *typed, *spans(page)]:
        unquoted = re.sub(
            r"""(["']).*?\1""", "TEXT", line.replace("scripts/lab", "autoosctl lab run")
        )
        if found := re.search(r"(?:^|sudo |bin/)((?:autoosctl|autoos-hub) [^|>;&#]*)", unquoted):
            yield [word.strip("[]") for word in found[1].split()]


def unknown_words(program, *words):
    commands, path = dict(manuals.commands(PROGRAMS[program])), ()
    for word in words:
        if (*path, word) in commands:
            path = (*path, word)
            continue
        flags = {f for action in manuals.options(commands[path]) for f in action.option_strings}
        needs_command = any(other[:-1] == path for other in commands if other)
        is_first = needs_command and word == words[len(path)] and re.fullmatch("[a-z-]+", word)
        if word.partition("=")[0] not in flags and (word.startswith("--") or is_first):
            yield " ".join([program, *path, word])


@each_page
def test_every_command_and_its_flags_exist(page):
    assert [wrong for words in command_lines(page) for wrong in unknown_words(*words)] == []


def test_the_check_of_commands_finds_a_wrong_one():
    assert list(unknown_words("autoosctl", "stats")) == ["autoosctl stats"]
    assert list(unknown_words("autoosctl", "lab", "run", "--ful")) == ["autoosctl lab run --ful"]


@each_page
def test_every_flag_that_stands_alone_exists(page):
    parsers = (parser for top in PROGRAMS.values() for _, parser in manuals.commands(top))
    known = {f for parser in parsers for a in manuals.options(parser) for f in a.option_strings}
    known |= set(
        re.findall(r'"(--[\w-]+)', "".join(map(Path.read_text, TOP.glob("benchmarks/*.py"))))
    )
    named = {found[0] for span in spans(page) if (found := re.match(r"--[a-z][\w-]*", span))}
    assert named - known == set()


@each_page
def test_every_setting_exists(page):
    tables = {table.name: {row.name for row in table.rows} for table in reference.settings()}
    named = (re.match(r"(\w+)\.(\w+)", span) for span in spans(page))
    wrong = [
        found[0]
        for found in named
        if found and found[1] in tables and found[2] not in tables[found[1]]
        if not NO_SETTING.fullmatch(found[0]) and found[0] not in OTHER_NAMES
    ]
    assert wrong == []


@each_page
def test_every_example_of_settings_loads(page, tmp_path):
    for number, text in enumerate(blocks(page, "toml")):
        (file := tmp_path / f"{number}.toml").write_text(text)
        assert load_settings(file).dump().keys() >= tomllib.loads(text).keys()


@functools.cache
def strings_of_the_source():
    trees = (ast.parse(path.read_text()) for path in (TOP / "autoosd").rglob("*.py"))
    constants = (
        node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Constant)
    )
    return "\n".join(node.value for node in constants if isinstance(node.value, str))


def test_troubleshooting_quotes_real_messages():
    quoted = re.findall(r"^\| `([^`]+)` \|", prose(TOP / "docs/troubleshooting.md"), re.MULTILINE)
    assert len(quoted) > 30
    assert [message for message in quoted if message not in strings_of_the_source()] == []


def test_the_generated_pages_are_up_to_date():
    for name, text in reference.pages().items():
        assert (TOP / "docs" / name).read_text() == text, "run `packaging/reference.py docs`"
