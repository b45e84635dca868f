"""Building only some modules of an uncut config, and adding others later."""

import os
import random
import shutil
import subprocess
from argparse import Namespace
from contextlib import closing
from pathlib import Path

import pytest

from autoosd.build import baseline, bundle, needs
from autoosd.build.builder import BuildSpec
from autoosd.build.kernels import Kernels
from autoosd.build.modules import ModuleList
from autoosd.campaign import opening
from autoosd.cli import modules as command
from autoosd.deploy.record import Promotion, stored
from autoosd.deploy.tuning import Tuning
from autoosd.errors import AutoosdError, InputError, KernelError
from autoosd.experiment import Experiment
from autoosd.host import installation, process
from autoosd.machine.snapshot import Snapshot
from autoosd.settings import Settings
from autoosd.trial.records import Request, Trial
from autoosd.trial.store import Store
from tests import fakes
from tests.conftest import quietly, spec, write_tree
from tests.fakes import CONFIG, World

STOCK = {"CONFIG_MODULES": "y"}
MACROS = """
#define EXPORT_SYMBOL_GPL(name)
#define MODULE_ALIAS_CRYPTO(name)
#define INFO(name, text) static const char name[] __attribute__((section(".modinfo"), used)) = text
"""
CALLS_TAPE = "int rewind_tape(void); int probe(void) { return rewind_tape(); }"


@pytest.fixture
def kernels(tmp_path):
    (tmp_path / "lib/modules").mkdir(parents=True)
    return Kernels(tmp_path / "board", tmp_path / "lib/modules")


@pytest.fixture
def built(builder, tmp_path):
    """Builds, and gives the modules in the bundle and the calls of make that compiled modules."""

    def build(modules, config=STOCK):
        bundle.unpack(builder.build(config, quietly, modules), tmp_path / "unpacked")
        calls = (tmp_path / "cache/objects/calls").read_text().splitlines()
        names = sorted(path.stem for path in (tmp_path / "unpacked").rglob("*.ko"))
        return names, [call for call in calls if call.endswith((".ko", " modules"))]

    return build


def test_the_baseline_keeps_the_modules_that_are_not_in_use(builder):
    config = baseline.from_stock(STOCK | {"CONFIG_TAPE": "m"}, builder, btf=False)
    assert config == builder.resolve(STOCK)
    assert config["CONFIG_TAPE"] == "m"


def test_only_the_modules_that_were_asked_for_are_built(built):
    assert built({"nic"}) == (["nic"], ["nic.ko"])


def test_a_config_without_modules_is_built_once_for_any_list(builder):
    built_in = STOCK | {"CONFIG_NIC": "y", "CONFIG_TAPE": "n"}
    assert builder.build(built_in, quietly, {"nic"}) == builder.build(built_in, quietly)
    assert builder.build(STOCK, quietly, {"nic"}) != builder.build(STOCK, quietly)


def test_named_dependencies_take_one_call(built, source):
    (source / "nic.c").write_text(CALLS_TAPE)
    (source / "tape.c").write_text("int rewind_tape(void) { return 0; }")
    assert built({"nic", "tape"}) == (["nic", "tape"], ["nic.ko tape.ko"])


def test_a_module_that_is_built_in_or_off_is_no_target(built):
    config = STOCK | {"CONFIG_NIC": "y", "CONFIG_TAPE": "n", "CONFIG_FAST_QUEUE": "m"}
    assert built({"nic", "tape"}, config) == ([], [])


@pytest.mark.parametrize(
    ("nic", "tape"),
    [
        (CALLS_TAPE, "int rewind_tape(void) { return 0; } EXPORT_SYMBOL_GPL(rewind_tape);"),
        ('INFO(a, "license=GPL"); INFO(b, "softdep=pre: tape");', ""),
        ('INFO(a, "softdep=post: crypto-lzt");', 'MODULE_ALIAS_CRYPTO("lzt");'),
    ],
)
def test_a_dependency_that_stock_lacks_is_found(built, source, nic, tape):
    (source / "nic.c").write_text(MACROS + nic)
    (source / "tape.c").write_text(MACROS + tape)
    config = STOCK | {"CONFIG_FAST_QUEUE": "m"}
    assert built({"nic"}, config) == (["nic", "tape"], ["nic.ko", "nic.ko tape.ko"])


def test_an_export_that_no_search_finds_has_all_modules_built(built, source):
    (source / "nic.c").write_text(CALLS_TAPE)
    (source / "tape.c").write_text("int rewind_tape(void) { return 0; }")
    names, calls = built({"nic"})
    assert (names, calls[-1].split()[-1]) == (["nic", "tape"], "modules")


def test_a_module_that_is_no_single_target_has_all_modules_built(built, source):
    (source / "has_no_single_targets").touch()
    assert built({"nic"})[0] == ["nic", "tape"]


def test_a_module_that_does_not_compile_fails_the_build(built, source):
    (source / "nic.c").write_text("not C")
    with pytest.raises(KernelError, match=r"nic\.c:1:1: error"):
        built({"nic"})


def test_a_listing_gives_kbuilds_order_whatever_its_shape():
    chance = random.Random(0)

    def directory(path, depth, lines, order):
        for number in range(chance.randrange(5)):
            if depth and chance.random() < 0.5:
                lines.append(f"module-list {path} {path}/d{number}/modules.order")
                directory(f"{path}/d{number}", depth - 1, lines, order)
            else:
                lines.append(f"module-list {path} {path}/m-{len(order)}.o")
                lines.append(f"{lines[-1]} {path}/../part.o")
                order.append(f"{path}/m-{len(order)}.ko".removeprefix("./"))

    for _ in range(200):
        lines, order = ["a warning", "module-list top ./modules.order"], []
        directory(".", 3, lines, order)
        listed = ModuleList("\n".join(lines), Path("/nonexistent"))
        assert listed.targets == order
        assert listed.named(f"m_{number}" for number in range(len(order))) == set(order)


def test_a_directory_is_not_asked_for_the_targets_of_one_that_its_parent_lists():
    listing = """
module-list top ./modules.order
module-list . drivers/modules.order
module-list drivers drivers/input/serio/modules.order
module-list drivers drivers/input/modules.order
module-list drivers/input/serio drivers/input/serio/serio_raw.o
module-list drivers/input drivers/input/evdev.o
module-list drivers/input drivers/input/mouse/modules.order
module-list drivers/input/mouse drivers/input/mouse/psmouse.o
"""
    listed = ModuleList(listing, Path("/nonexistent"))
    misrouted = [("drivers/input", "drivers/input/serio/serio_raw.ko")]
    assert list(listed.misrouted(listed.targets)) == misrouted


def test_more_modules_join_the_installed_image(builder, kernels, tmp_path):
    config = builder.resolve(STOCK)
    kernel = kernels.install(builder.build(config, quietly, {"nic"}), spec(config), {"nic"}, False)
    assert kernels.find(spec(config), {"nic"}) == kernel
    assert kernels.find(spec(config), {"tape"}) is kernels.find(spec(config), None) is None
    shutil.rmtree(tmp_path / "cache/objects")  # and with them the signing key
    assert (
        kernels.install(builder.build(config, quietly, {"tape"}), spec(config), (), False) == kernel
    )
    assert kernels.find(spec(config), {"nic", "tape"}) == kernel
    dependencies = (tmp_path / "lib/modules" / kernel.release / "modules.dep").read_text()
    assert sorted(dependencies.split()) == ["kernel/nic.ko:", "kernel/tape.ko:"]
    kernels.add_modules(builder.build(config, quietly), spec(config))
    assert kernels.find(spec(config), None) == kernel


def test_modules_with_another_signing_key_are_refused(builder, kernels, tmp_path):
    config = builder.resolve(STOCK)
    kernel = kernels.install(builder.build(config, quietly, {"nic"}), spec(config), {"nic"}, False)
    shutil.rmtree(tmp_path / "cache")
    with pytest.raises(AutoosdError, match="built for another image"):
        kernels.add_modules(builder.build(config, quietly, {"tape"}), spec(config))
    assert kernels.find(spec(config), {"nic"}) == kernel
    assert not list((tmp_path / "lib/modules").rglob("tape.ko"))


def test_a_kernel_of_an_earlier_release_has_all_its_modules(builder, kernels, tmp_path):
    config = builder.resolve(STOCK)
    kernel = kernels.install(builder.build(config, quietly), spec(config), (), False)
    next((tmp_path / "board").rglob("requested")).unlink()
    assert kernels.find(spec(config), None) == kernel


def test_a_campaign_builds_the_modules_that_it_wants(tmp_path):
    world = World(tmp_path, trials=2, stock=CONFIG | {"CONFIG_NIC": "m"})
    world.run()
    assert world.builder.asked_for == ["nic"]


def test_a_new_campaign_has_an_uncut_baseline(builder, source, tmp_path, monkeypatch):
    write_tree(source, {"drivers/Makefile": "obj-$(CONFIG_TAPE) += usb-storage.o\n"})
    (tmp_path / "stock").write_text("CONFIG_MODULES=y\nCONFIG_NIC=m\nCONFIG_TAPE=m\n")
    tables = {"stock": {"config": tmp_path / "stock"}, "build": {"modules": ["usb-storage"]}}
    monkeypatch.setattr(opening, "_stages", lambda *facts: ["kconfig"])
    monkeypatch.setattr(opening, "driver_modules", lambda device: set())
    monkeypatch.setattr(opening, "choose_builder", lambda settings: builder)
    monkeypatch.setattr(opening.image, "stock_kernel", lambda *facts, **more: fakes.STOCK)
    monkeypatch.setattr(opening.image, "stock_identity", lambda settings: "stock")
    monkeypatch.setattr(opening.kernel, "loaded_modules", lambda: {"nic"})
    with closing(Store(tmp_path / "state", writable=True)) as store:
        store.remember_modules({"seen_once"})
        alone = opening.new_campaign(store, Settings.load(tables), Request())
        leased = opening.new_campaign(store, Settings.load(tables), Request(modules=["of_class"]))
        assert store.config(alone.baseline)["CONFIG_TAPE"] == "m"
        tables["build"]["modules"] = ["usb-storag"]
        with pytest.raises(InputError, match="no module usb-storag;"):
            opening.new_campaign(store, Settings.load(tables), Request())
    alone, leased = alone.setup, leased.setup
    assert alone.modules == leased.modules == ["nic", "usb_storage"]
    assert {*alone.modules, "seen_once"} <= set(alone.wanted_modules)
    assert set(alone.wanted_modules) ^ set(leased.wanted_modules) == {"seen_once", "of_class"}


def test_the_promoted_kernel_gets_the_modules_that_the_user_names(
    builder, kernels, tmp_path, monkeypatch
):
    monkeypatch.setattr(command, "choose_builder", lambda settings, release: builder)
    monkeypatch.setattr(command, "Kernels", lambda cache_dir, additions: kernels)

    def add(*names, all=False):
        places = {"settings": Path(os.devnull), "state_dir": tmp_path / "state"}
        return command.add(Namespace(names=names, all=all, **places)).data["added"]

    config = builder.resolve(STOCK | {"CONFIG_FAST_QUEUE": "m"})
    kernel = kernels.install(
        builder.build(config, quietly, {"nic"}), BuildSpec(builder.toolchain(), config), (), False
    )
    with World(tmp_path / "state").store() as store:
        digest = store.save_config(config)
        experiment = Experiment(campaign=1, wave=1, advisor="", own=[], config=digest)
        store.save(trial := Trial(experiment=experiment))
        tuning = Tuning.of(store.campaign(), trial)
    with pytest.raises(AutoosdError, match="no built kernel is promoted"):
        add("tape")
    promotion = Promotion(tuning=tuning, kernel=kernel, stock="", needs=Snapshot())
    stored(tmp_path / "state").save(promotion)
    assert add("tape", "nic") == ["tape"]
    assert add(all=True) == ["fast_queue"]
    assert kernel.is_intact()
    for names, message in (["zfs"], "has no zfs"), (["a;b"], "not a module's"), ([], "either"):
        with pytest.raises(InputError, match=message):
            add(*names)


def test_a_machine_wants_what_it_uses_what_its_boot_loads_and_their_helpers(tmp_path):
    infos = {
        "ext4": ["softdep=pre: crc32c"],
        "crc32c-intel": ["alias=crc32c"],
        "xfs": ["alias=fs-xfs"],
        "xts": ["alias=crypto-xts"],
        **{name: [] for name in ("dm-raid", "raid1", "nvme", "vfio", "bonding", "tape", "floppy")},
    }
    folder = tmp_path / "lib/modules/6.1.7/kernel"
    folder.mkdir(parents=True)
    for name, fields in infos.items():
        code = MACROS + "".join(f'INFO(i{n}, "{text}");' for n, text in enumerate([*fields, "a=b"]))
        gcc = ["gcc", "-c", "-xc", "-", "-o", folder / f"{name}.ko"]
        subprocess.run(gcc, input=code, text=True, check=True)
    process.run(["depmod", "-b", tmp_path, "6.1.7"])
    for name, text in {
        "etc/initramfs-tools/modules": "# tape\nraid1 max_queued_requests=8\n--remove\n",
        "etc/dracut.conf.d/lvm.conf": 'add_drivers+=" dm-raid nvme "\n#add_drivers+=" tape "\n',
        "etc/modules-load.d/net.conf": "; floppy\nbonding\nunknown\n",
        "etc/fstab": "# /dev/fd0 /a floppy\nLABEL=b /srv xfs noauto 0 0\n",
        "proc/cmdline": "ro rd.driver.pre=vfio,absent quiet",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    expected = "bonding crc32c_intel dm_raid ext4 nvme raid1 vfio xfs xts"
    assert needs.wanted({"ext4"}, tmp_path, "6.1.7") == expected.split()


def test_under_selinux_depmod_reads_only_what_has_the_label_of_modules(
    builder, kernels, tmp_path, monkeypatch
):
    config = builder.resolve(STOCK)
    archive, run, calls = builder.build(config, quietly, {"nic"}), process.run, []

    def noting(argv, **options):
        calls.append(argv)
        if "dracut" in argv:
            assert Path(argv[1].removeprefix("TMPDIR=")).is_dir()
            argv[-2].touch()
        return run(argv, **options) if argv[0] == "depmod" else ""

    monkeypatch.setattr(installation, "has_selinux", lambda: True)
    monkeypatch.setattr("autoosd.build.kernels.initramfs_tool", lambda: "dracut")
    monkeypatch.setattr(process, "run", noting)
    kernel = kernels.install(archive, spec(config), {"nic"}, with_initrd=True)
    scratch = tmp_path / "lib/modules" / kernel.release / ".initramfs"
    assert [argv[0] for argv in calls] == ["restorecon", "depmod", "env", "chcon"]
    assert (calls[2][1], scratch.exists()) == (f"TMPDIR={scratch}", False)
