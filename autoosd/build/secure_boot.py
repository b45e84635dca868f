"""Signs built kernels and modules with the machine's own key, which never leaves it."""

import base64
import hashlib
import re
import struct
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from autoosd.build.kconfig.config import Config
from autoosd.errors import AutoosdError, InputError, KernelError
from autoosd.host import files, process
from autoosd.settings import SigningSettings

Enrolment = Literal["enrolled", "requested", "revoked", "unknown"]
_MODULE_MAGIC = b"~Module signature appended~\n"
_PKCS7 = 2  # the id_type of a struct module_signature
_UNPACKERS = {".xz": ("xz", "-df"), ".gz": ("gzip", "-df"), ".zst": ("zstd", "-dfq", "--rm")}
# shim's lists, and the firmware's own. The kernel fills its keyrings from these at each boot.
_LISTS: dict[Enrolment, tuple[str, ...]] = {
    "revoked": ("mok-variables/MokListXRT", "efivars/MokListXRT-*", "efivars/dbx-*"),
    "enrolled": ("mok-variables/MokListRT", "efivars/MokListRT*", "efivars/db-*"),
    "requested": ("efivars/MokNew-*",),
}
_PEM = "-----BEGIN CERTIFICATE-----{}-----END CERTIFICATE-----"


@dataclass(frozen=True)
class Signer:
    """A private key in a file, and its certificate."""

    key: Path
    certificate: bytes  # in DER

    @classmethod
    def of(cls, settings: SigningSettings) -> "Signer | None":
        """Return the signer that the settings name, or None if neither of its files exists."""
        paths = {"key": settings.key, "certificate": settings.certificate}
        missing = [name for name, path in paths.items() if not path.exists()]
        if len(missing) == len(paths):
            return None
        for name in missing:
            raise InputError(f"{paths[name]} does not exist", f"correct signing.{name}")
        data = settings.certificate.read_bytes()
        if body := re.search(_PEM.format("([^-]*)").encode(), data):
            with suppress(ValueError):  # `check` says so
                data = base64.b64decode(body[1])
        return cls(settings.key, data)

    @property
    def fingerprint(self) -> str:
        """The certificate's SHA-1, by which mokutil and the firmware show it."""
        return hashlib.sha1(self.certificate, usedforsecurity=False).digest().hex(":")

    def check(self) -> None:
        """Raise an error unless the key is private, needs no passphrase, and is the right one."""
        if self.key.stat().st_mode & 0o077:
            raise AutoosdError(f"other users can read {self.key}", "run `chmod 600` on it")
        self.key.open("rb").close()  # so that a user is told to be root, and not that it is bad
        certified = process.run(
            ["openssl", "x509", "-inform", "DER", "-noout", "-pubkey"],
            feed=self.certificate,
            hint="signing.certificate must be an X.509 certificate, in DER or PEM",
        )
        own = process.run(
            ["openssl", "pkey", "-in", self.key, "-passin", "pass:", "-pubout"],
            hint="signing.key must be a private key in PEM, with no passphrase",
        )
        if own != certified:
            raise InputError(f"the certificate is not that of {self.key}", "correct [signing]")

    def enrolment(self, root: Path) -> Enrolment:
        """Say what the firmware and shim know of the certificate."""
        for state, patterns in _LISTS.items():
            paths = (path for each in patterns for path in (root / "sys/firmware/efi").glob(each))
            if any(self.certificate in path.read_bytes() for path in paths):
                return state
        return "unknown"

    @contextmanager
    def _in_pem(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory() as folder:
            path, body = Path(folder, "signer.pem"), base64.encodebytes(self.certificate).decode()
            path.write_text(_PEM.format(f"\n{body}") + "\n")
            yield path

    def sign_image(self, image: Path, signed: Path) -> None:
        """Write a copy of a kernel's image that has an Authenticode signature."""
        with self._in_pem() as certificate:
            try:
                process.run(
                    ["sbsign", "--key", self.key, "--cert", certificate, "--output", signed, image]
                )
            except process.ProgramError as error:
                hint = "it needs CONFIG_EFI_STUB; see `autoosctl doctor`"
                raise KernelError(f"the kernel cannot be signed: {error.cause}", hint) from None

    def sign_modules(self, modules: list[Path], config: Config) -> None:
        """Append a signature to each module, as the kernel's sign-file does.

        That program comes from whoever built the kernel, and so is not shown the key.
        """
        if config.get("CONFIG_MODULE_SIG") != "y":
            return
        digest = config.get("CONFIG_MODULE_SIG_HASH", "sha256").strip('"')
        with self._in_pem() as certificate:
            signature = certificate.with_name("signature")
            sign = ["openssl", "cms", "-sign", "-binary", "-noattr", "-nocerts", "-outform", "DER"]
            signer: process.Argv = ["-md", digest, "-signer", certificate, "-inkey", self.key]
            for module in map(_uncompressed, modules):
                process.run([*sign, *signer, "-in", module, "-out", signature])
                blob = signature.read_bytes()
                with module.open("ab") as file:
                    file.write(blob + struct.pack(">2xB5xI", _PKCS7, len(blob)) + _MODULE_MAGIC)


def _uncompressed(module: Path) -> Path:
    if module.suffix not in _UNPACKERS:
        return module
    process.run([*_UNPACKERS[module.suffix], module])
    return module.with_suffix("")


def create_key(settings: SigningSettings) -> None:
    """Make a key and its certificate. Neither may exist yet."""
    extensions = ("basicConstraints=critical,CA:FALSE", "extendedKeyUsage=codeSigning")
    # RSA of 2048 bits is what every firmware takes.
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "36500"]
    request += ["-subj", "/CN=autoosd kernel signing key", "-outform", "DER"]
    request += [word for extension in extensions for word in ("-addext", extension)]
    with files.replacing(settings.key) as key, files.replacing(settings.certificate) as certificate:
        key.touch(0o600)
        process.run([*request, "-keyout", key, "-out", certificate])


def how_to_enrol(settings: SigningSettings) -> str:
    """Return the steps by which a person has shim trust the certificate."""
    return (
        f"run `mokutil --import {settings.certificate}`, choose a password, reboot, and at the"
        " console choose Enroll MOK and give that password"
    )
