"""The machine as the rules imagine it, with all that they doubt."""

import copy
import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from autoosd.errors import InputError
from autoosd.machine import filetree
from autoosd.machine.filetree import File, FileType
from autoosd.machine.processes import Process, User
from autoosd.machine.snapshot import Snapshot, why_unknown
from autoosd.world import facts
from autoosd.world.lookups import Lookups
from autoosd.world.prediction import PRIVILEGED, Claim, Doubt, Prediction

_LARGEST_DATA = 1 << 16


class Unsure(Exception):
    """The context does not tell what happens next."""


class Outside(Unsure):
    """A path lies outside the watched folders."""


class Fails(Exception):
    """A system call is certain to fail."""


class Missing(Fails):
    """A system call fails because the file is not there, which `rm -f` does not mind."""


@dataclass(frozen=True)
class Content:
    """What is known of the bytes in a file or a stream. None stands for unknown."""

    size: int | None = None
    hash: str | None = None
    data: bytes | None = None

    @classmethod
    def of(cls, data: bytes) -> "Content":
        """Describe known bytes, keeping the bytes themselves only if they are few."""
        return cls(len(data), filetree.digest(data), data if len(data) <= _LARGEST_DATA else None)

    def __add__(self, other: "Content") -> "Content":
        if 0 in (self.size, other.size):
            return other if self.size == 0 else self
        if self.data is not None and other.data is not None:
            return Content.of(self.data + other.data)
        return Content(None if self.size is None or other.size is None else self.size + other.size)


EMPTY, ANYTHING = Content.of(b""), Content()


@dataclass(frozen=True)
class Inode:
    """A file in the predicted state."""

    type: FileType
    mode: int
    uid: int
    gid: int
    content: Content = ANYTHING
    target: str | None = None
    shared: str | None = None  # the same for all names of one file
    acl: bool = False

    @classmethod
    def of(cls, file: File) -> "Inode":
        """Convert a snapshot's file."""
        content = EMPTY if file.size == 0 else Content(file.size, file.hash)
        return cls(
            file.type, file.mode, file.uid, file.gid, content, file.target, file.inode, file.acl
        )

    def as_file(self, hashed: bool) -> File:
        """Convert back to a snapshot's file, with its hash only if `hashed`."""
        content = self.content if self.type == "file" else ANYTHING
        same = {
            name: getattr(self, name) for name in ("type", "mode", "uid", "gid", "target", "acl")
        }
        digest = content.hash if hashed else None
        return File.trusted(**same, size=content.size, hash=digest, inode=self.shared)


class State:
    """A snapshot as the rules change it, with the basis of each change and what is in doubt."""

    def __init__(self, context: Snapshot, lookups: Lookups | None = None) -> None:
        if not context.user:
            raise InputError("the context names no user", "take it with `world snapshot`")
        self.context, self.user = context, context.user
        self.lookups = lookups or Lookups()
        self.files = {path: Inode.of(file) for path, file in context.files.items()}
        self.children: dict[str, set[str]] = defaultdict(set)
        for path in self.files.keys() - {"/"}:
            self.children[posixpath.dirname(path)].add(path)
        self.entries, self.doubts = dict(context.entries), dict(context.unknown)
        self.processes = list(context.processes)
        self.cwd, self.linked, self.umask = self.user.cwd, self.user.linked, self.user.umask
        self.variables = {"HOME": self.user.home}
        if self.user.last_job:
            self.variables["!"] = str(self.user.last_job)
        self.doing = ""  # the command, which starts each basis
        self.bases: dict[str, str] = {}  # for each entry that a rule has set
        # Paths, in order, for finding races. A folder's with a slash stands for its listing.
        self.looked_at: list[str] = []
        self.written: list[str] = []

    def fork(self) -> "State":
        """Return a copy in which to follow another branch. The logs of paths stay shared."""
        other = copy.copy(self)
        for name in ("files", "entries", "doubts", "processes", "variables", "bases"):
            setattr(other, name, copy.copy(getattr(self, name)))
        other.children = defaultdict(set, {k: set(names) for k, names in self.children.items()})
        return other

    def join(self, other: "State", why: str) -> None:
        """Merge a fork back in, keeping what holds in both and doubting the rest."""
        self.doubts = other.doubts | self.doubts
        for entry in self.bases.keys() | other.bases.keys():
            if self._value(entry) != other._value(entry):
                self.doubt(why, entry, *([f"{entry}/*"] if entry.startswith("file:") else []))
        for name in ("cwd", "umask"):
            if getattr(self, name) != getattr(other, name):
                setattr(self, name, None)
        self.linked |= other.linked
        self.variables = dict(self.variables.items() & other.variables.items())

    @contextmanager
    def acting_as(
        self, user: User, cwd: str | None = None, umask: int | None = None
    ) -> Iterator[None]:
        """Follow the block as a program of another user's, which leaves the shell as it is."""
        own = self.user, self.cwd, self.umask, dict(self.variables)
        self.user, self.cwd = user, cwd or self.cwd
        self.umask = self.umask if umask is None else umask
        try:
            yield
        finally:
            self.user, cwd, self.umask, self.variables = own
            removed = cwd in self.context.files and cwd not in self.files
            self.cwd = None if removed else cwd

    def _value(self, entry: str) -> object:
        kind, _, name = entry.partition(":")
        if kind == "process":
            return [process for process in self.processes if process.name == name]
        return self.files.get(name) if kind == "file" else self.entries.get(entry)

    def doubt(self, why: str, *entries: str) -> None:
        """Mark entries as unknown. One that is in doubt already keeps its first reason."""
        for entry in entries:
            self.doubts.setdefault(entry, why)

    def doubt_all(self, why: str, as_root: bool = False) -> None:
        """Doubt everything that a program of this user, or of root, could change."""
        powerful = as_root or self.user.uid == 0 or self.user.capabilities
        kinds = ("file", "process", "port", *(PRIVILEGED if powerful else ()))
        self.doubt(why, *(f"{kind}:*" for kind in kinds))

    def require_known(self, entry: str) -> None:
        """Raise Unsure if the entry is in doubt."""
        if why := why_unknown(self.doubts, entry):
            raise Unsure(why)

    def can(self, capability: str) -> bool:
        """Whether the user has a capability, named as in `net_admin`."""
        return capability in self.user.capabilities

    def value(self, entry: str) -> str | None:
        """Return an entry's value, or None if it is absent. Raises Unsure if it is in doubt."""
        self.require_known(entry)
        return self.entries.get(entry)

    def _note(self, entry: str, why: str) -> None:
        self.bases[entry] = f"{self.doing}: {why}"

    def set(self, entry: str, value: str | None, why: str) -> None:
        """Set an entry, or remove it with None, and record why."""
        self._note(entry, why)
        self.entries.pop(entry, None)
        if value is not None:
            self.entries[entry] = value

    def under(self, prefix: str) -> list[str]:
        """Return the entries whose names start with the prefix."""
        return [entry for entry in self.entries if entry.startswith(prefix)]

    def put(self, path: str, inode: Inode | None, why: str) -> None:
        """Place an inode at a path, or remove the path with None, and record why."""
        self._note(f"file:{path}", why)
        self.written.append(path)
        parent = posixpath.dirname(path)
        if (inode is None) == (path in self.files):
            self.written.append(parent.rstrip("/") + "/")
        if inode:
            self.files[path] = inode
            self.children[parent].add(path)
        else:
            del self.files[path]
            self.children[parent].discard(path)
            if self.cwd and f"{self.cwd}/".startswith(f"{path}/"):
                self.cwd = None

    def alter(self, path: str, why: str, **fields: object) -> None:
        """Change fields of a file's inode, under each of its names."""
        inode = self.files[path]
        names = (
            [p for p, i in self.files.items() if i.shared == inode.shared]
            if inode.shared
            else [path]
        )
        for name in names:
            self.put(name, replace(inode, **fields), why)  # type: ignore[arg-type]

    def start(self, process: Process, why: str) -> None:
        """Add a process, and open its ports."""
        self.processes.append(process)
        self._note(f"process:{process.name}", why)
        for port in process.ports:
            self.set(port, "listening", why)

    def end(self, process: Process, why: str) -> None:
        """Remove a process, and close those of its ports that no other holds."""
        self.processes.remove(process)
        self._note(f"process:{process.name}", why)
        for port in set(process.ports) - {port for other in self.processes for port in other.ports}:
            self.set(port, None, why)

    def following(self) -> Snapshot:
        """Return this state as a snapshot, from which the next command is predicted."""
        last_job = self.variables.get("!")
        standing = {"cwd": self.cwd, "linked": self.linked, "umask": self.umask}
        return self.context.but(
            entries=self.entries,
            files={path: inode.as_file(self.context.hashed) for path, inode in self.files.items()},
            processes=self.processes,
            unknown=self.doubts,
            user=self.user.but(**standing, last_job=int(last_job) if last_job else None),
        )

    def prediction(self, succeeds: bool | None) -> Prediction:
        """Return how this state differs from the first snapshot, and what is in doubt."""
        unknown = [Doubt(entry=entry, why=why) for entry, why in sorted(self.doubts.items())]
        return Prediction(changes=list(self._claims()), unknown=unknown, succeeds=succeeds)

    def _claims(self) -> Iterator[Claim]:
        old, counts = facts.of(self.context), Counter(process.name for process in self.processes)
        for entry, basis in sorted(self.bases.items()):
            kind, _, name = entry.partition(":")
            new: facts.Value = self.entries.get(entry)
            if kind == "file" and name in self.files:
                new = facts.of_file(self.files[name].as_file(self.context.hashed))
            elif kind == "process" and counts[name]:
                new = {"count": counts[name]}
            if new != old.get(entry) and not why_unknown(self.doubts, entry):
                yield Claim(entry=entry, new=new, basis=basis)
