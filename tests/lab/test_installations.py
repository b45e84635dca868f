"""Campaigns in guests that are installed as real machines are."""

import filecmp
import json

import pytest

from autoosd.host import files, process
from autoosd.lab import kernel
from autoosd.lab.disk import install_packages
from autoosd.lab.plan import Plan
from autoosd.lab.rig import Watch

pytestmark = pytest.mark.long
# No gain passes so wide a margin, which saves the boots that would confirm it.
BRIEF = ["campaign.sysctl = false", "bench.margin_percent = 50"]
DKMS_MODULE = {
    "dkms.conf": 'PACKAGE_NAME=hello\nPACKAGE_VERSION=1\nBUILT_MODULE_NAME="hello"\n'
    'DEST_MODULE_LOCATION="/updates"\n',
    "Makefile": "obj-m := hello.o\n",
    "hello.c": '#include <linux/module.h>\nMODULE_LICENSE("GPL");\n',
}
LVM_AND_DKMS = """
apt-get -qq install --no-install-recommends lvm2 dkms linux-headers-amd64
dkms install hello/1 -k "$(ls /lib/modules)"
echo hello >/etc/modules-load.d/hello.conf
update-initramfs -u
"""
MAKE_A_VOLUME = """
vgcreate --dataalignment 1M lab /dev/vdb
lvcreate --zero n --extents 100%FREE --name root lab
sed -i 's|^/dev/vda|/dev/mapper/lab-root|' /etc/fstab
sync
"""
# As on Fedora Server: the shutdown would end in an initramfs that has no kexec program.
DRACUT = """
mkdir -p /etc/dracut.conf.d
cat >/etc/dracut.conf.d/lab.conf <<END
dracutmodules+=" base dracut-systemd fs-lib kernel-modules lvm rootfs-block shutdown udev-rules "
compress=cat do_strip=no do_hardlink=no
END
apt-get -qq purge kexec-tools
apt-get -qq install --no-install-recommends dracut lvm2
dracut --force "/boot/initrd.img-$(ls /lib/modules)" "$(ls /lib/modules)"
"""
FOR_LVM_AND_KEXEC_FILE = ("MD", "CRYPTO", "CRYPTO_SHA256", "KEXEC_FILE")
FETCH = """
python3 -c 'import sys
from autoosd.build import origin
from autoosd.settings import CACHE_DIR
origin.fetch(sys.argv[1], CACHE_DIR)' "$(ls /lib/modules)"
"""


def installing(script, sources=()):
    def equip(tree):
        for name in sources:
            files.write_text(tree / "usr/src/hello-1" / name, sources[name])
        install_packages(tree, script)

    return equip


def campaign(lab, plan):
    """What doctor has against it, its trials, and the root's device."""
    with lab.powered(plan, print) as guest:
        watch = Watch(guest, lab.run_dir(plan.board) / "watch.log")
        watch.run("systemctl is-system-running --wait")
        checks = json.loads(watch.run("autoosctl doctor --json"))["checks"]
        watch.run("systemctl start autoosd")
        watch.wait_for("campaign 1 finished", patience=6 * 3600)
        print(watch.run("autoosctl trials"))
        trials = json.loads(watch.run("autoosctl trials --json"))["trials"]
        root = watch.run("findmnt --noheadings --output SOURCE /").strip()
        guest.power_off()
    assert [trial["outcome"] for trial in trials] == ["measured"]
    return {check["name"]: check["detail"] for check in checks if not check["ok"]}, trials[0], root


# With no builder named, a machine that cannot take built kernels is tuned as far as it can be.
def without_builder(equip):
    def both(tree):
        equip(tree)
        board = tree / "etc/autoosd/conf.d/board.toml"
        board.write_text(board.read_text().partition("[builder]")[0])

    return both


def move_root_to_lvm(lab, plan):
    folder = lab.run_dir(plan.board)
    process.run(["truncate", "--size=13G", folder / "disk2"])
    with lab.powered(plan, print, counted=False) as guest:
        assert guest.run("sh", "-ec", MAKE_A_VOLUME, patience=3600).status == 0
        guest.power_off()
    copy = [f"if={folder}/disk", f"of={folder}/disk2", "bs=1M", "seek=1", "conv=sparse,notrunc"]
    process.run(["dd", *copy], timeout=3600)
    (folder / "disk2").replace(folder / "disk")
    plan.cmdline = "root=/dev/mapper/lab-root rd.lvm.lv=lab/root"


def test_a_root_on_lvm_with_a_dkms_module(lab):
    plan = Plan(trials=1, set=BRIEF)
    lab.prepare(plan, print, without_builder(installing(LVM_AND_DKMS, DKMS_MODULE)))
    move_root_to_lvm(lab, plan)
    refused, _, root = campaign(lab, plan)
    assert list(refused) == ["source"]  # a built kernel would get the module
    assert root == "/dev/mapper/lab-root"


def test_dracut_with_a_root_on_lvm_and_no_kexec_program(lab):
    def equip(tree):
        # The lean kernel, whose builds take minutes, with what this board needs.
        builder, lean = kernel.stock(lab.root, lab.builder_dir)
        more = {f"CONFIG_{symbol}": "y" for symbol in FOR_LVM_AND_KEXEC_FILE}
        more["CONFIG_BLK_DEV_DM"] = "m"
        kernel.install(tree, builder, builder.complete(lean | more))
        install_packages(tree, DRACUT)

    plan = Plan(board="lean", trials=1, set=[*BRIEF, "campaign.cmdline = false"])
    lab.prepare(plan, print, equip, builds_stock=False)
    move_root_to_lvm(lab, plan)
    refused, trial, root = campaign(lab, plan)
    assert (refused, trial["changes"][0]["knob"][:7]) == ({}, "CONFIG_")
    assert root == "/dev/mapper/lab-root"


def test_under_lockdown_without_uefis_keys_the_drill_says_why_and_nothing_jumps(lab):
    plan = Plan(trials=1, set=BRIEF, cmdline="lockdown=integrity")
    lab.prepare(plan, print, without_builder(lambda tree: None))
    with lab.powered(plan, print) as guest:
        watch = Watch(guest, lab.run_dir(plan.board) / "watch.log")
        watch.run("systemctl is-system-running --wait; systemctl start autoosd")
        watch.wait_for("the drill failed: .*: lockdown is on, and this kernel trusts no signature")
        watch.run("until systemctl is-failed --quiet autoosd; do sleep 1; done")
        assert "autoosd" not in watch.run("cat /proc/cmdline")
        checks = json.loads(watch.run("autoosctl doctor --json"))["checks"]
    refused = {check["name"]: check["detail"] for check in checks if not check["ok"]}
    assert refused["lockdown"] == "lockdown lets only signed kernels load"
    assert "drill" in refused


def test_debians_archive_gives_the_source_of_the_installed_kernel(lab):
    def fetch(tree):
        install_packages(tree, FETCH)
        (fetched,) = tree.glob("var/cache/autoosd/fetched/*/linux*")
        assert filecmp.cmp(fetched, lab.root.source, shallow=False)

    lab.prepare(Plan(), print, fetch)
