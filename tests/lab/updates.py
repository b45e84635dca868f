"""Kernel updates in a guest whose bootloader is QEMU, which reads its kernel only at power-on."""

import json
import re
from contextlib import ExitStack

from autoosd.host import process
from autoosd.lab import kernel
from autoosd.lab.rig import Watch
from tests.conftest import quietly

HOURS = 3600


def lean_package(lab, folder, more=None):
    """The lean kernel as a .deb, as `export --format deb` makes one. It is kept for later runs."""
    if not any(folder.glob("linux-image-*.deb")):
        builder, config = kernel.stock(lab.root, lab.builder_dir)
        builder.package(builder.resolve(config | (more or {})), "deb", quietly, folder)
    return next(folder.glob("linux-image-*.deb"))


def release_of(package):
    return package.name.removeprefix("linux-image-").partition("_")[0]


def without_initramfs(tree):
    """The lean kernel needs none, and under emulation it takes minutes to make."""
    (tree / "etc/kernel/postinst.d/initramfs-tools").unlink()


class Board(ExitStack):
    """A guest that can lose its power, and start another kernel afterwards."""

    def __init__(self, lab, plan):
        super().__init__()
        self._lab, self._plan = lab, plan
        self.run_dir = lab.run_dir(plan.board)

    def power_on(self):
        guest = self.enter_context(self._lab.powered(self._plan, print))
        self.watch = Watch(guest, self.run_dir / "watch.log")

    def cut_power(self, next_kernel=None):
        """Cut it and give it back. The board then starts the kernel in that package, if any."""
        self.watch.guest.cut_power()
        self.close()
        if next_kernel:
            script = 'dpkg-deb --fsys-tarfile "$1" | tar -xO "./boot/vmlinuz-$2" >"$3"'
            words = (next_kernel, release_of(next_kernel), self.run_dir / "vmlinuz")
            process.run(["sh", "-c", script, "sh", *words])
        self.power_on()

    def run(self, script):
        return self.watch.run(script).strip()

    def ask(self, command):
        return json.loads(self.run(f"autoosctl {command} --json || true"))

    def until(self, pattern, patience=900):
        """Read the journal up to a line that matches, and return that. Giving up is an error."""
        while not re.search(pattern, line := self.watch.next_line(patience)):
            assert not re.search(r"is (not|partly) carried over|the drill failed", line), line
        return line

    def boots(self):
        """How many kernels have started, by firmware or by kexec."""
        return len(self.run("journalctl --list-boots --quiet").splitlines())

    def update(self, package, installer="dpkg --install"):
        """Install a kernel, and be its bootloader once autoosd reboots."""
        self.run(f"{installer} /root/{package.name}")
        self.until(f"rebooting, to start Linux {release_of(package)}")
        self.until("^RESET$")
        self.cut_power(next_kernel=package)
