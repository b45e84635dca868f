"""Kernels that are ready to be jumped into. Nothing here writes to /boot."""

import filecmp
import os
import re
import shutil
from collections.abc import Collection
from pathlib import Path

from autoosd.build import bundle, headers
from autoosd.build.additions import Additions
from autoosd.build.builder import BuildSpec, Modules
from autoosd.build.kconfig import config as configs
from autoosd.build.kconfig.config import Config
from autoosd.errors import AutoosdError, InputError, KernelError
from autoosd.host import files, installation, process
from autoosd.host import kernel as running
from autoosd.host.kernel import module_name
from autoosd.kexec.image import Kernel

_OURS = re.compile(rf".+-{bundle.FLAVOUR}-[0-9a-f]{{12}}")
_TMPFILES = Path("/etc/tmpfiles.d/autoosd-last-kernel.conf")
# Debian 12's mkinitramfs insists on /boot/config-RELEASE, so it is shown a /boot of its own.
_MKINITRAMFS = 'mount -t tmpfs none /boot && cp "$1" "/boot/config-$2" && mkinitramfs -o "$3" "$2"'


def initramfs_tool() -> str | None:
    """Return the program that makes an initramfs here. Debian's hook shows if that is dracut."""
    hooked = Path("/etc/kernel/postinst.d/dracut").exists()
    tools = ("dracut",) if hooked else ("mkinitramfs", "dracut")
    return next((tool for tool in tools if process.which(tool)), None)


class Kernels:
    """The built kernels that are installed: images in the cache, modules in /lib/modules."""

    def __init__(
        self,
        cache_dir: Path,
        modules_dir: Path = running.MODULES_DIR,
        additions: Additions | None = None,
    ) -> None:
        """Without `additions`, a kernel is installed just as it was built."""
        self._dir = cache_dir / "kernels"
        self._modules_dir, self._additions = modules_dir, additions

    def _folder(self, spec: BuildSpec) -> Path:
        return self._dir / spec.key

    def find(self, spec: BuildSpec, modules: Modules = ()) -> Kernel | None:
        """Return the installed kernel of `spec`, if it was built for all of these modules.

        Call it on stock: one that has other DKMS modules than stock is to be installed again.
        """
        additions = self._additions
        is_stale = additions and not additions.are_in(self._folder(spec), running.release())
        return None if is_stale else self._installed(spec, modules)

    def lacking(self, kernel: Kernel, stock_release: str) -> list[str]:
        """Describe what a built kernel has come to lack, such as a DKMS module that stock has."""
        if not (self._additions and _OURS.fullmatch(kernel.release)):
            return []
        return self._additions.lacking(Path(kernel.image).parent, kernel.release, stock_release)

    def unpack_headers(self) -> None:
        """If a built kernel is running, put its headers where DKMS looks for them."""
        if _OURS.fullmatch(running.release()):
            headers.unpack(self._modules_dir / running.release())

    def _installed(self, spec: BuildSpec, modules: Modules = ()) -> Kernel | None:
        record = files.read_attribute(self._folder(spec) / "kernel.json")
        kernel = Kernel.load_json(record) if record else None
        requested = bundle.read_request(self._folder(spec))
        if requested is not None and (modules is None or not requested.issuperset(modules)):
            return None
        usable = kernel and kernel.is_intact() and self._has_modules(kernel, spec.config)
        return kernel if usable else None

    def _has_modules(self, kernel: Kernel, config: Config) -> bool:
        return config.get("CONFIG_MODULES") != "y" or (self._modules_dir / kernel.release).exists()

    def install(
        self, archive: Path, spec: BuildSpec, needed: Collection[str], with_initrd: bool
    ) -> Kernel:
        """Check a bundle against what was asked for, and make it bootable.

        If its very image is installed already, that only gains the bundle's modules.
        """
        folder, unpacked = self._folder(spec), self._dir / "unpacked"
        release = self._unpack(archive, spec.config, unpacked)
        added = self._additions.modules(running.release()) if self._additions else set()
        if missing := sorted(set(needed) - added - _module_names(unpacked / "modules")):
            raise KernelError(
                f"the built kernel lacks modules that are in use: {' '.join(missing)}",
                "of those from outside the kernel's source, only DKMS's are rebuilt",
            )
        if (kernel := self.find(spec)) and _has_image(unpacked, kernel):
            self._merge(unpacked, folder, release)
            return kernel
        files.remove_tree(folder)
        unpacked.replace(folder)
        modules = self._modules_dir / release
        if (folder / "modules").exists():
            files.remove_tree(modules)
            shutil.move(folder / "modules", modules)
            if installation.has_selinux():
                # They keep the cache's label, with which neither depmod nor modprobe may read them.
                process.run(["restorecon", "-RF", modules], timeout=3600)
            # dracut looks here for what the kernel can unpack, and guesses if there is none.
            shutil.copyfile(folder / "config", modules / "config")
        image = folder / "image"
        if self._additions:
            image = self._additions.add(folder, modules, spec.config, running.release())
        self._index(release)
        initrd = str(_make_initramfs(folder, modules)) if with_initrd else None
        if installation.has_selinux():
            process.run(["chcon", "-R", "--reference=/boot", folder], check=False)
        kernel = Kernel(release=release, image=str(image), initrd=initrd)
        kernel.checksum = kernel.read_checksum()
        os.sync()
        files.write_text(folder / "kernel.json", kernel.dump_json())
        return kernel

    def add_modules(
        self, archive: Path, spec: BuildSpec, needed: Collection[str] = ()
    ) -> list[str]:
        """Add a bundle's modules to the kernel of `spec`, running or not. Returns their names."""
        unpacked = self._dir / "unpacked"
        release = self._unpack(archive, spec.config, unpacked)
        if not ((kernel := self._installed(spec)) and _has_image(unpacked, kernel)):
            files.remove_tree(unpacked)
            raise AutoosdError(
                "the modules were built for another image than the installed one",
                "the source, the compiler or the builder's cache has changed; start a new campaign",
            )
        offered = _module_names(unpacked / "modules")
        if missing := sorted(set(needed) - offered):
            files.remove_tree(unpacked)
            raise InputError(f"this kernel's config has no {' '.join(missing)}", "check the names")
        added = sorted(offered - _module_names(self._modules_dir / release))
        self._merge(unpacked, self._folder(spec), release)
        return added

    def _unpack(self, archive: Path, config: Config, folder: Path) -> str:
        files.remove_tree(folder)
        for place in (self._dir, self._modules_dir):
            files.require_space(place, 256 + 2 * (archive.stat().st_size >> 20))
        release = bundle.unpack(archive, folder)
        if not _OURS.fullmatch(release):
            raise KernelError(f"the built kernel calls itself {release}", "check the builder")
        if wrong := configs.difference(config, configs.read(folder / "config")):
            raise KernelError(
                f"the kernel was built from another config ({wrong[0].setting})",
                "did the source or the compiler change? If so, start a new campaign",
            )
        return release

    def _merge(self, unpacked: Path, folder: Path, release: str) -> None:
        """Add the modules that the kernel in `folder` lacks. Its image and initramfs stay."""
        origin, target = unpacked / "modules", self._modules_dir / release
        if self._additions:
            self._additions.sign_own_modules(origin, configs.read(folder / "config"))
        for module in origin.rglob("*.ko*"):
            if not (place := target / module.relative_to(origin)).exists():
                with files.replacing(place) as scratch:
                    shutil.copyfile(module, scratch)
        if origin.exists():
            orders = (files.read_attribute(path / "modules.order") for path in (origin, target))
            lines = dict.fromkeys(line for text in orders for line in (text or "").split())
            files.write_text(target / "modules.order", "".join(f"{line}\n" for line in lines))
        # Those of a whole kernel are better, since they list the symbols of every module.
        is_better = bundle.read_request(unpacked) is None or not (target / headers.ARCHIVE).exists()
        if is_better and (origin / headers.ARCHIVE).exists():
            with files.replacing(target / headers.ARCHIVE) as scratch:
                shutil.copyfile(origin / headers.ARCHIVE, scratch)
            if (target / "build").exists():
                (target / "build").replace(target / ".build")  # which the next unpacking deletes
                headers.unpack(target)
        self._index(release)
        os.sync()
        old, new = bundle.read_request(folder), bundle.read_request(unpacked)
        both = None if old is None or new is None else old | new
        files.write_text(folder / "requested", bundle.render_request(both))
        files.remove_tree(unpacked)

    def _index(self, release: str) -> None:
        if (self._modules_dir / release).exists():
            process.run(["depmod", "-b", self._modules_dir.parent.parent, release], timeout=3600)

    def remove_all_but(self, keep: Collection[Kernel]) -> None:
        """Delete autoosd's kernels and their modules, except these and the running one."""
        releases = {running.release(), *(kernel.release for kernel in keep)}
        for folder in self._dir.glob("*"):
            if files.read_attribute(folder / "release") not in releases:
                files.remove_tree(folder)
        for folder in self._modules_dir.glob("*"):
            if _OURS.fullmatch(folder.name) and folder.name not in releases:
                files.remove_tree(folder)

    def remove_all(self, tmpfiles: Path = _TMPFILES) -> None:
        """Delete all of autoosd's kernels. The running one's modules go at the next boot."""
        self.remove_all_but([])
        files.remove_tree(self._dir)
        if _OURS.fullmatch(running.release()):
            modules = self._modules_dir.resolve() / running.release()
            files.write_text(tmpfiles, f"R! {modules}\nr! {tmpfiles}\n")


def _has_image(unpacked: Path, kernel: Kernel) -> bool:
    """Return whether a bundle has this kernel's image, byte for byte.

    The same bytes mean the same vermagic, symbol versions, BTF and signing key.
    """
    same_release = files.read_attribute(unpacked / "release") == kernel.release
    unsigned = Path(kernel.image).with_name("image")
    return same_release and filecmp.cmp(unpacked / "image", unsigned, shallow=False)


def _module_names(modules: Path) -> set[str]:
    built_in = (files.read_attribute(modules / "modules.builtin") or "").split()
    paths = [*modules.rglob("*.ko*"), *map(Path, built_in)]
    return set(map(module_name, paths))


def _make_initramfs(folder: Path, modules: Path) -> Path:
    initrd, release = folder / "initrd", modules.name
    tool = initramfs_tool()
    if not tool:
        raise AutoosdError(
            "nothing here can make an initramfs", "install initramfs-tools or dracut"
        )
    argv: process.Argv = ["dracut", "--force", "--no-uefi", initrd, release]
    if tool == "mkinitramfs":
        shell = ["unshare", "--mount", "sh", "-c", _MKINITRAMFS, "sh"]
        argv = [*shell, folder / "config", release, initrd]
    scratch = modules / ".initramfs"
    if installation.has_selinux() and modules.exists():
        # dracut and mkinitramfs run depmod on a copy of the modules. SELinux lets depmod read
        # that copy under the modules' folder, and not under /var/tmp.
        scratch.mkdir(exist_ok=True)
        argv = ["env", f"TMPDIR={scratch}", *argv]
    try:
        process.run(argv, timeout=3600)
    except process.ProgramError as error:
        raise KernelError(f"no initramfs was made: {error.cause}", f"check {tool}") from None
    finally:
        files.remove_tree(scratch)
    return initrd
