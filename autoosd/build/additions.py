"""What a built kernel gets on the machine itself: DKMS modules, and signatures."""

from dataclasses import dataclass
from pathlib import Path

from autoosd.build import external, headers
from autoosd.build.kconfig.config import Config
from autoosd.build.secure_boot import Signer
from autoosd.errors import KernelError
from autoosd.host import dkms, files, installation
from autoosd.host.installation import ROOT
from autoosd.settings import Settings

_RECORD = "additions"  # in a kernel's folder, with a line for each that it was given


@dataclass(frozen=True)
class Additions:
    """Adds them to a kernel that is being installed, and tells when one is out of date."""

    settings: Settings
    root: Path = ROOT

    def _packages(self, stock_release: str) -> list[dkms.Package]:
        return external.wanted(stock_release, self.settings.build.forgo, self.root)

    def _signer(self) -> Signer | None:
        return Signer.of(self.settings.signing)

    def _wanted(self, stock_release: str) -> list[str]:
        signer = self._signer()
        packages = map(_line, self._packages(stock_release))
        return [*packages, *([_signature(signer)] if signer else [])]

    def modules(self, stock_release: str) -> set[str]:
        """Return the names of the modules that are added."""
        return {name for package in self._packages(stock_release) for name in package.modules}

    def are_in(self, folder: Path, stock_release: str) -> bool:
        """Whether the kernel in `folder` was given just what it would be given now."""
        return _recorded(folder) == self._wanted(stock_release)

    def lacking(self, folder: Path, release: str, stock_release: str) -> list[str]:
        """Describe what the kernel in `folder` cannot do without, and has not got."""
        has = {*_recorded(folder), *map(_line, dkms.installed(release, self.root))}
        needs = list(map(_line, self._packages(stock_release)))
        if installation.signature_enforcer(self.root) and (signer := self._signer()):
            needs.append(_signature(signer))
        return [line for line in needs if line not in has]

    def add(self, folder: Path, modules: Path, config: Config, stock_release: str) -> Path:
        """Give them to the kernel in `folder`, and return the image that is to be loaded."""
        image, signer, added = folder / "image", self._signer(), modules / "updates/dkms"
        if signer:
            signer.check()
            signer.sign_image(image, image := folder / "image.signed")
            self.sign_own_modules(modules / "kernel", config)
        for package in self._packages(stock_release):
            if not (tree := headers.unpack(modules)):
                raise KernelError(
                    f"the DKMS module {package} cannot be built, since the kernel has no headers",
                    "upgrade autoosd where the builds run, and empty `builds` in its cache",
                )
            scratch = self.settings.build.cache_dir / "dkms"
            external.build(package, modules.name, tree, scratch, added)
        if signer:
            signer.sign_modules(sorted(added.glob("*.ko*")), config)
        files.write_text(folder / _RECORD, "\n".join(self._wanted(stock_release)))
        return image

    def sign_own_modules(self, folder: Path, config: Config) -> None:
        """Sign a kernel's own modules, unless Kbuild has, with a key that the image holds."""
        if config.get("CONFIG_MODULE_SIG_ALL") != "y" and (signer := self._signer()):
            signer.sign_modules(sorted(folder.rglob("*.ko*")), config)


def _line(package: dkms.Package) -> str:
    return f"the DKMS module {package}"


def _signature(signer: Signer) -> str:
    return f"a signature by the key {signer.fingerprint}"


def _recorded(folder: Path) -> list[str]:
    return (files.read_attribute(folder / _RECORD) or "").splitlines()
