"""The one exception tree. Every error is a single line: the cause, then what to do about it."""

import errno
import sqlite3


def one_line(text: str, limit: int = 600) -> str:
    """Make foreign text fit for a terminal or a log: no line breaks, no control codes."""
    printable = "".join(c if c.isprintable() else " " for c in text[: limit * 4])
    line = " ".join(printable.split())
    return line if len(line) <= limit else line[: limit - 3] + "..."


class AutoosdError(Exception):
    """An expected failure, with its cause and a hint at the remedy."""

    exit_status = 1
    cause_limit = 600

    def __init__(self, cause: str, hint: str) -> None:
        self.cause = one_line(cause, self.cause_limit)
        self.hint = one_line(hint)
        super().__init__(f"{self.cause}; {self.hint}")


class InputError(AutoosdError):
    """A setting, an argument or a file that the user supplied is wrong."""

    exit_status = 2


class SettingsError(InputError):
    """The settings have one or more mistakes. Each is named with its file."""

    cause_limit = 6000

    def __init__(self, mistakes: list[str]) -> None:
        super().__init__("; ".join(mistakes), "`man autoosd.toml` lists every setting")


class KernelError(AutoosdError):
    """One kernel does not build or load. That ends its trial, and not the campaign."""


class DiskFull(AutoosdError):
    """A disk or a quota is full, which is never held against a kernel."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause, "free some space, then try again")


class NewerFormat(AutoosdError):
    """A stored file has a format that only a later release can read."""

    def __init__(self, path: object, found: int, known: int) -> None:
        super().__init__(
            f"{path} has format {found}, and this autoosd knows only {known}",
            "install the newer autoosd that wrote it",
        )


def refuse_newer(path: object, data: object, known: int) -> None:
    """Raise NewerFormat if parsed JSON has a later version. Its schema would call it damaged."""
    found = data.get("version") if isinstance(data, dict) else None
    if isinstance(found, int) and found > known:
        raise NewerFormat(path, found, known)


EXPECTED = (AutoosdError, OSError, sqlite3.DatabaseError)


def explain(error: Exception) -> AutoosdError:
    """Give any error a cause and a hint."""
    if isinstance(error, AutoosdError):
        return error
    if isinstance(error, OSError):
        where = f" ({error.filename})" if error.filename else ""
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            return DiskFull(f"the disk is full{where}")
        hint = "check the path" if error.filename else "see `dmesg`"
        if isinstance(error, PermissionError):
            hint = "run this as root"
        return AutoosdError(f"{error.strerror or error}{where}", hint)
    if not isinstance(error, sqlite3.DatabaseError):
        return AutoosdError(f"unexpected {error!r}", "this is a bug")
    if "disk is full" in str(error):
        return DiskFull("the disk that holds the campaign's state is full")
    return AutoosdError(
        f"the campaign's state cannot be used: {error}",
        "check the state directory's disk, free space and permissions",
    )
