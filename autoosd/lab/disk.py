"""One run's guest: the Debian root, a stock kernel, this copy of autoosd, and its settings."""

import json
import os
import shlex
import shutil
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from autoosd.agent.llm.client import KEY_VARIABLE
from autoosd.bench import quick
from autoosd.build.baseline import BTF
from autoosd.host import files, process, systemd
from autoosd.host.data import PACKAGE_DIR
from autoosd.install import PACKAGED_PYTHON, install_units
from autoosd.lab.plan import BOARDS, SCREEN_BOOTS, Plan
from autoosd.lab.root import DebianRoot
from autoosd.settings import CACHE_DIR

BUILDER_ADDRESS = "10.0.2.100:80"
LLM_ADDRESS = "10.0.2.101:80"
_SITE = "usr/lib/python3/dist-packages/autoosd"
_VENDOR_WATCHDOG_SECONDS = 100
_WIDELY_USED = ["NR_CPUS", "SPARSEMEM_VMEMMAP", "SCHED_MC", "UNWINDER_ORC", "ARM64_USE_LSE_ATOMICS"]
# Timers would disturb measurements, and the board has no display.
_MASKED = (
    *(f"{name}.timer" for name in ("apt-daily", "apt-daily-upgrade", "dpkg-db-backup")),
    *(f"{name}.timer" for name in ("e2scrub_all", "fstrim", "systemd-tmpfiles-clean")),
    *("e2scrub_reap.service", "getty@tty1.service", "getty-static.service", "modprobe@drm.service"),
)
_UNUSED_UNITS = (
    *(f"modprobe@{name}.service" for name in ("configfs", "dm_mod", "efi_pstore", "fuse", "loop")),
    *("systemd-binfmt.service", "proc-sys-fs-binfmt_misc.automount"),
)
_UNUSED_GENERATORS = (
    *("cryptsetup", "integritysetup", "veritysetup", "gpt-auto", "hibernate-resume"),
    *("rc-local", "system-update"),
)


def assemble(tree: Path, root: DebianRoot, plan: Plan, token: str) -> None:
    """Lay out a guest's files in `tree`: the Debian root, autoosd, its settings and units."""
    process.run(["cp", "-a", "--reflink=auto", root.tree, tree], timeout=3600)
    distribution = plan.distribution
    for overlay in (PACKAGE_DIR / "lab/guest", *(distribution.overlays if distribution else ())):
        shutil.copytree(overlay, tree, dirs_exist_ok=True, copy_function=_copy)
    if distribution and plan.cmdline:
        line = f"GRUB_CMDLINE_LINUX_DEFAULT={shlex.quote(f'quiet {plan.cmdline}')}\n"
        files.write_text(tree / "etc/default/grub.d/lab.cfg", line)
    files.write_text(tree / "etc/resolv.conf", "")
    if plan.package:
        _install_package(tree, Path(plan.package))
    else:
        _install_copy(tree, root)
    _write_settings(tree / "etc/autoosd", plan, token)
    hang = [f"lab-hang@{plan.hang}.service"] if plan.hang else []
    services = distribution.services if distribution else ("systemd-networkd",)
    systemd.systemctl(f"--root={tree}", "enable", *services, "lab-journal", *hang)
    systemd.systemctl(f"--root={tree}", "mask", *_MASKED)
    if plan.board == "debian":
        _shorten_boot(tree)


def _shorten_boot(tree: Path) -> None:
    """Leave out what the board has no use for. Under emulation, it is a quarter of each boot."""
    shutil.copytree(PACKAGE_DIR / "lab/debian", tree, dirs_exist_ok=True, copy_function=_copy)
    systemd.systemctl(f"--root={tree}", "mask", *_UNUSED_UNITS)
    (generators := tree / "etc/systemd/system-generators").mkdir(exist_ok=True)
    for name in _UNUSED_GENERATORS:
        (generators / f"systemd-{name}-generator").symlink_to(os.devnull)


def install_packages(tree: Path, script: str) -> None:
    """Run a script in the guest's files, on the host, with Debian's archive in reach."""
    shutil.copy("/etc/resolv.conf", tree / "etc")
    inside = 'mount -t proc proc "$1/proc" && exec chroot "$1" sh -ec "apt-get -qq update; $2"'
    process.run(["unshare", "--mount", "sh", "-c", inside, "sh", tree, script], timeout=3600)
    files.write_text(tree / "etc/resolv.conf", "")


def _copy(source: str, target: str) -> None:
    shutil.copyfile(source, target)
    Path(target).chmod(0o644)


def _install_package(tree: Path, package: Path) -> None:
    shutil.copyfile(package, tree / "root/autoosd.deb")
    apt = ["apt-get", "-qy", "install", "--no-install-recommends", "/root/autoosd.deb"]
    process.run(["chroot", tree, *apt], timeout=3600, hint="is that autoosd's package?")


def _install_copy(tree: Path, root: DebianRoot) -> None:
    """Copy this autoosd into the guest, to run on the guest's own Python libraries."""
    shutil.copytree(PACKAGE_DIR, tree / _SITE, ignore=shutil.ignore_patterns("__pycache__"))
    if root.is_foreign:  # it has no compiler
        program = quick.program_path(tree / CACHE_DIR.relative_to("/"))
        quick.compile_to(program, [f"{root.arch.triplet}-linux-gnu-gcc", "-static"])
    else:
        process.run(["chroot", tree, PACKAGED_PYTHON, "-I", "-m", "compileall", "-q", f"/{_SITE}"])
    command = tree / "usr/bin/autoosctl"
    command.write_text(f'#!/bin/sh\nexec {PACKAGED_PYTHON} -I -m autoosd.cli "$@"\n')
    command.chmod(0o755)
    install_units(tree, PACKAGED_PYTHON)


def settings_files(plan: Plan) -> dict[str, str]:
    """Return the guest's settings, by their path in /etc/autoosd."""
    tables: dict[str, dict[str, Any]] = {
        "campaign": {"trials": plan.trials, "seed": plan.seed, "trim_trials": 0, **plan.stages},
        "bench": {"boots": plan.boots, "screen": plan.full, "screen_boots": SCREEN_BOOTS},
        "builder": {"url": f"http://{BUILDER_ADDRESS}"},
    }
    if seconds := BOARDS[plan.board].watchdog_seconds:
        # A general kernel is slower to hash and to boot.
        seconds = _VENDOR_WATCHDOG_SECONDS if plan.vendor_config else seconds
        tables["watchdog"] = {"timeout_seconds": seconds}
    # On the other boards, a full run is a test of builds that must stay short.
    tables["campaign"]["pgo"] = plan.board == "debian"
    if plan.board == "lean":
        # Each would make the catalog's candidate a whole rebuild.
        tables["build"] = {"keep": _WIDELY_USED}
    else:
        # A distribution's whole kernel would take most of a day to build on two cores.
        tables["champion"] = {"modules": "in use"}
    if plan.board == "debian" and plan.full:
        tables["security"] = {"policy": "trade", "trade": [BTF]}
    if plan.llm_url:
        url = f"http://{LLM_ADDRESS}{urlsplit(plan.llm_url).path}"
        tables["llm"] = {"base_url": url, "model": plan.llm_model, "timeout_seconds": 900}
    lines = []
    for name, table in tables.items():
        lines += [f"[{name}]", *(f"{k} = {json.dumps(v)}" for k, v in table.items()), ""]
    return {"conf.d/board.toml": "\n".join(lines), "conf.d/lab.toml": plan.settings}


def _write_settings(folder: Path, plan: Plan, token: str) -> None:
    for name, text in settings_files(plan).items():
        files.write_text(folder / name, text)
    credentials = folder.with_name("credstore")
    files.write_secret(credentials / "builder-token", token)
    if plan.llm_url and (key := os.environ.get(KEY_VARIABLE)):
        files.write_secret(credentials / "llm-key", key)


def pack(tree: Path, run_dir: Path) -> None:
    """Make the disk, and beside it a copy of the stock kernel for QEMU to boot."""
    for pattern, name in (("vmlinuz-*", "vmlinuz"), ("initrd.img-*", "initrd")):
        for path in (tree / "boot").glob(pattern):
            shutil.copyfile(path, run_dir / name)
    # Initialising the tables lazily would keep the guest busy.
    eager = ["-E", "lazy_itable_init=0,lazy_journal_init=0"]
    process.run(["mkfs.ext4", "-qF", *eager, "-d", tree, run_dir / "disk", "12G"], timeout=3600)
    files.remove_tree(tree)
