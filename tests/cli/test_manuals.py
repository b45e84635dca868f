"""What the packages ship beside the code."""

import re
import subprocess
from pathlib import Path

import manuals
import pytest

from autoosd.cli.parser import make_parser
from autoosd.host.journal import Event
from autoosd.settings import Settings
from autoosd.settings_files import load_settings

TOP = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manuals")
    manuals.write(folder)
    return folder


def test_the_shipped_settings_change_nothing_and_show_the_true_defaults(written, tmp_path):
    assert load_settings(written / "autoosd.toml") == Settings()
    text = (written / "autoosd.toml").read_text()
    required = 'command = "true"\n', 'url = "http://b"\n', 'base_url = "http://m"\nmodel = "m"\n'
    least = "[workload]\n{}[builder]\n{}[llm]\n{}".format(*required)
    (tmp_path / "least.toml").write_text(least)
    uncommented = re.sub(r"^#(?=\[|\w+ = (?!\.\.\.))", "", text, flags=re.MULTILINE)
    for table, lines in zip(("[workload]\n", "[builder]\n", "[llm]\n"), required, strict=True):
        uncommented = uncommented.replace(table, table + lines)
    (tmp_path / "all.toml").write_text(uncommented)
    assert "\ntrials = 10\n" in uncommented
    assert load_settings(tmp_path / "all.toml") == load_settings(tmp_path / "least.toml")


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("autoosctl.8", "lab run Run a campaign on the board"),
        ("autoosctl.8", "--format fragment|make|cmdline"),
        ("autoosd.toml.5", "timeout_seconds (default: 300) From 30 to 600."),
        ("autoos-hub.8", "--behind-proxy a proxy provides TLS"),
        ("autoosd.8", "/etc/autoosd/notify.d/"),
    ],
)
def test_a_man_page_renders_with_no_warning(written, name, line):
    argv = ["groff", "-man", "-ww", "-Tascii", "-P-cbou", "-rHY=0", written / name]
    shown = subprocess.run(argv, capture_output=True, text=True, check=True)
    assert shown.stderr == ""
    assert line in " ".join(shown.stdout.split())


def test_every_command_is_in_the_manual_and_every_argument_has_help():
    manual = (TOP / "docs/commands.md").read_text() + (TOP / "docs/fleet.md").read_text()
    for words, parser in manuals.commands(make_parser()):
        assert not words or re.search(
            rf"`(\w+ )?{words[-1]}\b|autoosctl {' '.join(words)}", manual
        ), words
        assert all(action.help for action in manuals.own_arguments(parser)), words


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("autoosctl pro", "promote propose"),
        ("autoosctl --json lab c", "clean"),
        ("autoosctl lab run --ar", "--arch"),
        ("autoosctl lab run --arch r", "riscv64"),
        ("autoosctl bench q", "quick"),
        ("autoosctl report --out ", ""),
        ("autoosctl compare ", ""),
        ("autoosctl $(hazard) ] st", "status stop"),
    ],
)
def test_completion(written, line, offered):
    script = '. "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _autoosctl; echo "${COMPREPLY[*]}"'
    script = "hazard() { echo expanded >&2; }; " + script
    argv = ["bash", "-c", script, written / "autoosctl.bash", *line.split(" ")]
    done = subprocess.run(argv, capture_output=True, text=True, check=True)
    assert (done.stdout.strip(), done.stderr) == (offered, "")


def test_the_journals_catalog_explains_each_kind_of_event():
    listed = re.findall(r"^-- (\w+)$", (TOP / "systemd/autoosd.catalog").read_text(), re.MULTILINE)
    assert sorted(listed) == sorted(event.value for event in Event)
