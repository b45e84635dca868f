"""Ed25519 signatures on kernels. One binds a bundle to the job that asked for it."""

import hashlib
import json
from pathlib import Path

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from autoosd.build.jobs import Question
from autoosd.build.kconfig import config as configs
from autoosd.errors import AutoosdError
from autoosd.host import files


def job_key(question: Question) -> str:
    """Return the name of the job that answers a question."""
    digest = configs.digest(question.checked_config())
    facts = [question.kind, question.target, digest, sorted(question.names)]
    if not question.all_modules:
        facts.append("only these modules")
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()


def fingerprint(public_key: str) -> str:
    """Return the short name by which a user pins a hub's key."""
    return hashlib.sha256(public_key.encode(errors="replace")).hexdigest()[:32]


def make_key(path: Path) -> None:
    """Write a new private key."""
    form = (pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption())
    files.write_secret(path, Ed25519PrivateKey.generate().private_bytes(*form).decode())


def public_half(path: Path) -> str:
    """Return the public half of a private key, as PEM."""
    public = _private_key(path).public_key()
    return public.public_bytes(pem.Encoding.PEM, pem.PublicFormat.SubjectPublicKeyInfo).decode()


def _private_key(path: Path) -> Ed25519PrivateKey:
    try:
        key = pem.load_pem_private_key(path.read_bytes(), password=None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PrivateKey):
        raise AutoosdError(f"{path} is no plain Ed25519 key", "restore it from a backup")
    return key


def _statement(key: str, sha256: str) -> bytes:
    return f"autoosd kernel 1 {key} {sha256}\n".encode()


def sign(private_key: Path, key: str, sha256: str) -> str:
    """Return the signature which says that this bundle answers this job."""
    return _private_key(private_key).sign(_statement(key, sha256)).hex()


def is_signed(public_key: str, key: str, sha256: str, signature: str) -> bool:
    """Return whether the holder of this key has signed that this bundle answers this job."""
    return _verifies(public_key, _statement(key, sha256), signature)


def _succession(successor: str) -> bytes:
    return f"autoosd key 1 {successor}".encode(errors="replace")


def endorse(private_key: Path, successor: str) -> str:
    """Return the signature which says that the public key `successor` replaces this key."""
    return _private_key(private_key).sign(_succession(successor)).hex()


def is_endorsed(public_key: str, successor: str, signature: str) -> bool:
    """Return whether the holder of `public_key` has signed that `successor` replaces it."""
    return _verifies(public_key, _succession(successor), signature)


def _verifies(public_key: str, statement: bytes, signature: str) -> bool:
    try:
        signer = pem.load_pem_public_key(public_key.encode())
        if not isinstance(signer, Ed25519PublicKey):
            return False
        signer.verify(bytes.fromhex(signature), statement)
    except (ValueError, InvalidSignature, UnsupportedAlgorithm):
        return False
    return True
