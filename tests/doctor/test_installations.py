"""What doctor says of installations, each a made-up /sys, /proc and /etc."""

from collections import namedtuple

import pytest

from autoosd.doctor import Doctor, run_check, tunable_stages
from autoosd.host import installation, kernel, process
from autoosd.settings import Settings
from tests.conftest import write_tree

LUKS_UNDER_LVM = {
    "sys/block/dm-0/dm/uuid": "CRYPT-LUKS2-1234-sda3_crypt",
    "sys/block/dm-0/dm/name": "sda3_crypt",
    "sys/block/dm-0/holders/dm-1": "",
    "sys/block/dm-1/dm/uuid": "LVM-abcd",
    "sys/block/dm-1/dm/name": "vg-root",
    "proc/mounts": "/dev/mapper/vg-root / ext4 rw 0 0",
}
SPIN_TABLE = {
    f"sys/firmware/devicetree/base/cpus/cpu@{n}/enable-method": "spin-table\0" for n in "01"
}
SECURE_BOOT = {installation._SECURE_BOOT: "\x06\0\0\0\x01"}
SELINUXFS = {"sys/fs/selinux/enforce": "0"}  # as it is with no policy loaded
LOCKDOWN = {"sys/kernel/security/lockdown": "none [integrity] confidentiality"}
DKMS = {f"lib/modules/{kernel.release()}/updates/dkms/v4l2-loop.ko.xz": ""}


def crypttab(rest):
    return LUKS_UNDER_LVM | {"etc/crypttab": f"# <name> <device>\n\nsda3_crypt UUID=1 {rest}\n"}


@pytest.mark.parametrize(
    ("tree", "settings", "kinds", "said"),
    [
        ({}, {}, 3, ""),
        (LUKS_UNDER_LVM, {}, 1, "passphrase of sda3_crypt"),
        (LUKS_UNDER_LVM | {"proc/mounts": "/dev/sda1 / ext4 rw 0 0"}, {}, 3, ""),
        (LUKS_UNDER_LVM | {"sys/block/dm-0/dm/uuid": "CRYPT-VERITY-1"}, {}, 3, ""),
        (crypttab(""), {}, 1, "passphrase"),
        (crypttab("none luks,discard"), {}, 1, "passphrase"),
        (crypttab("- fido2-device=auto"), {}, 1, "passphrase"),
        (crypttab("none luks"), {"stock": {"unlocks_itself": True}}, 3, ""),
        (crypttab("/etc/key luks"), {}, 3, ""),
        (crypttab("none luks,tpm2-device=auto"), {}, 3, ""),
        (SPIN_TABLE, {}, 1, "Raspberry Pi"),
        ({"proc/sys/kernel/kexec_load_disabled": "1"}, {}, 1, "kexec_load_disabled"),
        ({"proc/sys/kernel/kexec_load_limit_reboot": "0"}, {}, 1, "limit_reboot"),
        (SECURE_BOOT, {}, 2, "Secure Boot lets only signed"),
        ({installation._SECURE_BOOT: "\x06\0\0\0\0"}, {}, 3, ""),
        (LOCKDOWN, {}, 2, "lockdown lets only signed"),
        (LOCKDOWN | {"config": "CONFIG_KEXEC=y"}, {}, 1, "only kexec_file_load"),
        ({"config": "CONFIG_KEXEC=y"}, {}, 1, "install kexec-tools"),
        ({"config": "CONFIG_KEXEC_FILE=y\nCONFIG_KEXEC_SIG_FORCE=y"}, {}, 2, "only signed"),
        (DKMS, {}, 2, "would lack v4l2_loop"),
        (DKMS, {"build": {"forgo": ["v4l2-loop"]}}, 3, ""),
        ({"sys/module/zfs/taint": "POE"}, {"build": {"forgo": ["zfs"]}}, 2, "would lack zfs"),
        (SELINUXFS | {"sys/fs/selinux/class/process/index": "2"}, {}, 2, "policycoreutils"),
        (SELINUXFS, {}, 3, ""),
    ],
)
def test_each_obstacle_is_named_with_what_remains(
    tmp_path, monkeypatch, tree, settings, kinds, said
):
    write_tree(tmp_path, {"sys/kernel/kexec_loaded": "0", "config": "CONFIG_KEXEC_FILE=y"} | tree)
    monkeypatch.setattr(process, "which", lambda program: None)
    stock = {"config": tmp_path / "config"} | settings.get("stock", {})
    doctor = Doctor(Settings.load(settings | {"stock": stock}), root=tmp_path)
    for_jumps = (doctor.kexec.unlocking, doctor.kexec.kexec)
    for_builds = (doctor.kexec.lockdown, doctor.build.modules, doctor.kexec.selinux)
    checks = [run_check(check, "cmdline") for check in for_jumps]
    checks += [run_check(check, "kconfig") for check in for_builds]
    assert len(tunable_stages(checks)) == kinds
    assert said in " ".join(f"{c.detail} {c.remedy}" for c in checks if not c.ok)


def test_a_read_only_root_with_a_writable_var_tunes_all_but_kconfig(ctl, monkeypatch):
    monkeypatch.setattr(installation, "is_read_only", lambda path: path == kernel.MODULES_DIR)
    monkeypatch.setattr(kernel, "out_of_tree_modules", lambda root: set())
    monkeypatch.setattr(installation, "added_modules", lambda release, root: set())
    monkeypatch.setattr("autoosd.build.origin.find", lambda release, cache_dir: None)
    shown = " ".join(ctl("doctor")[1].split())
    assert "/lib/modules is read-only" in shown
    assert "before udev starts only Kconfig symbols need this" in shown


@pytest.mark.parametrize(
    ("fstype", "options", "volatile"),
    [("ext4", "rw", False), ("tmpfs", "rw", True), ("overlay", "rw,upperdir=/dev/shm", True)],
)
def test_state_in_memory_is_found_out(tmp_path, monkeypatch, fstype, options, volatile):
    mount = namedtuple("mount", "mountpoint fstype opts")
    mounts = [mount("/", "ext4", "rw"), mount(str(tmp_path), "xfs", "rw")]
    mounts.append(mount(str(tmp_path), fstype, options))
    monkeypatch.setattr("psutil.disk_partitions", lambda all: mounts)
    assert installation.is_volatile(tmp_path / "autoosd") == volatile


def test_a_defence_that_the_compiler_cannot_build_stops_builds_until_it_is_traded(source, tmp_path):
    (tmp_path / "config").write_text("CONFIG_MODULES=y\nCONFIG_CFI_CLANG=y\nCONFIG_RUST=y\n")
    build = {"source": source, "cache_dir": tmp_path / "cache", "user": "root"}
    tables = {"build": build, "stock": {"config": tmp_path / "config"}}
    refusal = run_check(Doctor(Settings.load(tables)).build.toolchain, "kconfig")
    assert (refusal.ok, refusal.detail[-18:]) == (False, ": CONFIG_CFI_CLANG")
    tables["security"] = {"policy": "trade", "trade": ["CONFIG_CFI_CLANG"]}
    assert Doctor(Settings.load(tables)).build.toolchain().endswith("; no Rust")
