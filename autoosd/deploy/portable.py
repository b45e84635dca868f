"""A tuning as a file for another machine, where `autoosctl try --tuning` proves it again."""

import hashlib
import json
from pathlib import Path
from typing import Literal

from autoosd.bench.verdict import Comparison
from autoosd.build.kconfig.tree import Menu
from autoosd.change import Change
from autoosd.deploy.tuning import Tuning
from autoosd.errors import InputError, NewerFormat, one_line, refuse_newer
from autoosd.host import files
from autoosd.host.arch import this_arch
from autoosd.knobs.kinds import kind_of
from autoosd.knobs.policy import Policy
from autoosd.schema import Model
from autoosd.settings import SecuritySettings

_FORMAT = "autoosd tuning"
_SIZE_LIMIT, _MOST_CHANGES = 1 << 20, 500
_EXPORT_AGAIN = "copy it again, or make it with `autoosctl export --format tuning`"


class TuningFile(Model):
    """Changes, and where they were proved. It has no binary, and nothing that names a machine."""

    format: str = _FORMAT
    version: Literal[1] = 1
    architecture: str
    kernel: str
    against_stock: Comparison
    changes: list[Change]
    sha256: str | None = None  # against damage; whoever edits the file takes it out

    def digest(self) -> str:
        """Return a hash of all that `try` acts on, however the JSON is laid out."""
        facts = [self.architecture, self.kernel, *(change.assignment for change in self.changes)]
        return hashlib.sha256(json.dumps(facts).encode()).hexdigest()


def render(tuning: Tuning) -> str:
    """Return the file of a tuning that was proved on this machine."""
    file = TuningFile(
        architecture=this_arch().aliases[0],
        kernel=tuning.measured_on,
        against_stock=tuning.against_stock,
        changes=tuning.changes,
    )
    return json.dumps(file.but(sha256=file.digest()).dump(), indent=2) + "\n"


def read(path: Path, release: str | None, security: SecuritySettings) -> list[Change]:
    """Return a file's changes, or raise InputError unless all of them may be tried here.

    `release` is the stock kernel's, or None if the file may be from any.
    """
    file = _load(path)
    if file.architecture not in this_arch().aliases:
        raise InputError(
            f"{path} was made on {file.architecture[:40]}, and this machine is"
            f" {this_arch().aliases[0]}",
            "a tuning holds for one architecture; `systemctl start autoosd` finds one here",
        )
    if release and file.kernel != release:
        raise InputError(
            f"{path} was proved on Linux {file.kernel[:80]}, and the stock kernel is {release}",
            "give --other-kernel to try those of its changes that this kernel has",
        )
    reason = f"From {path.name}, where the tuning scored {file.against_stock.ratio:.3f} of stock."
    changes = [Change(knob=c.knob, new=c.new, reason=one_line(reason)) for c in file.changes]
    policy = Policy(security, Menu(title="Linux"), {})
    for change in changes:
        try:
            why = kind_of(change.knob).malformed(change) or policy.objection(change, changes)
        except InputError as error:
            why = error.cause
        if why:
            raise forbidden(path, change, why)
    return changes


def forbidden(path: Path, change: Change, why: str) -> InputError:
    """Return the error for a file that has a change which is not allowed here."""
    return InputError(
        f"{path} has {change.assignment[:120]}, which is not allowed here: {why}",
        'nothing was tried; to go without it, delete it and "sha256" from the file',
    )


def _load(path: Path) -> TuningFile:
    text = files.read_user_text(path, _SIZE_LIMIT)
    try:
        data = json.loads(text)
        if not isinstance(data, dict) or data.get("format") != _FORMAT:
            raise InputError(
                f'{path} is not a tuning file: its "format" is not "{_FORMAT}"', _EXPORT_AGAIN
            )
        refuse_newer(path, data, 1)
        file = TuningFile.load(data)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged, or no tuning file: {error}", _EXPORT_AGAIN) from None
    except NewerFormat as error:
        raise InputError(error.cause, error.hint) from None
    if len(file.changes) > _MOST_CHANGES:
        raise InputError(f"{path} has more than {_MOST_CHANGES} changes", _EXPORT_AGAIN)
    if file.sha256 not in (None, file.digest()):
        raise InputError(
            f"{path} is damaged: its checksum does not match",
            'copy it again; if you have edited it, delete its "sha256"',
        )
    return file
