"""A bootable kernel, and where the distribution keeps the stock one."""

import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from autoosd.errors import InputError, KernelError
from autoosd.host import kernel as running
from autoosd.host.installation import ROOT
from autoosd.kexec import entries, formats, initramfs, raspberry, uki
from autoosd.kexec.entries import Entry
from autoosd.schema import Model
from autoosd.settings import StockSettings

_IMAGES = ("boot/vmlinuz-{}", "boot/vmlinux-{}", "boot/Image-{}", "lib/modules/{}/vmlinuz")
_INITRDS = (
    "boot/initrd.img-{}",
    "boot/initramfs-{}.img",
    "boot/initrd-{}",
    "lib/modules/{}/initramfs.img",
)
_CONFIGS = (
    "boot/config-{}",
    "lib/modules/{}/config",
    "proc/config.gz",
    "lib/modules/{}/build/.config",
)


class Kernel(Model):
    """The files that make a kernel. To read its initramfs, use `with_one_initrd`."""

    release: str
    image: str
    initrd: str | None = None  # may be a UKI, or only the first part, such as microcode
    more_initrds: list[str] = []
    checksum: int | None = None  # not for stock, whose files the distribution may replace

    def read_checksum(self) -> int:
        """Return a CRC of its files: enough to catch a failing disk, and quick on a slow board."""
        total = 0
        for path in filter(None, (self.image, self.initrd, *self.more_initrds)):
            with Path(path).open("rb") as file:
                while block := file.read(1 << 20):
                    total = zlib.crc32(block, total)
        return total

    def is_intact(self) -> bool:
        """Whether its files still match the checksum. True if it has none."""
        try:
            return self.checksum is None or self.checksum == self.read_checksum()
        except OSError:
            return False

    @contextmanager
    def with_one_initrd(self) -> Iterator["Kernel"]:
        """Yield this kernel with an `initrd` that is one real file, and holds the whole initramfs.

        That file may be temporary. A kernel without an initramfs is yielded as it is.
        """
        if not self.initrd:
            yield self
            return
        with initramfs.joined([Path(self.initrd), *map(Path, self.more_initrds)]) as whole:
            same = str(whole) == self.initrd
            yield self if same else self.but(initrd=str(whole), more_initrds=[], checksum=None)


def _named(setting: str, path: Path | None) -> Path | None:
    if path and not path.is_file():
        raise InputError(f"{path} does not exist", f"correct stock.{setting}")
    return path


def _usual(places: tuple[str, ...], root: Path) -> Path | None:
    paths = (root / place.format(running.release()) for place in places)
    return next(filter(entries.is_file, paths), None)


def _running_entries(root: Path, booted: bool) -> Iterator[Entry]:
    """Yield the running kernel's boot entries that the bootloader started, or the others.

    Each image is asked for its release, since a file of the same name may hold an update by now.
    """
    release = running.release()
    found = [*entries.every_entry(root), *raspberry.every_entry(root)]
    # A rescue entry has a copy of the kernel under another name, and comes last.
    for entry in sorted(found, key=lambda entry: release not in str(entry.image)):
        if entry.booted == booted and formats.is_release(entry.image, release):
            yield entry


def _image(settings: StockSettings, root: Path) -> Path | None:
    listed = (entry.image for booted in (True, False) for entry in _running_entries(root, booted))
    return _named("image", settings.image) or _usual(_IMAGES, root) or next(listed, None)


def _embedded(image: Path) -> tuple[Path, ...]:
    """Return the image itself, if it is a UKI with an initramfs."""
    with suppress(OSError, KernelError):
        return (image,) if uki.sections_of(image).get(".initrd") else ()
    return ()


def _initrd_choices(image: Path, root: Path) -> Iterator[tuple[Path, ...]]:
    """Yield the initramfs files that each source names, the surest source first."""
    yield _embedded(image)
    for entry in _running_entries(root, booted=True):
        yield _embedded(entry.image) or entry.initrds
    yield entries.initrds_on_command_line(root)
    if usual := _usual(_INITRDS, root):
        yield (usual,)
    for entry in _running_entries(root, booted=False):
        yield _embedded(entry.image) or entry.initrds


def _initrds(settings: StockSettings, image: Path, root: Path) -> tuple[Path, ...]:
    if settings.initrd == Path(os.devnull):
        return ()
    if named := _named("initrd", settings.initrd):
        return (named,)
    found = next(filter(None, _initrd_choices(image, root)), ())
    if not found and not initramfs.was_absent(root):
        raise InputError(
            f"the initramfs of Linux {running.release()} was not found",
            f'{_as_root()}name it in stock.initrd, or set that to "{os.devnull}" if there is none',
        )
    return found


def _as_root() -> str:
    """Return the advice to run as root, who alone may look into most EFI system partitions."""
    return "run this as root, or " if os.geteuid() else ""


def stock_kernel(settings: StockSettings, needed: bool = True, root: Path = ROOT) -> Kernel:
    """Find the running kernel's files. Unless they are `needed` for a jump, any may be missing."""
    release, image = running.release(), _image(settings, root)
    if needed and not image:
        raise InputError(
            f"there is no image of Linux {release} in /boot or in a boot entry",
            f"{_as_root()}set stock.image",
        )
    stock = Kernel(release=release, image=str(image or ""))
    try:
        initrds = _initrds(settings, image, root) if image else ()
    except InputError:
        if needed:
            raise
        return stock
    if initrds:
        stock.initrd, *stock.more_initrds = map(str, initrds)
    return stock


def stock_config(settings: StockSettings, root: Path = ROOT) -> Path:
    """Find the running kernel's config, or raise an error."""
    path = _named("config", settings.config) or _usual(_CONFIGS, root)
    if not path:
        raise InputError(
            "the running kernel's config was not found",
            "set stock.config; `modprobe configs` may give one in /proc/config.gz",
        )
    return path


def stock_identity(settings: StockSettings, root: Path = ROOT) -> str:
    """Return a text that changes with each kernel update, even one that keeps the release.

    It describes the running kernel, so call it only on stock.
    """
    identity = f"{running.release()} {os.uname().version}"
    if image := _image(settings, root):
        identity += file_stamp(image)
    return identity


def file_stamp(image: Path) -> str:
    """Return the end of a stock kernel's identity, which tells two files of one name apart."""
    status = image.stat()
    return f" {status.st_size} {int(status.st_mtime)}"


def build_in(identity: str) -> str:
    """Return a stock kernel's identity less the time of its file, which differs among machines."""
    return re.sub(r"( \d+) -?\d+$", r"\1", identity)


def release_in(identity: str) -> str:
    """Return the release with which a stock kernel's identity begins."""
    return identity.partition(" ")[0]


def installed_images(root: Path = ROOT) -> dict[str, Path]:
    """Return the kernels in the usual places, by their release."""
    found = {}
    for place in reversed(_IMAGES):
        before, after = place.split("{}")
        for path in root.glob(place.format("[0-9]*")):
            found[str(path.relative_to(root)).removeprefix(before).removesuffix(after)] = path
    return found
