"""A bootable kernel, and where the distribution keeps the stock one."""

import os
import zlib
from pathlib import Path

from autoosd.errors import InputError
from autoosd.host import kernel as running
from autoosd.schema import Model
from autoosd.settings import StockSettings


class Kernel(Model):
    release: str
    image: str
    initrd: str | None = None
    checksum: int | None = None  # not for stock, whose files the distribution may replace

    def read_checksum(self) -> int:
        """A CRC, since this is about a failing disk and must be quick on a slow board."""
        total = 0
        for path in filter(None, (self.image, self.initrd)):
            with Path(path).open("rb") as file:
                while block := file.read(1 << 20):
                    total = zlib.crc32(block, total)
        return total

    def is_intact(self) -> bool:
        try:
            return self.checksum is None or self.checksum == self.read_checksum()
        except OSError:
            return False


def _find(setting: str, named: Path | None, *usual: str) -> Path | None:
    if named and not named.is_file():
        raise InputError(f"{named} does not exist", f"correct stock.{setting}")
    places = (Path(place.format(running.release())) for place in usual)
    return named or next((path for path in places if path.is_file()), None)


def stock_kernel(settings: StockSettings, needed: bool = True) -> Kernel:
    """Unless it is `needed` for a jump, the image may be missing."""
    release = running.release()
    usual = ("/boot/vmlinuz-{}", "/boot/vmlinux-{}", "/boot/Image-{}", "/lib/modules/{}/vmlinuz")
    image = _find("image", settings.image, *usual)
    if needed and not image:
        raise InputError(f"there is no image of Linux {release} in /boot", "set stock.image")
    initrd = _find("initrd", settings.initrd, "/boot/initrd.img-{}", "/boot/initramfs-{}.img")
    return Kernel(release=release, image=str(image or ""), initrd=str(initrd) if initrd else None)


def stock_config(settings: StockSettings) -> Path:
    path = _find(
        "config", settings.config, "/boot/config-{}", "/lib/modules/{}/config", "/proc/config.gz"
    )
    if not path:
        raise InputError("the running kernel's config was not found", "set stock.config")
    return path


def stock_identity(settings: StockSettings) -> str:
    """Changes with each update of the kernel, even one that keeps its release. Ask it on stock."""
    stock = stock_kernel(settings, needed=False)
    identity = f"{stock.release} {os.uname().version}"
    if stock.image:
        image = Path(stock.image).stat()
        identity += f" {image.st_size} {int(image.st_mtime)}"
    return identity
