import io
import shutil
import tarfile

import pytest

from autoosd.build import bundle
from autoosd.build.builder import BuildSpec
from autoosd.build.kernels import Kernels
from autoosd.build.native import NativeBuilder
from autoosd.build.sanitize import sanitize
from autoosd.errors import AutoosdError, InputError, KernelError
from autoosd.host.arch import this_arch
from tests.conftest import quietly, spec

STOCK = {"CONFIG_MODULES": "y"}


@pytest.fixture
def kernels(tmp_path):
    (tmp_path / "lib/modules/6.1.0-stock").mkdir(parents=True)
    return Kernels(tmp_path / "board", tmp_path / "lib/modules")


def test_the_cut_keeps_only_the_modules_in_use(builder):
    config = builder.cut(STOCK, {"nic"})
    assert (config["CONFIG_NIC"], config["CONFIG_TAPE"]) == ("m", "n")


def test_the_count_of_objects_runs_on_from_the_image_to_the_modules(builder):
    counts = []
    builder.build(STOCK, counts.append, {"nic", "tape"})
    assert counts == [1, 2, 3]


def test_no_config_is_built_twice_until_the_source_changes(builder, source, tmp_path):
    def builds():
        return (tmp_path / "cache/objects/calls").read_text().count("Image")

    before = sorted(source.rglob("*"))
    assert builder.build(STOCK, quietly) == builder.build(STOCK, quietly)
    assert (builds(), sorted(source.rglob("*"))) == (1, before)
    (source / "patch.c").touch()
    NativeBuilder(source, this_arch(), tmp_path / "cache").build(STOCK, quietly)
    assert builds() == 2


@pytest.mark.parametrize("name", ["used", "my linux"])
def test_a_tree_that_kbuild_would_refuse_is_copied_and_left_alone(source, tmp_path, name):
    tree = source.rename(tmp_path / name)
    (tree / ".config").write_text("mine")
    builder = NativeBuilder(tree, this_arch(), tmp_path / "cache")
    assert builder.resolve(STOCK)["CONFIG_PSI"] == "y"
    assert (tree / ".config").read_text() == "mine"


def test_a_tarball_is_a_source(source, tmp_path):
    tarball = shutil.make_archive(str(tmp_path / "my linux"), "xztar", tmp_path, "linux")
    builder = NativeBuilder(tmp_path / tarball, this_arch(), tmp_path / "cache")
    assert builder.toolchain().version == "6.1.7"


@pytest.mark.parametrize(
    ("name", "message"),
    [("absent", "does not exist"), (".", "is not a kernel source"), ("x", "not a whole tarball")],
)
def test_what_is_no_source(tmp_path, name, message):
    (tmp_path / "x").write_text("text")
    with pytest.raises(InputError, match=message):
        NativeBuilder(tmp_path / name, this_arch(), tmp_path / "cache").toolchain()


def test_a_failed_build_names_the_error_and_the_log(builder):
    with pytest.raises(KernelError, match=r"main.c:3:1: error: this does not compile; see .*\.log"):
        builder.build({"CONFIG_MISCOMPILE": "y"}, quietly)


def test_a_full_disk_is_not_blamed_on_the_config(builder, source):
    (source / "disk_is_full").touch()
    with pytest.raises(AutoosdError, match=r"disk filled up .*; free some space") as raised:
        builder.build(STOCK, quietly)
    assert not isinstance(raised.value, KernelError)


def test_no_build_starts_on_a_disk_that_it_would_fill(builder, monkeypatch):
    monkeypatch.setattr("autoosd.build.native.BUILD_SPACE_MIB", 1 << 40)
    with pytest.raises(AutoosdError, match="the disk is too full"):
        builder.build(STOCK, quietly)


def test_strings_that_could_run_commands_or_read_files_are_dropped():
    kept = {"CONFIG_A": "y", "CONFIG_LSM": '"yama,apparmor"'}
    dropped = {
        "CONFIG_INITRAMFS_SOURCE": '"/etc"',
        "CONFIG_SYSTEM_TRUSTED_KEYS": '"debian/certs/key.pem"',
        "CONFIG_CMDLINE": '"$(shell id)"',
        "CONFIG_DEFAULT_HOSTNAME": '"`id`"',
    }
    assert sanitize(kept | dropped) == kept


def test_a_kernel_gets_its_own_module_directory_and_is_cleaned_away(builder, kernels, tmp_path):
    config = builder.resolve(STOCK)
    kernel = kernels.install(
        builder.build(config, quietly), spec(config), {"nic"}, with_initrd=False
    )
    modules = tmp_path / "lib/modules"
    assert (modules / kernel.release / "kernel/nic.ko").exists()
    kernels.remove_all_but([kernel])
    assert kernels.find(spec(config)) == kernel
    kernels.remove_all_but([])
    assert kernels.find(spec(config)) is None
    assert [path.name for path in modules.iterdir()] == ["6.1.0-stock"]


def test_the_board_checks_what_comes_back(builder, kernels):
    config = builder.resolve(STOCK)
    built = builder.build(config, quietly)
    with pytest.raises(KernelError, match=r"another config \(CONFIG_PSI=y\)"):
        kernels.install(built, spec(config | {"CONFIG_PSI": "n"}), {"nic"}, with_initrd=False)
    with pytest.raises(KernelError, match="lacks modules that are in use: zfs"):
        kernels.install(built, spec(config), {"nic", "zfs"}, with_initrd=False)
    assert kernels.find(spec(config)) is None


def test_a_bundle_cannot_take_the_place_of_the_stock_modules(builder, kernels, tmp_path):
    (tmp_path / "config").write_text("CONFIG_MODULES=y\n")
    parts = {"config": tmp_path / "config", "image": tmp_path / "config", "modules": tmp_path / "x"}
    bundle.pack(tmp_path / "b.tar", "6.1.0-stock", **parts)
    with pytest.raises(KernelError, match=r"calls itself 6\.1\.0-stock"):
        kernels.install(tmp_path / "b.tar", spec(STOCK), (), with_initrd=False)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("../out", tarfile.REGTYPE),
        ("modules/../../out", tarfile.REGTYPE),
        ("image", tarfile.SYMTYPE),
    ],
)
def test_a_bundle_holds_only_plain_files_in_its_own_folder(tmp_path, name, kind):
    with tarfile.open(tmp_path / "b.tar", "w") as tar:
        member = tarfile.TarInfo(name)
        member.type, member.linkname = kind, "../out"
        tar.addfile(member, io.BytesIO())
    with pytest.raises(KernelError, match="damaged: it holds"):
        bundle.unpack(tmp_path / "b.tar", tmp_path / "kernel")
    assert [path.name for path in tmp_path.iterdir()] == ["b.tar"]


def test_a_kernel_is_found_only_for_its_own_source_and_compiler(builder, source, kernels, tmp_path):
    config, old = builder.resolve(STOCK), builder.toolchain()
    kernel = kernels.install(builder.build(config, quietly), BuildSpec(old, config), (), False)
    copy = shutil.copytree(source, tmp_path / "copy")
    same = NativeBuilder(copy, this_arch(), tmp_path / "cache").toolchain()
    (copy / "fix.c").write_text("a fix that keeps the version")
    patched = NativeBuilder(copy, this_arch(), tmp_path / "cache").toolchain()
    toolchains = (same, patched, old.but(compiler="gcc 99"))
    assert [kernels.find(BuildSpec(each, config)) for each in toolchains] == [kernel, None, None]
