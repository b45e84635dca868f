import gzip

import pytest
from hypothesis import given
from hypothesis import strategies as st

from autoosd.build.kconfig import config as configs
from autoosd.build.kconfig.keep import KeepList
from autoosd.build.kconfig.parser import modernise
from autoosd.build.kconfig.tree import Menu, Option
from autoosd.change import Change
from autoosd.errors import InputError
from autoosd.knobs.gate import UNDONE, act
from autoosd.knobs.kinds.kconfig import knob_of
from autoosd.search.proposal import new_context
from autoosd.settings import Settings

CLEAN = '# comment\nCONFIG_A=y\n# CONFIG_B is not set\nCONFIG_C="x # \\" y"\nCONFIG_D=0x1f\n'
PARSED = {"CONFIG_A": "y", "CONFIG_B": "n", "CONFIG_C": '"x # \\" y"', "CONFIG_D": "0x1f"}
any_config = st.dictionaries(
    st.from_regex(r"CONFIG_[A-Z0-9_]{1,8}", fullmatch=True),
    st.sampled_from(["y", "m", "n", "-4", "0xff", '""', '"a b"']),
    min_size=1,
)


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        gzip.compress(CLEAN.encode()),
        CLEAN.replace("\n", "  \n\n\t").encode(),
        CLEAN.replace(" ", "\xa0").encode(),
        f"My board's config\n{CLEAN}".encode(),
    ],
)
@pytest.mark.filterwarnings("error")
def test_a_config_as_people_save_it(tmp_path, saved):
    (tmp_path / "c").write_bytes(saved)
    assert configs.read(tmp_path / "c") == PARSED


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (b"", "is not a kernel config"),
        (b"Dear diary,\nnothing happened.\n", "is not a kernel config"),
        (b"\x7fELF\0\0", "is not a text file"),
        (CLEAN.encode("utf-16"), "in UTF-8"),
        (b"CONFIG_A=y\nCONFIG_B=$(reboot)\n", "line 2"),
        (b"CONFIG_A=y\nCONFG_B=y\n", "line 2"),
        (b"config_a=y\nCONFIG_B=y\n", "line 1"),
        (b"CONFIG_A=y CONFIG_B=y\n", "line 1"),
        (b"CONFIG_A=y\n#CONFIG_B is not set\n", "line 2, is only a comment to Kbuild"),
        (gzip.compress(CLEAN.encode())[:-9], "damaged gzip"),
        (gzip.compress(b"#" * (5 << 20)), "is larger than"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_config(tmp_path, saved, message):
    (tmp_path / "c").write_bytes(saved)
    with pytest.raises(InputError, match=message):
        configs.read(tmp_path / "c")


@pytest.mark.parametrize(
    ("text", "value", "read_by"),
    [
        ("# CONFIG_A is not set", "n", ["6.1.7", "6.12.0"]),
        ("# CONFIG_A is not set  # faster boot", "n", ["6.1.7"]),
        ("# CONFIG_A is not set ", "n", ["6.1.7"]),
        ("#  CONFIG_A is not set", "n", []),
        ("CONFIG_A=no", "n", ["6.1.7", "6.12.0"]),
        ("CONFIG_A=m // why", "m", ["6.1.7", "6.12.0"]),
        ('CONFIG_A="x" # why', '"x"', ["6.1.7", "6.12.0"]),
        ("CONFIG_A=64 # why", "64", []),
        ("CONFIG_A = y", "y", []),
        ("\tCONFIG_A=y", "y", []),
    ],
)
def test_a_line_and_the_versions_of_kbuild_that_take_it(text, value, read_by):
    (line,) = configs.lines(text, "")
    assert (line.knob, line.value) == ("CONFIG_A", value)
    assert [v for v in ("6.1.7", "6.12.0") if line.is_read_by_kbuild(v)] == read_by


@given(any_config, st.from_regex(r" *#[ -~]*", fullmatch=True))
def test_a_remark_after_a_line_changes_nothing(config, remark):
    assert configs.parse(configs.render(config).replace("\n", f"{remark}\n"), "") == config


@given(any_config)
def test_render_and_parse_keep_values_and_order(config):
    assert list(configs.parse(configs.render(config), "").items()) == list(config.items())


@given(any_config, any_config)
def test_applying_a_difference_leaves_none(old, new):
    assert not configs.difference(configs.with_changes(old, configs.difference(old, new)), new)


@given(st.text(alphabet='CONFIG_=#" \\\nyisnote$('))
def test_whatever_parses_is_written_back_as_plain_lines(text):
    try:
        config = configs.parse("CONFIG_A=y\nCONFIG_" + text, "")
    except InputError:
        return
    assert configs.render(config).count("\n") == len(config)


@pytest.mark.parametrize(
    ("new", "old"),
    [
        ("\tmodules\n", "\toption modules\n"),
        ("\ttransitional # gone\n", "\n"),
        ("\tdepends on A || B if !C # why\n", "\tdepends on (A || B) || !(!C)\n"),
        ("\tdepends on A # if only\n", "\tdepends on A # if only\n"),
        ("\tdefault y if A\n", "\tdefault y if A\n"),
    ],
)
def test_newer_syntax_is_rewritten(new, old):
    assert modernise(new) == old


def test_the_tree(builder):
    tree = builder.tree(builder.resolve({"CONFIG_TAPE": "n"}))
    options = {option.knob.removeprefix("CONFIG_"): option for option in tree.walk()}
    assert [menu.title for menu in tree.menus] == ["Scheduler", "Debugging", "Drivers"]
    assert (options["NIC"].value, options["NIC"].alternatives) == ("m", ["n", "y"])
    assert (options["HZ_100"].choice, options["HZ_100"].alternatives) == ("Timer frequency", ["y"])
    assert options["HZ_250"].alternatives == []
    assert options["LOG_SHIFT"].alternatives == ["12"]
    assert options["SCHEDSTATS"].help.endswith("keyword: modules")
    assert options["BUFFER"].alternatives == ["0x800", "0x2000"]
    assert (options["CANARY"].guards, options["PSI"].guards) == (True, False)
    assert not {"LOCALVERSION", "OLD_NAME"} & set(options)


@pytest.mark.parametrize(
    ("symbol", "old", "new", "why"),
    [
        ("KEXEC", "y", "n", "recover"),
        ("WATCHDOG_CORE", "y", "m", "recover"),
        ("WATCHDOG_CORE", "m", "y", None),
        ("NR_CPUS", "64", "2", "go unused"),
        ("NET_NS", "y", "n", "systemd"),
        ("RETPOLINE", "y", "n", "defence"),
        ("LEGACY_VSYSCALL_EMULATE", "n", "y", "defence"),
        ("ARM64_ERRATUM_843419", "y", "n", "risks data"),
        ("ANY_MODULE", "m", "n", "driver"),
        ("BUILT_IN_DRIVER", "y", "n", "driver"),
        ("MINE_TOO", "n", "y", "build.keep"),
        ("SCHEDSTATS", "y", "n", None),
    ],
)
def test_the_keep_list(symbol, old, new, why):
    driver = Option(
        knob="CONFIG_BUILT_IN_DRIVER", prompt="", value="y", alternatives=[], tristate=True
    )
    keep = KeepList(Menu(title="", options=[driver]), {}, pins=["CONFIG_MINE*"])
    finding = keep.finding(Change(knob=f"CONFIG_{symbol}", old=old, new=new))
    assert why in finding.message if why else finding is None


@pytest.mark.parametrize(
    ("in_use", "why"),
    [({}, None), ({"CONFIG_CEC_GPIO": "the node /cec"}, "the node /cec"), (None, "may be in use")],
)
def test_a_driver_of_fixed_hardware_may_go_where_it_is_seen_to_be_unused(in_use, why):
    keep = KeepList(Menu(title=""), {}, in_use=in_use)
    objection = keep.objection(Change.parse("CONFIG_CEC_GPIO=n", "m"))
    assert why in objection if why else objection is None


def test_the_resolved_config_is_judged_and_not_the_request(builder):
    base = builder.resolve({"CONFIG_MODULES": "y"})
    wishes = {"SCHEDSTATS": "n", "PROFILING": "n", "HZ_100": "y", "IMAGINARY": "y"}
    changes = [Change(knob=f"CONFIG_{name}", new=value) for name, value in wishes.items()]
    outcome = act(base, changes, builder, new_context(Settings(), base, builder, {}).rules)
    assert [c.setting for c in outcome.changes] == ["CONFIG_SCHEDSTATS=n", "CONFIG_HZ_100=y"]
    assert [refusal.why[:31] for refusal in outcome.refused] == [
        "it would set CONFIG_WATCHDOG=n,",
        UNDONE[:31],
    ]
    assert (outcome.config["CONFIG_WATCHDOG"], outcome.config["CONFIG_HZ_250"]) == ("y", "n")


@pytest.mark.parametrize(
    ("value", "text", "accepted"),
    [
        ("0x10", "0x020", "0x20"),
        ("0x10", "32", None),
        ("16", "020", "20"),
        ("16", "16", None),
        ("16", "65", None),
        ("16", "0x20", None),
        ("16", "2\n", None),
        ("16", "\u0662", None),
    ],
)
def test_a_number_must_be_in_its_range_and_its_base(value, text, accepted):
    option = Option(knob="CONFIG_N", prompt="", value=value, alternatives=[], span=(1, 64))
    assert knob_of(option).accept(text) == accepted
