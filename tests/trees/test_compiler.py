"""The compiler's options and distcc, with the real Kbuild."""

import shutil
from dataclasses import replace

import pytest

from autoosd.build import baseline, bundle
from autoosd.build.flags import LTO, MARCH, Flags, for_training
from autoosd.build.kconfig import config as configs
from autoosd.build.native import NativeBuilder
from autoosd.change import Change
from autoosd.host import process
from autoosd.host.arch import arch_named
from autoosd.search import proposal
from autoosd.settings import BuildSettings, Settings
from tests.build.distccd import distccd
from tests.conftest import quietly
from tests.trees.conftest import SERIES, builder_for, fetched

pytestmark = pytest.mark.long
SMALL = {f"CONFIG_{name}": "y" for name in ("64BIT", "EXPERT", "KERNEL_GZIP", "UNWINDER_GUESS")}
FIRST_WITH_RETURN_THUNKS = 150000  # Clang 15; Debian 12's default is 14
# QEMU's processor, and what a kernel needs to find it and the console.
VIRT_BOARDS = {
    "arm64": ("cortex-a57", ("SERIAL_AMBA_PL011", "SERIAL_AMBA_PL011_CONSOLE")),
    "riscv64": (
        "rv64",
        ("RISCV_ISA_FALLBACK", "SERIAL_8250", "SERIAL_8250_CONSOLE", "SERIAL_OF_PLATFORM"),
    ),
}


def with_clang(series):
    builder = builder_for(series)
    if not builder.compiler.for_lto():
        pytest.skip("it needs clang, lld and llvm")
    return builder


def image(built, folder):
    bundle.unpack(built, folder)
    return (folder / "image").read_bytes()


@pytest.mark.parametrize("series", SERIES)
def test_thin_lto_passes_the_gate_only_where_the_defences_survive_it(series):
    builder = with_clang(series)
    base = baseline.from_stock(configs.read(fetched(series) / "amd64.config"), builder, btf=False)

    def gated(config):
        context = proposal.new_context(Settings(), config, builder, {})
        return proposal.candidate(context, [Change(knob=LTO, new="thin")])

    found, clang = gated(base), builder.resolve(base | {LTO: "thin"})["CONFIG_CLANG_VERSION"]
    if int(clang) < FIRST_WITH_RETURN_THUNKS:
        assert "lowers a defence" in found.refused[0].why
        return
    assert found.config["CONFIG_LTO_CLANG_THIN"] == "y"
    assert (found.costs.defences, found.costs.unclassified) == ([], [])
    plugin = {"CONFIG_GCC_PLUGINS": "y", "CONFIG_GCC_PLUGIN_STACKLEAK": "y"}
    assert "lowers a defence" in gated(base | plugin).refused[0].why


def test_thin_lto_builds():
    builder = with_clang("6.1")
    config = builder.resolve(builder.complete(SMALL) | {LTO: "thin"})
    built = builder.build(config, quietly)
    # Kbuild makes this linker script only for LTO.
    assert "GEN     .tmp_initcalls.lds" in built.with_suffix(".log").read_text()


@pytest.mark.parametrize(
    ("arch", "march", "wanted", "unwanted"),
    [("x86", "x86-64-v3", "shlx", "xmm"), ("riscv", "zba_zbb", "sh3add", "fld")],
)
def test_the_compiler_uses_the_newer_integer_instructions(arch, march, wanted, unwanted, tmp_path):
    builder = builder_for("6.1", arch)
    if arch == "riscv" and not builder.compiler.prefix:
        pytest.skip("it needs gcc-riscv64-linux-gnu")
    config = builder.resolve(builder.complete(SMALL | {"CONFIG_MMU": "y"}) | {MARCH: march})
    kbuild = replace(builder._kbuild, kcflags=Flags.of(config).kcflags)
    (tmp_path / ".config").write_text(configs.render(config))
    kbuild.compile(tmp_path, ["lib/xarray.o"], tmp_path / "log", lambda: None)
    code = process.run([builder.compiler.binutil("objdump"), "-d", tmp_path / "lib/xarray.o"])
    assert (wanted in code, unwanted in code) == (True, False)


def test_a_kernel_from_a_distcc_server_that_dies_midway_is_the_local_one(tmp_path):
    def build(servers, progress):
        shutil.rmtree(tmp_path / "cache", ignore_errors=True)
        settings = BuildSettings(distcc=servers)
        builder = NativeBuilder(
            fetched("6.1") / "linux", arch_named("x86"), tmp_path / "cache", settings
        )
        return image(builder.build(builder.complete(SMALL), progress), tmp_path / "unpacked")

    with distccd() as server:
        shared = build([server.address], lambda objects: objects == 250 and server.kill())
        assert (server.compiled > 200, server.process.poll() is not None) == (True, True)
    assert shared == build([], quietly)


@pytest.mark.parametrize("arch", VIRT_BOARDS)
def test_a_training_kernel_boots(arch, tmp_path):
    builder, (cpu, console) = builder_for("6.12", arch), VIRT_BOARDS[arch]
    qemu = f"qemu-system-{arch_named(arch).triplet}"
    if not (builder.compiler.prefix and process.which(qemu)):
        pytest.skip(f"it needs `scripts/setup {arch}`")
    # STRICT_KERNEL_RWX pads the sections, which puts the counters far from the code.
    wanted = ("MMU", "STRICT_KERNEL_RWX", "PRINTK", "TTY", *console)
    small = builder.complete(SMALL | {f"CONFIG_{name}": "y" for name in wanted})
    training = for_training(small, builder)
    assert training["CONFIG_GCOV_PROFILE_ALL"] == "y"
    bundle.unpack(builder.build(training, quietly), tmp_path)
    machine = ["-machine", "virt", "-cpu", cpu, "-nodefaults", "-display", "none", "-no-reboot"]
    kernel = ["-kernel", tmp_path / "image", "-append", "panic=-1", "-serial", "stdio"]
    assert "No working init found" in process.run([qemu, *machine, *kernel], timeout=60)
