import re
import subprocess

import pytest

from autoosd import __version__
from autoosd.host import systemd
from tests.packages.conftest import TOP, output

SHIPPED = [
    *("usr/bin/autoos-hub", "usr/share/man/man8/autoos-hub.8.gz"),
    *("usr/bin/autoosd", "usr/bin/autoosctl", "etc/autoosd/autoosd.toml", "etc/autoosd/conf.d"),
    *("usr/lib/sysusers.d/autoosd.conf", "usr/lib/systemd/catalog/autoosd.catalog"),
    *(
        f"usr/share/man/{p}.gz"
        for p in ("man8/autoosd.8", "man8/autoosctl.8", "man5/autoosd.toml.5")
    ),
    "usr/share/bash-completion/completions/autoosctl",
]


@pytest.fixture(params=["deb", "rpm"])
def unpacked(request, tmp_path):
    package = request.getfixturevalue(request.param)
    assert __version__ in package.name
    unpack = 'dpkg-deb -x "$1" .' if request.param == "deb" else 'rpm2cpio "$1" | cpio -id'
    output("sh", "-c", unpack, "sh", package, cwd=tmp_path)
    assert not [*tmp_path.rglob("hub"), *tmp_path.rglob("autoos-hub*")]
    hub = package.with_name(package.name.replace("autoosd", "autoos-hub"))
    output("sh", "-c", unpack, "sh", hub, cwd=tmp_path)
    return tmp_path


def test_a_package_has_all_of_the_program_and_what_administrators_expect(unpacked):
    assert [name for name in SHIPPED if not (unpacked / name).exists()] == []
    units = {path.name for path in unpacked.glob("**/lib/systemd/system/*")}
    on_demand = (systemd.DAEMON_UNIT, systemd.RESET_TEST_UNIT, systemd.RUNTIME_GUARD_UNIT)
    assert units == {
        "autoos-hub.service",
        "autoosd-builder@.service",
        *on_demand,
        *systemd.ENABLED_UNITS,
    }
    (code,) = unpacked.glob("usr/lib/python3*/*-packages/autoosd")
    sources = (p for p in (TOP / "autoosd").rglob("*") if p.is_file() and p.suffix != ".pyc")
    assert [p for p in sources if not (code / p.relative_to(TOP / "autoosd")).exists()] == []


def test_lintian_finds_no_error(deb):
    output("lintian", "--fail-on=error", *deb.parent.glob("*.changes"))


def test_rpmlint_finds_no_error(rpm):
    filters = ["--rpmlintrc", TOP / "packaging/rpm/autoosd.rpmlintrc"]
    assert " 0 errors" in output("rpmlint", *filters, *rpm.parent.glob("*.rpm"))


def test_the_compiler_and_kexec_tools_are_only_recommended(deb, rpm):
    for required, recommended in (
        [output("dpkg-deb", "--field", deb, name) for name in ("Depends", "Recommends")],
        [output("rpm", "-qp", name, rpm) for name in ("--requires", "--recommends")],
    ):
        assert "python3-pydantic" in required
        for name in ("gcc", "kexec-tools"):
            assert (name in required, name in recommended) == (False, True)
    assert output("dpkg-deb", "--field", deb, "Architecture") == "all\n"


def test_the_deb_starts_and_stops_nothing(deb):
    scripts = output("dpkg-deb", "--info", deb, "postinst", "prerm", "postrm")
    assert "deb-systemd-helper enable 'autoosd-guard.service'" in scripts
    assert not re.search(r"deb-systemd-invoke|systemctl .*(start|stop)", scripts)


@pytest.mark.parametrize(
    ("scriptlet", "installed", "calls"),
    [
        ("POSTIN", 1, ["systemd-sysusers autoosd.conf", "systemctl --no-reload preset {}"]),
        ("POSTIN", 2, ["systemd-sysusers autoosd.conf"]),
        ("PREUN", 1, []),
        ("PREUN", 0, ["autoosctl uninstall", "systemctl --no-reload disable {}"]),
    ],
    ids=["install", "upgrade", "upgrade's clean-up", "removal"],
)
def test_the_rpms_scriptlets_go_on_whatever_fails(rpm, scriptlet, installed, calls):
    programs = ("systemctl", "systemd-sysusers", "autoosctl")
    failing = "".join(f'{name}() {{ echo {name} "$@"; false; }}\n' for name in programs)
    script = failing + output("rpm", "-qp", f"--queryformat=%{{{scriptlet}}}", rpm)
    said = output("bash", "-ec", script, "rpm", str(installed))
    assert said.splitlines() == [c.format(" ".join(sorted(systemd.ENABLED_UNITS))) for c in calls]


def test_the_rpms_preset_enables_all_but_the_campaign(rpm, tmp_path):
    output("sh", "-c", 'rpm2cpio "$1" | cpio -id', "sh", rpm, cwd=tmp_path)
    (tmp_path / "usr/lib/systemd/system-preset/99-default.preset").write_text("disable *\n")
    subprocess.run(["systemctl", f"--root={tmp_path}", "preset-all"], check=True)
    assert {path.name for path in tmp_path.glob("etc/**/*.wants/*")} == set(systemd.ENABLED_UNITS)
