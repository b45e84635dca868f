"""What about this installation could stand in the way of a jump, or of a built kernel."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

import psutil

from autoosd.host import dkms, files, process
from autoosd.host.files import read_attribute
from autoosd.host.kernel import module_name

ROOT = Path("/")
_SECURE_BOOT = "sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c"
_NO_PROMPT = re.compile(r"(^|,)(noauto|nofail|keyscript=[^,]+|tpm2-device=[^,]+)(,|$)")
_IN_MEMORY = ("tmpfs", "ramfs", "rootfs")


def passphrase_volumes(root: Path = ROOT) -> Iterator[str]:
    """Yield the open encrypted volumes whose passphrase the next boot would wait for."""
    lines = (line.split() for line in (read_attribute(root / "etc/crypttab") or "").splitlines())
    listed = {words[0]: [*words[2:], "", ""] for words in lines if words}
    for mapping in sorted(root.glob("sys/block/dm-*/dm")):
        if re.match(r"CRYPT-(LUKS|PLAIN|TCRYPT|BITLK)", read_attribute(mapping / "uuid") or ""):
            name = read_attribute(mapping / "name") or ""
            if name in listed:
                key, options = listed[name][:2]
                asks = key in ("", "none", "-") and not _NO_PROMPT.search(options)
            else:  # opened by hand, or by an initramfs that was told on the command line
                asks = _holds_root(mapping.parent, root)
            if asks:
                yield name


def _holds_root(block: Path, root: Path) -> bool:
    mounts = (line.split() for line in (read_attribute(root / "proc/mounts") or "").splitlines())
    sources = {Path(words[0]).name for words in mounts if words[1] in ("/", "/usr")}
    above = (root / "sys/block" / holder.name for holder in block.glob("holders/*"))
    names = {block.name, read_attribute(block / "dm/name")}
    return bool(names & sources) or any(_holds_root(holder, root) for holder in above)


def parks_no_processors(root: Path = ROOT) -> bool:
    """Whether processors start from a spin table, and so cannot be taken back for a kexec."""
    methods = root.glob("sys/firmware/devicetree/base/cpus/cpu@*/enable-method")
    spinning = [path for path in methods if "spin-table" in (read_attribute(path) or "")]
    return len(spinning) > 1


def signature_enforcer(root: Path = ROOT) -> str | None:
    """Name what keeps an unsigned kernel from loading, if anything does."""
    variable = root / _SECURE_BOOT
    # Four bytes of attributes come first.
    if variable.exists() and variable.read_bytes()[4:] == b"\x01":
        return "Secure Boot"
    return "lockdown" if is_locked_down(root) else None


def lockdown_levels(root: Path = ROOT) -> list[str]:
    """Return the levels of lockdown that are in force: the chosen one, and those below it."""
    # The file reads like "none [integrity] confidentiality".
    up_to_chosen = (read_attribute(root / "sys/kernel/security/lockdown") or "").partition("]")[0]
    return [level for level in up_to_chosen.replace("[", "").split() if level != "none"]


def is_locked_down(root: Path = ROOT) -> bool:
    """Whether the kernel's lockdown is on."""
    return bool(lockdown_levels(root))


def added_modules(release: str, root: Path = ROOT) -> set[str]:
    """Return the modules that akmods or `make modules_install` added to a kernel's own.

    Those of DKMS are left out, since they can be built for another kernel.
    """
    places = (root / "lib/modules" / release / name for name in ("updates", "extra"))
    paths = (path for place in places for path in place.rglob("*.ko*"))
    return set(map(module_name, paths)) - dkms.modules(release, root)


def is_read_only(path: Path) -> bool:
    """Whether the path, which need not exist yet, is on a read-only mount."""
    return bool(os.statvfs(files.nearest_existing(path)).f_flag & os.ST_RDONLY)


def is_volatile(path: Path) -> bool:
    """Whether what is written there is gone after a reboot."""
    place = files.nearest_existing(path).resolve()
    above = [m for m in psutil.disk_partitions(all=True) if place.is_relative_to(m.mountpoint)]
    mount = max(reversed(above), key=lambda m: len(m.mountpoint), default=None)
    if mount and (upper := re.search(r"(?:^|,)upperdir=([^,]+)", mount.opts)):
        # The initramfs that made the overlay may have had the folder under another name.
        folder = Path(upper[1])
        return folder.exists() and not folder.is_relative_to(place) and _in_memory(folder)
    return bool(mount and mount.fstype in _IN_MEMORY)


def _in_memory(folder: Path) -> bool:
    return process.run(["stat", "--file-system", "--format=%T", folder]).strip() in _IN_MEMORY


def has_selinux(root: Path = ROOT) -> bool:
    """Whether SELinux has a policy loaded, be it enforcing or permissive."""
    # selinuxfs may be mounted without a policy. Every policy must define this class.
    return (root / "sys/fs/selinux/class/process").exists()
