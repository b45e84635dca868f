"""The check of whether built kernels would be let in: unsigned, or signed with the user's key."""

from pathlib import Path

from autoosd.build.secure_boot import Signer, how_to_enrol
from autoosd.errors import AutoosdError
from autoosd.host import process
from autoosd.settings import SigningSettings


def check(settings: SigningSettings, enforcer: str | None, has_stub: bool, root: Path) -> str:
    """Return how built kernels get loaded, or raise why `enforcer` would refuse them."""
    if not (signer := Signer.of(settings)):
        if enforcer:
            raise AutoosdError(
                f"{enforcer} lets only signed kernels load",
                "run `autoosctl signing-key`, and enrol the key as it says",
            )
        return "unsigned kernels may load"
    signer.check()
    if not process.which("sbsign"):
        package = "sbsigntool" if process.which("dpkg") else "sbsigntools"
        raise AutoosdError("built kernels cannot be signed without sbsign", f"install {package}")
    if not has_stub:
        raise AutoosdError(
            "a kernel without CONFIG_EFI_STUB cannot be signed", f"remove {settings.key}"
        )
    state = signer.enrolment(root)
    if enforcer and state != "enrolled":
        cause, remedy = {
            "requested": (
                "has yet to be confirmed",
                "reboot, and choose Enroll MOK at the console",
            ),
            "revoked": ("is revoked", "remove both files, and run `autoosctl signing-key`"),
        }.get(state, ("is not enrolled", how_to_enrol(settings)))
        raise AutoosdError(
            f"{enforcer} lets only signed kernels load, and the key {settings.key} {cause}", remedy
        )
    enrolled = "is enrolled" if state == "enrolled" else "is not enrolled, and need not be"
    return f"built kernels are signed with {settings.key}, which {enrolled}"
