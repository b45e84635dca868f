"""A bootable kernel, and where the distribution keeps the stock one."""

from pathlib import Path

from autoosd.errors import InputError
from autoosd.host import kernel as running
from autoosd.schema import Model
from autoosd.settings import StockSettings


class Kernel(Model):
    release: str
    image: str
    initrd: str | None = None


def _find(setting: str, named: Path | None, *usual: str) -> Path | None:
    if named and not named.is_file():
        raise InputError(f"{named} does not exist", f"correct stock.{setting}")
    places = (Path(place.format(running.release())) for place in usual)
    return named or next((path for path in places if path.is_file()), None)


def stock_kernel(settings: StockSettings) -> Kernel:
    release = running.release()
    image = _find(
        "image", settings.image, "/boot/vmlinuz-{}", "/boot/vmlinux-{}", "/lib/modules/{}/vmlinuz"
    )
    if not image:
        raise InputError(f"there is no image of Linux {release} in /boot", "set stock.image")
    initrd = _find("initrd", settings.initrd, "/boot/initrd.img-{}", "/boot/initramfs-{}.img")
    return Kernel(release=release, image=str(image), initrd=str(initrd) if initrd else None)


def stock_config(settings: StockSettings) -> Path:
    path = _find(
        "config", settings.config, "/boot/config-{}", "/lib/modules/{}/config", "/proc/config.gz"
    )
    if not path:
        raise InputError("the running kernel's config was not found", "set stock.config")
    return path
