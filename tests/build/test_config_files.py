"""`propose` and `review` on files: what is kept, what is found, and how a config is read."""

import pytest

from autoosd.build.kconfig import config as configs
from autoosd.build.kconfig.keep import KeepList
from autoosd.build.kconfig.review import review
from autoosd.build.kconfig.tree import Menu
from autoosd.change import Change
from autoosd.host.arch import this_arch
from tests.agent.test_advisors import FixedTree, option
from tests.conftest import write_tree
from tests.knobs.test_defences import config_of

BASE = "CONFIG_MODULES=y\n"
REMARK = "# CONFIG_RANDOMIZE_BASE is not set  # faster boot\n"


@pytest.fixture
def propose(ctl, source, tmp_path):
    def run(text, *words):
        (tmp_path / "given").write_text(text)
        files = ("--source", source, "--config", tmp_path / "given", "--out", tmp_path / "out")
        return ctl("propose", *files, "--json", *words)[:2]

    return run


@pytest.fixture
def reviewed(ctl, source, tmp_path):
    def run(base, new, *words):
        write_tree(tmp_path, {"base": base, "new": new})
        files = ("--source", source, "--base", tmp_path / "base", "--config", tmp_path / "new")
        return ctl("review", *files, "--json", *words)[:2]

    return run


@pytest.fixture
def bare_machine(monkeypatch):
    monkeypatch.setattr("autoosd.build.kconfig.live.drivers_in_use", dict)
    monkeypatch.setattr("autoosd.machine.features.users", lambda *root: {})


def severities(reply):
    return [(found["knob"][7:], found["severity"]) for found in reply["findings"]]


@pytest.mark.parametrize(
    ("old", "new", "severity"),
    [
        ("BPF_LSM=y", "BPF_LSM=n", "block"),
        ("UBSAN_BOUNDS=y", "UBSAN_BOUNDS=n", "block"),
        ("DEBUG_INFO_BTF=y", "DEBUG_INFO_BTF=n", "block"),
        ("SLUB_DEBUG=y", "SLUB_DEBUG=n", "block"),
        ("LEGACY_PTYS=n", "LEGACY_PTYS=y", "block"),
        ("LEGACY_TIOCSTI=n", "LEGACY_TIOCSTI=y", "block"),
        ("CGROUP_CPUACCT=y", "CGROUP_CPUACCT=n", "block"),
        ("SQUASHFS_XZ=y", "SQUASHFS_XZ=n", "warn"),
        ("FW_LOADER_COMPRESS=y", "FW_LOADER_COMPRESS=n", "warn"),
        ("COMPAT_32BIT_TIME=y", "COMPAT_32BIT_TIME=n", "warn"),
        ("PSI_DEFAULT_DISABLED=n", "PSI_DEFAULT_DISABLED=y", "warn"),
        ("MODIFY_LDT_SYSCALL=y", "MODIFY_LDT_SYSCALL=n", "warn"),
        ("UNHEARD_OF=y", "UNHEARD_OF=n", "warn"),
        ("UNHEARD_OF_DISABLED=n", "UNHEARD_OF_DISABLED=y", "warn"),
        ("SERIAL_8250_NR_UARTS=32", "SERIAL_8250_NR_UARTS=4", "warn"),
        ("SCHED_DEBUG=y", "SCHED_DEBUG=n", "info"),
        ("UNHEARD_OF=n", "UNHEARD_OF=y", None),
        ("DEBUG_SG=n", "DEBUG_SG=y", None),
    ],
)
def test_review_has_a_finding_for_every_loss(old, new, severity):
    tree = FixedTree(Menu(title="", options=[option(old.partition("=")[0])]))
    findings = review(config_of(old), config_of(new), tree).findings
    assert [finding.severity for finding in findings] == ([severity] if severity else [])


@pytest.mark.parametrize(
    ("rest", "expected"),
    [
        ("# CONFIG_CFI_CLANG is not set\n", [("CFI_CLANG", "block")]),
        ("CONFIG_GCC_VERSION=120200\n", [("CFI_CLANG", "block")]),
        ("CONFIG_GCC_VERSION=0\nCONFIG_CFI_CLANG=y\n", []),
    ],
)
def test_review_finds_a_loss_that_its_own_toolchain_would_hide(reviewed, rest, expected):
    _, reply = reviewed(f"{BASE}CONFIG_GCC_VERSION=0\nCONFIG_CFI_CLANG=y\n", BASE + rest)
    assert [found for found in severities(reply) if found[1] != "info"] == expected


@pytest.mark.parametrize(
    "name", ["CGROUP_CPUACCT", "BLK_DEV_THROTTLING", "CGROUP_PERF", "CGROUP_NET_PRIO", "BPF_JIT"]
)
def test_what_a_container_runtime_or_systemd_asks_for_is_kept(name):
    keep = KeepList(Menu(title=""), {}, in_use={})
    assert "container runtime" in keep.objection(Change.parse(f"CONFIG_{name}=n", "y"))


def test_from_files_alone_pressure_stall_information_stays(propose):
    _, reply = propose(BASE)
    assert not {"cmdline:psi", "CONFIG_PSI"} & {change["knob"] for change in reply["changes"]}
    off = Change.parse("CONFIG_PSI=n", "y")
    assert "systemd-oomd" in KeepList(Menu(title=""), {}).objection(off)
    assert KeepList(Menu(title=""), {}, in_use={}).objection(off) is None


def test_on_this_machine_it_stays_while_something_uses_it(
    propose, reviewed, bare_machine, monkeypatch
):
    def outcome():
        knobs = [change["knob"] for change in propose(BASE, "--this-machine")[1]["changes"]]
        status, _ = reviewed(BASE, f"{BASE}CONFIG_PSI=n\n", "--this-machine")
        return "CONFIG_PSI" in knobs, status

    monkeypatch.setattr("autoosd.host.kernel.command_line", lambda: "ro")
    assert outcome() == (True, 0)
    users = {"psi": "systemd-oomd is installed"}
    monkeypatch.setattr("autoosd.machine.features.users", lambda *root: users)
    assert outcome() == (False, 1)


@pytest.mark.parametrize("words", [(), ("--this-machine",)])
def test_propose_keeps_btf_and_lists_what_the_toolchain_drops(
    propose, tmp_path, bare_machine, words
):
    status, reply = propose(f"{BASE}CONFIG_DEBUG_INFO_BTF=y\nCONFIG_CFI_CLANG=y\n", *words)
    assert (status, reply["defences"]) == (0, ["CONFIG_CFI_CLANG"])
    assert configs.read(tmp_path / "out")["CONFIG_DEBUG_INFO_BTF"] == "y"


def test_propose_writes_kbuilds_own_file(propose, tmp_path):
    propose(BASE)
    assert configs.source_version(tmp_path / "out") == "6.1.7"
    assert "\n# Scheduler\n" in (tmp_path / "out").read_text()


@pytest.mark.parametrize(("name", "status"), [("fast-tape", 0), ("fast_tape", 0), ("tapes", 2)])
def test_a_named_module_is_kept_or_refused(ctl, source, tmp_path, bare_machine, name, status):
    write_tree(source, {"drivers/Makefile": "obj-$(CONFIG_TAPE) += fast-tape.o\n"})
    write_tree(tmp_path, {"base": BASE, "new": f"{BASE}CONFIG_TAPE=n\n"})
    with ctl.settings.open("a") as file:
        file.write(f'modules = ["{name}"]\n')
    shared = ("--source", source, "--this-machine", "--json")
    out = tmp_path / "out"
    got, reply, _ = ctl("propose", "--config", tmp_path / "base", "--out", out, *shared)
    assert got == status
    if status:
        assert "have no module tapes" in reply["error"]
        return
    assert configs.read(out)["CONFIG_TAPE"] == "m"
    _, reply, _ = ctl("review", "--base", tmp_path / "base", "--config", tmp_path / "new", *shared)
    assert reply["findings"][0]["message"] == f"this machine needs it for {name} in build.modules"


def test_a_remark_does_not_hide_a_setting(reviewed):
    status, reply = reviewed(BASE, BASE + REMARK)
    assert (status, severities(reply)) == (1, [("RANDOMIZE_BASE", "block")])
    assert configs.parse(REMARK, "a fragment") == {"CONFIG_RANDOMIZE_BASE": "n"}


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("  CONFIG_DEBUG_INFO_BTF=y", [("DEBUG_INFO_BTF", "block")]),
        ("  CONFIG_PSI=y", []),  # which it is by default
    ],
)
def test_review_names_a_line_that_kbuild_would_ignore(reviewed, line, expected):
    _, reply = reviewed(f"{BASE}{line.strip()}\n", f"{BASE}{line}\n")
    assert (reply["changes"], severities(reply)) == ([], expected)


@pytest.fixture
def arch_folders(source):
    own = {"arm": "VFP", "arm64": "ARM64_PAN", "riscv": "RISCV_SBI", "x86": "X86_MSR"}
    for arch, symbol in own.items():
        shared = "SMP" if arch in ("x86", "riscv") else "ARCH_SUNXI"
        text = "".join(f"config {name}\n\tbool\n" for name in (symbol, shared, "MODULES"))
        write_tree(source, {f"arch/{arch}/Kconfig": text})


@pytest.mark.parametrize(
    ("text", "words", "expected"),
    [
        ("CONFIG_ARM64=y", (), "arm64"),
        ("CONFIG_ARCH_SUNXI=y\nCONFIG_ARM64_PAN=y", (), "arm64"),
        ("CONFIG_SMP=y\n# CONFIG_RISCV_SBI is not set", (), "riscv"),
        ("# Linux/arm64 6.1.0 Kernel Configuration", (), "arm64"),
        ("CONFIG_ARCH_SUNXI=y", ("--arch", "arm64"), "arm64"),
        ("", (), this_arch().kbuild),
    ],
)
def test_the_architecture_is_the_configs(propose, arch_folders, tmp_path, text, words, expected):
    assert propose(f"{text}\n{BASE}", *words)[0] == 0
    assert f"# Linux/{expected} " in (tmp_path / "out").read_text()


@pytest.mark.parametrize(
    ("text", "words", "message"),
    [
        ("CONFIG_ARM=y", (), "is for 32-bit arm"),
        ("CONFIG_ARM=y", ("--arch", "x86_64"), "is for 32-bit arm"),
        ("CONFIG_RISCV=y\nCONFIG_ARCH_RV32I=y", (), "is for 32-bit riscv"),
        ("# CONFIG_64BIT is not set", (), "is for a 32-bit machine"),
        ("# Linux/sparc64 6.1.0 Kernel Configuration", (), "is for sparc64"),
        ("CONFIG_ARCH_SUNXI=y\nCONFIG_VFP=y", (), "its symbols are those of arm"),
        ("CONFIG_ARCH_SUNXI=y", (), "its symbols are those of arm or arm64"),
        ("CONFIG_SMP=y", (), "its symbols are those of riscv or x86"),
    ],
)
def test_another_architecture_is_refused(propose, arch_folders, text, words, message):
    status, reply = propose(f"{text}\n{BASE}", *words)
    assert (status, message in reply["error"]) == (2, True)


def test_review_refuses_a_defconfig_for_another_architecture_than_the_base(reviewed, arch_folders):
    status, reply = reviewed("CONFIG_X86_64=y\n", "CONFIG_ARM64_PAN=y\n")
    assert (status, "give --arch" in reply["hint"]) == (2, True)
