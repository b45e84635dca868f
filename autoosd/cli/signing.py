"""The command that makes the key for Secure Boot."""

from argparse import Namespace

from autoosd.build import secure_boot
from autoosd.build.secure_boot import Signer
from autoosd.cli.output import Reply
from autoosd.host.installation import ROOT
from autoosd.settings_files import load_settings


def key(arguments: Namespace) -> Reply:
    """Make the signing key unless there is one, and say how to enrol it."""
    settings = load_settings(arguments.settings).signing
    if is_new := not Signer.of(settings):
        secure_boot.create_key(settings)
    signer = Signer.of(settings)
    assert signer
    signer.check()
    state = signer.enrolment(ROOT)
    lines = [
        f"Built kernels are {'now ' if is_new else ''}signed with {settings.key}.",
        f"Its certificate's fingerprint is {signer.fingerprint}.",
        {
            "enrolled": "It is enrolled.",
            "requested": "To finish its enrolment, reboot, and choose Enroll MOK at the console.",
            "revoked": "It is revoked. Remove both files, and run this again.",
            "unknown": f"To enrol it, {secure_boot.how_to_enrol(settings)}.",
        }[state],
    ]
    data = {"key": str(settings.key), "certificate": str(settings.certificate)}
    return Reply(data | {"fingerprint": signer.fingerprint, "enrolment": state}, "\n".join(lines))
