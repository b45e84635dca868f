"""Built champions follow kernel updates, run under Secure Boot, and boot as packages.

They are judged by how much the kernel's log holds. A larger one recompiles few files.
"""

import shutil
from pathlib import Path

import pytest

from autoosd.build import headers
from autoosd.deploy import updates
from autoosd.host import files, process
from autoosd.lab import kernel
from autoosd.lab.disk import install_packages
from autoosd.lab.plan import Plan
from autoosd.lab.root import DebianRoot
from tests.lab.test_installations import DKMS_MODULE
from tests.lab.test_whole_kernel import BY_LOG_SIZE, LARGE_LOG, TRY, oldest_source
from tests.lab.updates import HOURS, Board, lean_package, release_of, without_initramfs

pytestmark = pytest.mark.long
FOLLOWS = ['updates.reboots = "allowed"']
FOR_SECURE_BOOT = """
    EFI EFI_STUB EFI_RUNTIME_MAP EFIVAR_FS CRYPTO CRYPTO_SHA256 CRYPTO_RSA KEYS ASYMMETRIC_KEY_TYPE
    ASYMMETRIC_PUBLIC_KEY_SUBTYPE X509_CERTIFICATE_PARSER PKCS7_MESSAGE_PARSER
    SIGNED_PE_FILE_VERIFICATION SYSTEM_TRUSTED_KEYRING SYSTEM_BLACKLIST_KEYRING KEXEC_FILE
    KEXEC_SIG KEXEC_BZIMAGE_VERIFY_SIG MODULE_SIG MODULE_SIG_ALL MODULE_SIG_SHA256 SECURITY
    SECURITYFS SECURITY_LOCKDOWN_LSM SECURITY_LOCKDOWN_LSM_EARLY LOCK_DOWN_IN_EFI_SECURE_BOOT
    INTEGRITY INTEGRITY_SIGNATURE INTEGRITY_ASYMMETRIC_KEYS INTEGRITY_PLATFORM_KEYRING
"""
# The ovmf package has variables in whose db a key for tests is enrolled, and that key.
OVMF, TEST_KEY = Path("/usr/share/OVMF"), Path("/usr/share/ovmf/PkKek-1-snakeoil")
USE_THE_TEST_KEY = """
setting 'signing.key = "/root/enrolled.key"'
setting 'signing.certificate = "/root/enrolled.der"'
"""
# The lean board's disk has no boot sector, so QEMU starts GRUB's core image as it would a kernel.
WITH_GRUB = """
DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends grub-pc
mkdir -p /boot/grub /etc/default/grub.d && cp -r /usr/lib/grub/i386-pc /boot/grub
grub-mkimage -O i386-pc -p '(hd0)/boot/grub' -o /boot/grub/core.img biosdisk ext2
printf '%s\\n' GRUB_TERMINAL=serial GRUB_CMDLINE_LINUX=console=ttyS0 >/etc/default/grub.d/lab.cfg
"""


def promote_a_built_kernel(board):
    board.run(f"systemctl is-system-running --wait; {TRY.format(LARGE_LOG)}")
    assert "trial 1 is champion" in board.until("campaign 1 finished", 6 * HOURS)
    board.run("while systemctl is-active --quiet autoosd; do sleep 1; done")
    board.run("systemd-run --quiet autoosctl promote --approve --now")
    board.until("the champion is running", 6 * HOURS)
    release = board.run("uname -r")
    assert "-autoosd-" in release
    return release


def bundles(lab):
    return set(lab.builder_dir.glob("builds/*.tar"))


def test_a_built_champion_follows_two_updates_and_power_cuts(lab, lab_dir, monkeypatch):
    plan = Plan(board="lean", set=[*BY_LOG_SIZE, *FOLLOWS])
    lab.make_root(print)
    others = ({}, {"CONFIG_LOG_BUF_SHIFT": "18"})
    made = (lean_package(lab, lab_dir / f"update-{n}", more) for n, more in enumerate(others))
    first, second = sorted(made, key=lambda package: updates.version_key(release_of(package)))

    def equip(tree):
        without_initramfs(tree)
        for package in (first, second):
            shutil.copy(package, tree / "root")

    monkeypatch.setattr(DebianRoot, "source", oldest_source(lab_dir / "old-source"))
    monkeypatch.setattr(lab, "builder_dir", lab_dir / "old-builder")
    lab.prepare(plan, print, equip)
    with Board(lab, plan) as board:
        board.power_on()
        old_version = promote_a_built_kernel(board).partition("-")[0]
        new_version = release_of(second).partition("-")[0]
        monkeypatch.undo()  # from its next start on, the builder has the new source
        board.update(first, installer="apt-get -qy install")
        boots = board.boots()
        board.until("building trial", HOURS)
        board.cut_power()
        board.until("the drill has passed", 6 * HOURS)
        built = bundles(lab)
        board.update(second, installer="apt-get -qy install")
        for moment in ("building trial", "measuring the candidate", "is carried over"):
            board.until(moment, 6 * HOURS)
            board.cut_power()
        board.until("the champion is running", HOURS)
        assert board.run("uname -r").startswith(f"{new_version}-autoosd-")
        assert board.ask("status")["carry"]["kernel"] == release_of(second)
        assert len(bundles(lab) - built) <= 1
        banners = board.run(
            f"for boot in $(seq {boots} {board.boots()}); do"
            " journalctl -k -b $boot -o cat -g '^Linux version'; done"
        )
        entered = {line.split()[2].partition("-")[0] for line in banners.splitlines()}
        assert entered == {new_version} != {old_version}


def test_a_carry_takes_a_third_of_the_boots_of_a_default_campaign(lab):
    plan = Plan(trials=10, boots=5, set=[*FOLLOWS, "bench.screen_boots = 3"])
    lab.prepare(plan, print)
    with Board(lab, plan) as board:
        board.power_on()
        board.run("systemctl is-system-running --wait; systemctl start autoosd")
        board.until("campaign 1 finished", 24 * HOURS)
        found, built = board.boots(), bundles(lab)
        board.run("systemd-run --quiet autoosctl promote --approve --now")
        board.until("the champion is running", HOURS)
        before = board.boots()
        # As Debian does when it replaces an image and keeps its release.
        board.run("touch /boot/vmlinuz-*; /etc/kernel/postinst.d/zzz-autoosd")
        board.until("is carried over", 6 * HOURS)
        board.until("the champion is running", HOURS)
        print(f"{found} boots found it, and {board.boots() - before} carried it over")
        assert 3 * (board.boots() - before) <= found
        assert len(bundles(lab) - built) <= 1


def test_under_secure_boot_a_signed_kernel_with_a_dkms_module_is_promoted(lab, lab_dir):
    variables = shutil.copyfile(OVMF / "OVMF_VARS_4M.snakeoil.fd", lab_dir / "variables.fd")
    firmware = [
        *("-machine", "smm=on", "-global", "driver=cfi.pflash01,property=secure,value=on"),
        *("-drive", f"file={OVMF}/OVMF_CODE_4M.secboot.fd,format=raw,if=pflash,readonly=on"),
        *("-drive", f"file={variables},format=raw,if=pflash"),
    ]
    settings = [*BY_LOG_SIZE, "watchdog.timeout_seconds = 120"]
    # QEMU's -kernel bypasses the EFI stub, which would tell the kernel to lock itself down.
    plan = Plan(board="lean", qemu=firmware, cmdline="lockdown=integrity", set=settings)

    def equip(tree):
        # This config recompiles nearly everything, which would hold up the shared builder.
        lab.builder_dir = lab_dir / "own-builder"
        builder, lean = kernel.stock(lab.root, lab.builder_dir)
        more = {f"CONFIG_{symbol}": "y" for symbol in FOR_SECURE_BOOT.split()}
        kept = {name: value for name, value in lean.items() if value != "n"}
        config = builder.complete(kept | more | {"CONFIG_LSM": '"lockdown,integrity"'})
        kernel.install(tree, builder, config)
        (modules,) = tree.glob("usr/lib/modules/*")
        headers.unpack(modules)
        key, certificate = tree / "root/enrolled.key", tree / "root/enrolled.der"
        unlock = ["openssl", "pkey", "-in", f"{TEST_KEY}.key", "-passin", "pass:snakeoil"]
        files.write_secret(key, process.run(unlock))
        to_der = ["openssl", "x509", "-in", f"{TEST_KEY}.pem", "-outform", "DER"]
        process.run([*to_der, "-out", certificate])
        image = tree / f"boot/vmlinuz-{modules.name}"
        process.run(["sbsign", "--key", key, "--cert", f"{TEST_KEY}.pem", "--output", image, image])
        for name, text in DKMS_MODULE.items():
            files.write_text(tree / "usr/src/hello-1" / name, text)
        framework = "mok_signing_key=/root/enrolled.key\nmok_certificate=/root/enrolled.der\n"
        files.write_text(tree / "etc/dkms/framework.conf.d/lab.conf", framework)
        files.write_text(tree / "etc/modules-load.d/hello.conf", "hello\n")
        apt = "apt-get -qq install --no-install-recommends dkms sbsigntool openssl"
        install_packages(tree, f"{apt}; dkms install hello/1 -k {modules.name}")

    lab.prepare(plan, print, equip, builds_stock=False)
    with Board(lab, plan) as board:
        board.power_on()
        board.run("systemctl is-system-running --wait; autoosctl signing-key")
        assert "[integrity]" in board.run("cat /sys/kernel/security/lockdown")
        built = bundles(lab)
        (check,) = (c for c in board.ask("doctor")["checks"] if not c["ok"])
        assert ("Secure Boot" in check["detail"], "is not enrolled" in check["detail"]) == (
            True,
        ) * 2
        assert "is not enrolled" in board.run(f"{TRY.format(LARGE_LOG)} || true")
        assert bundles(lab) == built
        board.run(USE_THE_TEST_KEY)
        release = promote_a_built_kernel(board)
        assert "[integrity]" in board.run("cat /sys/kernel/security/lockdown")
        assert board.run("test -d /sys/module/hello; modinfo -F vermagic hello").startswith(release)
        board.run("cp -r /usr/src/hello-1 /usr/src/later-1")
        board.run(
            "cd /usr/src/later-1; sed -i s/hello/later/ dkms.conf Makefile; mv hello.c later.c"
        )
        board.run("dkms install later/1; modprobe later")


def test_an_exported_package_boots_through_grub_with_no_autoosd(lab, lab_dir):
    plan = Plan(board="lean")
    lab.make_root(print)
    package = lean_package(lab, lab_dir / "export", {"CONFIG_LOG_BUF_SHIFT": "18"})

    def equip(tree):
        shutil.copy(package, tree / "root")
        install_packages(tree, WITH_GRUB)
        shutil.copy(tree / "boot/grub/core.img", lab_dir)
        ours = ("usr/bin/autoosctl", "usr/lib/python3/dist-packages/autoosd", "etc/autoosd")
        process.run(["find", tree / "etc", "-name", "*autoosd*.*", "-delete"])
        process.run(["env", "-C", tree, "rm", "-r", *ours, "etc/kernel/postinst.d/zzz-autoosd"])

    lab.prepare(plan, print, equip)
    with Board(lab, plan) as board:
        board.power_on()
        board.run("systemctl is-system-running --wait; update-grub")  # as an installer does
        words = ("apt-get", "-qy", "install", f"/root/{package.name}")
        install = board.watch.guest.run(*words, patience=HOURS)
        assert install.status == 0, install.errors
        board.run("sync")
        shutil.copy(lab_dir / "core.img", board.run_dir / "vmlinuz")
        board.cut_power()
        release = release_of(package)
        shown = board.run("systemctl is-system-running --wait; uname -r; cat /proc/cmdline").split()
        assert shown[:3] == ["running", release, f"BOOT_IMAGE=/boot/vmlinuz-{release}"]
        board.run(f"grep -x CONFIG_LOG_BUF_SHIFT=18 /boot/config-{release}")
        board.run("if command -v autoosctl; then false; fi")
