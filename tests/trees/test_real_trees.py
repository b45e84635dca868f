"""The parser, the catalog and the policy against real kernels."""

import re
import subprocess
from dataclasses import replace
from functools import cache

import pytest

from autoosd.agent.advisor import MOST_CHANGES
from autoosd.agent.catalog_advisor import CatalogAdvisor
from autoosd.agent.cursor import Cursor
from autoosd.build import bootstrap, traps
from autoosd.build.kconfig import architecture
from autoosd.build.kconfig import config as configs
from autoosd.build.sanitize import RUNTIME_STRINGS, sanitize
from autoosd.change import Change
from autoosd.host.topology import Topology
from autoosd.knobs import tunables
from autoosd.knobs.catalog import entries
from autoosd.knobs.constraints import Constraints
from autoosd.knobs.gate import UNDONE
from autoosd.search import proposal
from autoosd.settings import Settings
from tests.trees.conftest import SERIES, builder_for, fetched

# In the catalog, and only in later sources.
NEWER = {"ARCH_HAS_PREEMPT_LAZY", "PREEMPT_LAZY", "KMALLOC_PARTITION_CACHES"}
OLDER = {"SPECULATION_MITIGATIONS"}
DEFCONFIGS = {
    "arm64": "arch/arm64/configs/defconfig",
    "riscv": "arch/riscv/configs/defconfig",
}


@cache
def context(series, arch="x86", **security):
    builder, folder = builder_for(series, arch), fetched(series)
    path = folder / "linux" / DEFCONFIGS[arch] if arch in DEFCONFIGS else folder / "amd64.config"
    settings = Settings.load({"security": security})
    return proposal.new_context(settings, builder.resolve(configs.read(path)), builder, {})


@cache
def matches(pattern, include, *folders, series=SERIES):
    found = set()
    for one in series:
        grep = ["grep", "-rhoP", f"--include={include}", pattern, *folders]
        done = subprocess.run(grep, cwd=fetched(one) / "linux", capture_output=True, text=True)
        found.update(done.stdout.split())
    return found


def catalog(prefix):
    """The catalog's changes, and one for each row of the table of tunables."""
    listed = [*entries(), *tunables.table()]
    return [Change.parse(text) for text in listed if text.startswith(prefix)]


@pytest.mark.parametrize("arch", ["x86", "arm64", "riscv"])
@pytest.mark.parametrize("series", SERIES)
def test_the_parser_agrees_with_the_kernel(series, arch):
    here = context(series, arch)
    options = here.kernel.options.values()
    assert len(options) > 1000
    assert any(o.value == "m" for o in options)
    assert any(o.choice for o in options)
    assert any(o.span for o in options)
    plain = [o for o in options if o.value in ("y", "m", "n")]
    differing = [o.knob for o in plain if o.value != here.config.get(o.knob, "n")]
    # kconfiglib has its own idea of `imply`.
    assert len(differing) < len(plain) / 200, differing


def test_every_symbol_in_the_catalog_exists():
    known = matches(r"^\s*(menu)?config \K\w+", "Kconfig*", ".")
    named = (f"{e.needs} {e.needs_any} {e.lists} {e.unless}" for e in entries().values())
    needed = set(" ".join([*named, *(row.needs for row in tunables.table().values())]).split())
    needed |= {change.knob.removeprefix("CONFIG_") for change in catalog("CONFIG_")}
    assert needed - known == NEWER | OLDER


def test_every_boot_parameter_in_the_catalog_exists():
    documented = matches(r"^\t\K[\w.-]+", "kernel-parameters.txt", "Documentation")
    folders = ("mm", "kernel", "drivers/nvme", "drivers/pci", "arch/x86/kernel")
    declared = matches(r'(module_param\w*\(|__setup\(")\K\w+', "*.c", *folders)
    missing = [
        change.name
        for change in catalog("cmdline:")
        if change.name not in documented and change.name.rpartition(".")[2] not in declared
    ]
    assert missing == []


def test_every_runtime_value_in_the_catalog_exists():
    names = matches(r'\.procname\s*=\s*"\K[\w-]+', "*.c", "kernel", "mm", "net", "fs", "ipc")
    assert [c.name for c in catalog("sysctl:") if c.name.rpartition(".")[2] not in names] == []
    folders = ("Documentation/ABI", "Documentation/admin-guide")
    words = matches(r"(?<=/|``)[a-z_]+\b", "*", *folders)
    words |= matches(
        r'(__ATTR|NETDEVICE_SHOW)\w*\(\K\w+|{ ?"\K\w+', "*.c", "net/core", "security/selinux"
    )
    words |= matches(
        r"gov_attr_rw\(\K\w+|DEVICE_ATTR\w*\(\K\w+", "*.c", "drivers/cpufreq", "drivers/cpuidle"
    )
    assert [c.name for c in catalog("sysfs:") if c.name.rpartition("/")[2] not in words] == []
    values = matches(r'(debugfs_create_\w+\("|SCHED_FEAT\()\K\w+', "*.[ch]", "kernel/sched")
    assert [c.name for c in catalog("sched:") if c.name.rpartition(".")[2] not in values] == []


@pytest.mark.parametrize("series", SERIES)
def test_any_documented_parameter_may_be_named(series):
    knobs = context(series).knobs
    assert "RCU" in knobs["cmdline:rcutree.blimit"].help
    assert sum(name.startswith("cmdline:") for name in knobs) > 700
    assert knobs.keys().isdisjoint(["cmdline:acpi", "cmdline:invented"])


# Below four processors, the page tables share one lock.
@pytest.mark.parametrize("processors", [2, 4])
@pytest.mark.parametrize("series", SERIES)
def test_debians_kernel_shrinks_to_a_few_processors_on_one_node(series, processors):
    known, here = Constraints(topology=Topology(processors=processors, nodes=1)), context(series)
    here = proposal.new_context(Settings(), here.config, here.resolver, {}, constraints=known)
    advised = CatalogAdvisor().advise(replace(here, first=False, stages=["kconfig"])).changes
    found = proposal.candidate(here, advised[:3])
    assert (found.refused, found.costs.defences, found.costs.unclassified) == ([], [], [])
    assert int(found.config["CONFIG_NR_CPUS"]) == processors
    assert found.config.get("CONFIG_NUMA", "n") == "n"


@pytest.mark.parametrize("series", SERIES)
def test_the_catalog_drags_nothing_along_that_is_forbidden_or_unclassified(series):
    here = context(series)
    harmless = (e for e in entries().values() if e.price in ("free", "feature"))
    moves = [move for move in map(here.move, harmless) if move and move.is_symbol]
    found = proposal.candidate(here, moves)
    assert len(found.changes) > 2 * MOST_CHANGES["kconfig"]
    refused = [r.change.knob for r in found.refused if r.why != UNDONE]
    assert refused == ["CONFIG_NETWORK_PHY_TIMESTAMPING"]  # it would take a PHY's driver along
    assert (found.costs.defences, found.costs.unclassified) == ([], [])


@pytest.mark.parametrize("series", SERIES)
def test_the_first_build_leaves_no_symbol_for_a_second(series):
    def symbols(config):
        here = proposal.new_context(Settings(), config, resolver, {})
        here = replace(here, stages=["kconfig"])
        return proposal.candidate(here, CatalogAdvisor().advise(here).changes)

    resolver = context(series).resolver
    first = symbols(resolver.resolve(context(series).config | {"CONFIG_LATENCYTOP": "y"}))
    taken = {change.assignment for change in first.changes}
    assert {"CONFIG_TICK_CPU_ACCOUNTING=y", "CONFIG_SCHEDSTATS=n"} <= taken
    assert (first.refused, symbols(first.config).changes) == ([], [])


def test_the_drivers_that_fedora_and_ubuntu_add_hold_back_nothing():
    added = "X86_EXTENDED_PLATFORM=y X86_UV=y X86_NUMACHIP=y SGI_GRU=m SGI_XP=m UV_MMTIMER=m"
    added += " UV_SYSFS=m DMA_CMA=y CMA=y DMA_NUMA_CMA=y MEDIA_CEC_SUPPORT=y CEC_GPIO=m"
    more = dict(f"CONFIG_{word}".split("=") for word in added.split())
    here, known = context("6.12"), Constraints(topology=Topology(processors=4, nodes=1))
    config = here.resolver.resolve(here.config | more)
    assert more.items() <= config.items()
    here = proposal.new_context(Settings(), config, here.resolver, {}, constraints=known)
    found = proposal.candidate(here, CatalogAdvisor().advise(here).changes)
    assert (found.costs.defences, found.costs.unclassified) == ([], [])
    gone = {change.name for change in found.changes if change.new == "n"}
    assert {"NUMA", "XEN_PV", "PREEMPT_DYNAMIC"} <= {name.removeprefix("CONFIG_") for name in gone}


@pytest.mark.parametrize("series", SERIES)
def test_each_defence_is_kept_and_can_be_traded_by_its_name(series):
    here = context(series)
    defences = (entry for entry in entries().values() if entry.price == "defence")
    moves = [move for move in map(here.move, defences) if move]
    assert len(moves) > 15
    assert proposal.candidate(here, moves).changes == []
    trading = context(series, policy="trade", trade=tuple(move.knob for move in moves))
    # A boot parameter has no effect beside the symbol that does the same.
    refused = proposal.candidate(trading, moves).refused
    assert [r for r in refused if r.why != UNDONE and "no effect" not in r.why] == []


def test_the_function_tracer_stays_for_bpf_lsm():
    changes = [Change.parse(f"CONFIG_{name}_TRACER=n") for name in ("STACK", "FUNCTION")]
    found = proposal.candidate(context("6.1"), changes)
    assert [(r.change.knob, "defence" in r.why) for r in found.refused] == [
        ("CONFIG_FUNCTION_TRACER", True)
    ]
    assert found.config["CONFIG_DYNAMIC_FTRACE_WITH_DIRECT_CALLS"] == "y"


def test_the_tree_sends_its_own_hardening_options():
    hardening = context("6.12").tree.hardening
    assert (hardening["CONFIG_UBSAN_BOUNDS"], hardening["CONFIG_LEGACY_PTYS"]) == ("y", "n")
    assert "CONFIG_X86_KERNEL_IBT" in hardening
    assert "CONFIG_ARM64_BTI" not in hardening


def test_each_architectures_defconfig_is_known_by_its_symbols():
    tree = fetched("6.12") / "linux"
    symbols = architecture.own_symbols(tree)
    names = {"x86": "x86_64_defconfig", "arm": "sunxi_defconfig"}
    for arch in ("x86", "arm", "arm64", "riscv"):
        config = configs.read(tree / "arch" / arch / "configs" / names.get(arch, "defconfig"))
        assert architecture.likeliest(config, symbols) == {arch}


def test_a_change_that_olddefconfig_undoes_is_reported():
    found = proposal.candidate(
        context("6.1"),
        [Change.parse("CONFIG_LRU_GEN_ENABLED=y"), Change.parse("CONFIG_LRU_GEN=n")],
    )
    assert [change.setting for change in found.changes] == ["CONFIG_LRU_GEN=n"]
    assert [(r.change.knob, r.why) for r in found.refused] == [("CONFIG_LRU_GEN_ENABLED", UNDONE)]


def test_options_appear_and_numbers_hold():
    cursor = Cursor(context("6.1"))
    assert cursor.describe("CONFIG_DEFAULT_BBR") is None
    assert (
        cursor.set([Change.parse("CONFIG_TCP_CONG_BBR=y"), Change.parse("CONFIG_LOG_BUF_SHIFT=18")])
        == []
    )
    assert re.search("congestion", cursor.describe("CONFIG_DEFAULT_BBR").choice)
    assert cursor.describe("CONFIG_LOG_BUF_SHIFT").value == "18"
    assert cursor.describe("CONFIG_RANDOMIZE_MEMORY_PHYSICAL_PADDING").alternatives == [
        "0x5",
        "0x14",
    ]


@pytest.mark.parametrize("arch", DEFCONFIGS)
def test_bootstrap_adds_kexec_and_a_watchdog_and_takes_nothing_away(ctl, tmp_path, arch):
    tree = fetched("6.12") / "linux"
    lacking = "CONFIG_KEXEC=n\nCONFIG_KEXEC_FILE=n\nCONFIG_WATCHDOG=n\n"
    (tmp_path / "vendor").write_text((tree / DEFCONFIGS[arch]).read_text() + lacking)
    words = ["bootstrap", "--source", tree, "--config", tmp_path / "vendor", "--arch", arch]
    status, reply, _ = ctl(*words, "--watchdog", "DW_WATCHDOG", "--dry-run", "--json")
    changes = {change["knob"]: change["new"] for change in reply["changes"]}
    assert (status, changes["CONFIG_KEXEC_FILE"], changes["CONFIG_DW_WATCHDOG"]) == (0, "y", "y")
    assert "n" not in changes.values()
    status, _, errors = ctl(*words, "--watchdog", "NO_SUCH_WDT", "--dry-run")
    assert (status, "cannot have CONFIG_NO_SUCH_WDT" in errors) == (2, True)
    assert bootstrap.watchdog_drivers(tree, ["snps,dw-wdt"]) == ["CONFIG_DW_WATCHDOG"]


def test_debians_own_compiler_loses_none_of_its_defences():
    stock = configs.read(fetched("6.1") / "amd64.config")
    assert traps.lost_defences(stock, builder_for("6.1").resolve(sanitize(stock))) == []


@pytest.mark.parametrize("series", SERIES)
def test_no_makefile_or_script_reads_a_string_that_is_kept(series):
    folders = "arch/x86 arch/arm64 arch/riscv block certs crypto drivers fs init kernel lib mm net"
    folders += " scripts security sound usr Makefile Kbuild"
    for include in ("Makefile*", "Kbuild*", "*.sh"):
        read = matches(r"CONFIG_\w+", include, *folders.split(), series=(series,))
        assert read
        assert not read & RUNTIME_STRINGS


@pytest.mark.parametrize("series", SERIES)
def test_no_string_counts_as_a_lost_defence(series):
    """As Fedora's path for TOMOYO did."""
    builder, debian = builder_for(series), context(series).config
    strings = {name: '"/usr/lib/other"' for name, value in debian.items() if value[0] == '"'}
    stock = builder.resolve(
        debian | {name: strings[name] for name in strings if name != "CONFIG_LSM"}
    )
    assert stock["CONFIG_SECURITY_TOMOYO_ACTIVATION_TRIGGER"] == '"/usr/lib/other"'
    assert traps.lost_defences(stock, builder.resolve(sanitize(stock))) == []
