import json
import re

import pytest

from autoosd import daemon
from autoosd.build.kconfig import config as configs
from autoosd.change import STAGES
from autoosd.doctor import Check, Doctor, tunable_stages
from autoosd.errors import AutoosdError
from autoosd.install import install_units, remove_units
from autoosd.settings import Settings
from tests.fake_llm import completion
from tests.fakes import World


@pytest.fixture
def config(tmp_path):
    (tmp_path / "config").write_text("CONFIG_MODULES=y\n")
    return tmp_path / "config"


def test_propose_from_files_alone(ctl, source, config, tmp_path):
    out = tmp_path / "out"
    status, reply, _ = ctl(
        "propose", "--source", source, "--config", config, "--out", out, "--json"
    )
    assert (status, reply["advisor"], reply["usage"]["calls"]) == (0, "catalog", 0)
    assert {(c["knob"], c["old"], c["new"]) for c in reply["changes"]} == {
        ("CONFIG_SCHEDSTATS", "y", "n"),
        ("CONFIG_HZ_100", "n", "y"),
    }
    assert [refusal["change"]["knob"] for refusal in reply["refused"]] == ["CONFIG_PROFILING"]
    assert configs.read(out)["CONFIG_HZ_100"] == "y"


def test_propose_with_a_model(ctl, source, config, model):
    with ctl.settings.open("a") as file:
        file.write(f'[llm]\nbase_url = "{model.url}"\nmodel = "m"\nmethod = "walk"\n')
    picks = [{"setting": "CONFIG_DRIVERS=n", "effect": "raises"}]
    model.respond = lambda request: completion(json.dumps({"menus": [1, 2, 3], "options": picks}))
    status, text, _ = ctl("propose", "--source", source, "--config", config)
    calls = len(model.requests)
    assert status == 0
    assert f"Advisor: model m ({calls} calls, {calls * 10} prompt tokens, " in text
    assert "refused CONFIG_DRIVERS=n: it would set CONFIG_NIC=n" in text


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("frobnicate", 2, "invalid choice"),
        ("lab", 2, "required"),
        ("try", 2, "there is nothing to try"),
        ("try --cmdline init=/bin/sh", 2, "no plain boot parameter"),
        ("lessons forget", 2, "which lessons"),
        ("lessons forget 3", 2, "there is no lesson 3"),
        ("exchanges 3", 2, "there is no exchange 3"),
        ("lab run --set campaign.sed=1", 2, "did you mean seed"),
        ("show x", 2, "not a positive whole number"),
        ("show 7", 2, "there is no trial 7"),
        ("promote", 1, "is no champion"),
        ("reprove", 1, "no champion has been promoted"),
        ("review --source linux --base config --config linux/Kconfig", 2, "not a kernel config"),
        ("pause", 1, "no campaign is under way"),
        ("propose --source nowhere --config config", 2, "kernel source nowhere does not exist"),
        ("propose --source linux --config linux/Kconfig", 2, "is not a kernel config"),
        ("propose --source linux --config linux", 2, "Is a directory"),
        ("propose --source linux --config config --arch vax", 2, "unknown architecture"),
        ("compare config nowhere", 2, "config holds no results"),
        ("builder serve --source linux", 2, "needs a token"),
        ("builder serve --listen 80", 2, "cannot listen on '80'"),
        ("lab run --boots 2", 2, "--boots"),
        ("lab run --llm-url http://example.invalid:80/v1", 2, "loopback"),
        ("doctor --settings config", 2, "is not valid TOML"),
    ],
)
def test_an_error_is_one_line_with_a_remedy(
    ctl, source, config, monkeypatch, words, status, message
):
    monkeypatch.chdir(config.parent)
    got, reply, errors = ctl(*words.split(), "--json")
    assert got == status
    assert message in reply["error"]
    assert errors == f"autoosctl: {reply['error']}; {reply['hint']}\n"


def test_compare(ctl, tmp_path):
    (tmp_path / "a").write_text("100\n101\n99\n")
    (tmp_path / "b").write_text("110\n111\n109\n")
    status, reply, _ = ctl("compare", tmp_path / "a", tmp_path / "b", "--json")
    assert (status, reply["verdict"]) == (0, "better")
    assert [reply[key] for key in ("low", "ratio", "high")] == pytest.approx(
        [1.076, 1.100, 1.124], abs=0.001
    )


def test_reading_a_campaign(ctl, tmp_path):
    assert ctl("status", "--json")[1]["status"] == "none"
    world = World(tmp_path / "state")
    world.board.hangs = lambda words: "psi=0" in words
    world.board.speed = lambda words: 1.1 if "CONFIG_SCHEDSTATS=n" in words else 1
    world.run()
    failed, measured = ctl("trials", "--json")[1]["trials"]
    assert (failed["id"], failed["outcome"], failed["verdict"]) == (1, "failed", None)
    assert (measured["verdict"], measured["changes"][0]["knob"]) == ("better", "CONFIG_SCHEDSTATS")
    assert set(measured["seconds"]) == {"propose", "build", "jump", "health", "measure"}
    assert ctl("status", "--json")[1]["champion"] == measured
    assert "trial 2, +10.0% (+" in ctl("status")[1]
    assert "Trial 1: watchdog reset before the daemon started" in ctl("trials")[1]
    assert "After olddefconfig: CONFIG_SCHEDSTATS=n" in ctl("show", 2)[1]
    assert [boot["phase"] for boot in ctl("show", 1, "--json")[1]["boots"]] == [
        "measured",
        "failed",
    ]
    assert ctl("show", 1, "--json")[1]["boots"][1]["evidence"]["reached"] == "jump"
    assert "Boot 2 got as far as: jump. The watchdog says that it reset" in ctl("show", 1)[1]
    assert (tmp_path / "state/evidence/1-2.json").stat().st_mode & 0o077 == 0
    assert re.search("passed by chip with stop_on_reboot=0; .* 10 s, .* 55 s", ctl("status")[1])


def test_pause_and_stop_leave_the_units_of_another_state_alone(ctl, tmp_path, monkeypatch):
    monkeypatch.setattr("autoosd.host.systemd.is_init", lambda: True)
    monkeypatch.setattr("autoosd.host.systemd.systemctl", pytest.fail)
    World(tmp_path / "state").start_daemon()
    assert ctl("pause")[:2] == (0, "Campaign 1 is paused.\n")
    assert not (tmp_path / "state/active").exists()
    assert ctl("show", 1, "--json")[1]["boots"][0]["phase"] == "void"
    assert ctl("stop", "--json")[1]["status"] == "stopped"
    assert {trial["outcome"] for trial in ctl("trials", "--json")[1]["trials"]} == {"abandoned"}
    assert ctl("resume")[0] == 1


def test_a_damaged_state_file(ctl, tmp_path):
    (tmp_path / "state").mkdir()
    (tmp_path / "state/state.sqlite").write_text("not a database, but long enough to look at")
    status, _, errors = ctl("status")
    assert (status, errors.count("\n")) == (1, 1)
    assert "state.sqlite is damaged" in errors


def test_doctor_refuses_a_container(ctl, monkeypatch):
    monkeypatch.setattr("autoosd.host.systemd.container", lambda: "podman")
    monkeypatch.setattr("autoosd.build.origin.find", lambda release, cache_dir: None)
    status, reply, _ = ctl("doctor", "--json")
    assert (status, reply["ready"]) == (1, False)
    assert "container (podman)" in reply["checks"][0]["detail"]
    assert all(check["remedy"] for check in reply["checks"] if not check["ok"])


def test_doctor_refuses_a_source_of_another_version(source, config, tmp_path):
    build = {"source": source, "cache_dir": tmp_path / "cache", "user": "root"}
    doctor = Doctor(Settings.load({"build": build, "stock": {"config": config}}))
    config.write_text("#\n# Linux/x86 6.1.7 Kernel Configuration\nCONFIG_MODULES=y\n")
    assert doctor.build.source() == "Linux 6.1.7, built here"
    config.write_text(config.read_text().replace("6.1.7", "6.1.8"))
    with pytest.raises(AutoosdError, match=r"source is Linux 6\.1\.7 .* runs 6\.1\.8"):
        doctor.build.source()


@pytest.mark.parametrize(
    ("failing", "kinds"),
    [(None, 3), ("kconfig", 2), ("cmdline", 1), ("sysctl", 0)],
)
def test_ability_comes_in_steps(failing, kinds):
    checks = [Check(name=k, ok=k != failing, detail="", needed_for=k) for k in STAGES]
    assert tunable_stages(checks) == ["sysctl", "cmdline", "kconfig"][:kinds]


def test_the_daemon_runs_only_as_its_service(ctl, tmp_path, capsys):
    assert daemon.main(["--settings", str(ctl.settings), "--state-dir", str(tmp_path / "s")]) == 1
    assert "run `systemctl start autoosd`" in capsys.readouterr().err
    assert not (tmp_path / "s").exists()


def test_installing_the_units_enables_no_campaign(tmp_path):
    install_units(tmp_path, "/opt/autoosd/bin/python")
    units = tmp_path / "etc/systemd/system"
    assert "ExecStart=/opt/autoosd/bin/python -I" in (units / "autoosd.service").read_text()
    enabled = {path.name for path in units.glob("*.wants/*")}
    on_demand = {"autoosd.service", "autoosd-reset-test.service", "autoosd-runtime-guard.service"}
    on_demand.add("autoosd-builder@.service")
    assert enabled == {unit.name for unit in units.glob("*.service")} - on_demand
    remove_units(tmp_path)
    assert not list(units.rglob("*.service"))
