import re
from pathlib import Path

import pytest

from autoosd.errors import InputError
from autoosd.settings import Settings
from autoosd.settings_files import load_settings


def test_drop_ins_override_single_settings_in_order(tmp_path):
    (tmp_path / "conf.d").mkdir()
    (tmp_path / "autoosd.toml").write_text("[campaign]\ntrials = 3\nhours = 2\n")
    (tmp_path / "conf.d/20-late.toml").write_text("campaign.trials = 5\n")
    (tmp_path / "conf.d/10-early.toml").write_text("campaign.trials = 4\n")
    campaign = load_settings(directory=tmp_path).campaign
    assert (campaign.trials, campaign.hours) == (5, 2)


def test_no_file_means_the_defaults(tmp_path):
    assert load_settings(directory=tmp_path / "absent") == Settings()


def test_a_file_from_windows(tmp_path):
    (tmp_path / "s").write_bytes(b"\xef\xbb\xbf[campaign]\r\ntrials = 3\r\n")
    assert load_settings(tmp_path / "s").campaign.trials == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[campaign]\ntrails = 3", "unknown name campaign.trails (did you mean trials?)"),
        ("[campain]", "unknown name campain (did you mean campaign?)"),
        ('[llm]\nbase_ur = "x"\nmodel = "m"', "unknown name llm.base_ur (did you mean base_url?)"),
        ('[llm]\nmodel = "m"', "llm.base_url: "),
        ('[campaign]\ntrials = "many"', "campaign.trials: "),
        ("[campaign]\nhours = nan", "campaign.hours: "),
        ("[bench]\nboots = 2", "bench.boots: "),
        ("campaign = 3", "campaign: "),
        ("[campaign", "is not valid TOML"),
        ("a = " + "[" * 5000, "is not valid TOML"),
        ('[builder]\nurl = "host:80"', "builder.url: expected a URL"),
        ('[builder]\nurl = "http://host:port"', "builder.url: expected a URL"),
        ('[build]\nmodules = ["a; reboot"]', "is not a module's name"),
        ('[llm]\nbase_url = "http://me:hunter2@h"\nmodel = "m"', "may hold no password"),
        ('[llm]\nbase_url = "http://h"\nmodel = "m"\nkey = "hunter2"', "unknown name llm.key"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_is_named_in_one_line_with_no_secret(tmp_path, text, message):
    (tmp_path / "s.toml").write_text(text)
    with pytest.raises(InputError, match=re.escape(message)) as raised:
        load_settings(tmp_path / "s.toml")
    assert "s.toml" in str(raised.value)
    assert not re.search("\n|hunter2", str(raised.value))


def with_drop_in(folder, main, drop_in):
    (folder / "conf.d").mkdir()
    (folder / "autoosd.toml").write_text(main)
    (folder / "conf.d/more.toml").write_text(drop_in)
    return load_settings(directory=folder)


def test_a_drop_in_adds_to_the_guards_metrics_and_labels(tmp_path):
    table = "bench.guards.{0} = 5\nfleet.labels.{0} = 'x'\nworkload.metrics.{0}.better = 'lower'\n"
    settings = with_drop_in(
        tmp_path, "workload.command = 'x'\n" + table.format("a"), table.format("b")
    )
    tables = (settings.bench.guards, settings.fleet.labels, settings.workload.metrics)
    assert [list(table) for table in tables] == [["a", "b"]] * 3


def test_a_drop_in_may_read_a_metric_in_the_other_way(tmp_path):
    main = "[workload]\ncommand = 'x'\nbetter = 'lower'\npattern = '(.)'\n"
    workload = with_drop_in(tmp_path, main, "workload.json_key = 'p99'").workload
    assert (workload.pattern, workload.json_key, workload.better) == (None, "p99", "lower")


def test_a_tilde_stands_for_the_home_in_every_path(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/ada")
    main = "[llm]\nbase_url = 'http://localhost'\nmodel = 'm'\nkey_file = '~/key'\n"
    settings = with_drop_in(tmp_path, main, "build.source = '~/linux'")
    assert (settings.llm.key_file, settings.build.source) == (
        Path("/home/ada/key"),
        Path("/home/ada/linux"),
    )


def test_every_mistake_is_named_with_its_own_file(tmp_path):
    main = "campaign.trails = 3\nbench.boots = 7\nbuilder.url = 'host'\n"
    with pytest.raises(InputError) as raised:
        with_drop_in(tmp_path, main, "bench.boots = 2\nmanners.windows = ['noon']\n")
    named = re.findall(r"(\w+\.toml): (?:unknown name )?(\w+\.\w+)", raised.value.cause)
    assert sorted(named) == [
        ("autoosd.toml", "builder.url"),
        ("autoosd.toml", "campaign.trails"),
        ("more.toml", "bench.boots"),
        ("more.toml", "manners.windows"),
    ]
    assert "man autoosd.toml" in raised.value.hint
