"""Runs a syntax tree against the imagined machine: lists, pipes, branches, loops and `&`."""

import posixpath
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace

from autoosd.machine.snapshot import Snapshot
from autoosd.world.prediction import Action, Prediction
from autoosd.world.rules import (
    administration,
    contents,
    lifetimes,
    naming,
    networking,
    permissions,
    readers,
    sudo,
    syntax,
    units,
    words,
)
from autoosd.world.rules import filesystem as fs
from autoosd.world.rules.call import UNKNOWN, Call, Result
from autoosd.world.rules.state import ANYTHING, EMPTY, Content, Fails, Outside, State, Unsure
from autoosd.world.rules.streams import Streams
from autoosd.world.rules.syntax import Node

_ON_FILES = naming.RULES | permissions.RULES | contents.RULES
_RULES = _ON_FILES | lifetimes.RULES | administration.RULES | networking.RULES
_RULES |= units.RULES | readers.RULES
# What a rule that gives up may have changed. For any other, that is everything.
_REACH = {**dict.fromkeys(_ON_FILES, ("file",)), "ip": ("link", "address", "route", "module")}
# These change how words are expanded, or what a command does.
_SPECIAL_VARIABLES = ("PATH", "IFS", "CDPATH", "GLOBIGNORE", "POSIXLY_CORRECT")
_BUILTINS = ("cd", "umask", "wait", "jobs", "type", ":")  # sudo finds no such program
_KERNEL_FILE = re.compile(r"/(proc|sys|dev)(/(?!(null|zero|u?random|std(in|out|err))$|shm/)|$)")
_MOST_WORK = 2000  # commands, and ten for each branch that is followed both ways


class _TooLong(Exception):
    pass


@dataclass
class _Span:
    """A stretch of the state's logs of paths."""

    looked_at: slice
    written: slice


@dataclass
class _Shell:
    state: State
    work: int = 0
    jobs: list[_Span] = field(default_factory=list)  # those that may still be running

    def _spend(self, work: int) -> None:
        self.work += work
        if self.work > _MOST_WORK:
            raise _TooLong

    def _mark(self) -> _Span:
        return _Span(slice(len(self.state.looked_at), None), slice(len(self.state.written), None))

    def _since(self, mark: _Span) -> _Span:
        now = self._mark()
        return _Span(
            slice(mark.looked_at.start, now.looked_at.start),
            slice(mark.written.start, now.written.start),
        )

    def _doubt_if_racing(self, first: _Span, second: _Span) -> bool:
        seen, written = self.state.looked_at, self.state.written
        for one, other in ((first, second), (second, first)):
            if not set(written[one.written]).isdisjoint(seen[other.looked_at]):
                self.state.doubt("commands that run at once race for a file", "file:*")
                return True
        return False

    @contextmanager
    def _subshell(self) -> Iterator[None]:
        old = self.state
        cwd, linked, umask, variables = old.cwd, old.linked, old.umask, dict(old.variables)
        mark = self._mark()
        yield
        state = self.state
        moved = cwd is None or any(
            f"{cwd}/".startswith(f"{path}/") and path not in state.files
            for path in state.written[mark.written]
        )
        replaced = (
            cwd is not None
            and f"{posixpath.dirname(cwd).rstrip('/')}/" in state.written[mark.written]
            and cwd in state.written[mark.written]
        )
        state.cwd = None if moved or replaced else cwd
        state.linked, state.umask, state.variables = linked, umask, variables

    def _either(
        self, ok: bool | None, then: Callable[[], Result], otherwise: Callable[[], Result]
    ) -> Result:
        if ok is not None:
            return (then if ok else otherwise)()
        self._spend(10)
        other = self.state.fork()
        first = then()
        self.state, other = other, self.state
        second = otherwise()
        self.state.join(other, "it depends on an exit status that is not known")
        output = first.output if first.output == second.output else ANYTHING
        return Result(first.ok if first.ok == second.ok else None, output)

    def run_all(self, statements: list[Node] | None, stdin: Content = ANYTHING) -> Result:
        result = Result(True)
        for statement in statements or ():
            latest = self.run(statement, stdin if len(statements or ()) == 1 else ANYTHING)
            result = Result(latest.ok, result.output + latest.output)
        return result

    def run(self, statement: Node, stdin: Content) -> Result:
        self._spend(1)
        if statement.get("Background"):
            return self._in_background(statement)
        result = self._redirected(statement, stdin, background=False)
        if statement.get("Negated") and result.ok is not None:
            return replace(result, ok=not result.ok)
        return result

    def _in_background(self, statement: Node) -> Result:
        mark, simple = self._mark(), (statement.get("Cmd") or {}).get("Type") == "CallExpr"
        if not simple and re.search(r"\b(sleep|python3)\b", statement["Text"]):
            self.state.doubt_all("a job with several commands may be anywhere among them")
        self.state.variables.pop("!", None)
        with self._subshell():
            output = self._redirected(statement, ANYTHING, background=simple).output
            job = self.state.variables.get("!")
        self.state.variables |= {"!": job} if job else {}
        self.jobs.append(self._since(mark))
        return Result(True, EMPTY if output == EMPTY else ANYTHING)

    def end_jobs(self) -> None:
        for job in self.jobs:
            self._doubt_if_racing(
                job, _Span(slice(job.looked_at.stop, None), slice(job.written.stop, None))
            )
        self.jobs.clear()

    def _redirected(self, statement: Node, stdin: Content, background: bool) -> Result:
        """Words are expanded first, then files are opened, and then the command runs."""
        command, text = statement.get("Cmd") or {"Type": "CallExpr"}, statement["Text"]
        self.state.doing, streams = text, Streams(stdin)
        argv = self._arguments(command) if command["Type"] == "CallExpr" else []
        try:
            for redirect in statement.get("Redirs") or ():
                streams.redirect(self.state, redirect)
        except Fails:
            return Result(False, streams.write(self.state, EMPTY, errors=ANYTHING))
        except Unsure as error:
            return self._perhaps(statement, argv, error)
        mark = self._mark()
        if command["Type"] == "CallExpr":
            result = self._call(argv, streams.stdin, background)
        else:
            result = self._compound(command, streams.stdin)
        during = self._since(mark)
        used = {*self.state.looked_at[during.looked_at], *self.state.written[during.written]}
        if streams.may_clash(self.state, used):
            self.state.doubt("it uses a file that it is redirected to", "file:*")
            return UNKNOWN
        self.state.doing = text
        # A rule's command that succeeds writes no errors.
        errors = EMPTY if result.ok and command["Type"] == "CallExpr" else ANYTHING
        job = self.state.variables.get("!") if background else None
        return Result(result.ok, streams.write(self.state, result.output, errors, job))

    def _perhaps(self, statement: Node, argv: list[str] | None, error: Unsure) -> Result:
        """Follow a command whose redirection may fail, both as if it ran and as if it did not."""
        redirects = statement["Redirs"]
        if not isinstance(error, Outside) or len(redirects) > 1:
            self.state.doubt(str(error), "file:*")
        if syntax.runs_programs(redirects):
            self.state.doubt_all("there is no rule for a command substitution")
        with suppress(Unsure):
            self._doubt_names(words.expand(self.state, [redirects[-1]["Word"]]), error)
        bare = {**statement, "Redirs": []}
        self._either(
            None,
            lambda: self._redirected(bare, ANYTHING, bool(bare.get("Background"))),
            lambda: UNKNOWN,
        )
        return UNKNOWN

    def _arguments(self, command: Node) -> list[str] | None:
        """Expand a command's words and note its assignments. None if the words cannot be known."""
        state, given = self.state, command.get("Args") or []
        if syntax.runs_programs(command):
            return None
        try:
            argv = words.expand(state, given)
        except Unsure:
            first = given[0]["Parts"][0].get("Value") if len(given[0]["Parts"]) == 1 else None
            # seq stands for any command that changes nothing and prints what is not known.
            return ["seq"] if first in contents.ONLY_LOOK | {"echo", "cat"} else None
        finally:
            unordered = state.doubts.pop("order:*", None)
        if unordered and argv[0] in ("cat", "echo", "printf"):
            return ["seq"]
        for assignment in command.get("Assigns") or ():
            name = assignment["Name"]["Value"]
            if name in _SPECIAL_VARIABLES or name.startswith("LD_"):
                return None
            if not argv:
                state.variables.pop(name, None)
                with suppress(Unsure):
                    if not any(assignment.get(key) for key in ("Append", "Index", "Array")):
                        state.variables[name] = words.text_of(state, assignment.get("Value"))
        return argv

    def _call(self, argv: list[str] | None, stdin: Content, background: bool) -> Result:
        state = self.state
        if argv is None:
            return self._opaque("its words cannot be known without running something")
        if not argv:
            return Result(True)
        if argv[0] == "wait" and len(argv) == 1:
            self.end_jobs()
        if argv[0] == "sudo":
            return self._sudo(argv, stdin, background)
        if argv[0] == "nohup" and len(argv) > 1 and state.cwd:
            state.doubt(
                "nohup writes there if its output is a terminal", f"file:{state.cwd}/nohup.out"
            )
            return replace(self._call(argv[1:], stdin, background), ok=None)
        name = argv[0]
        if name in state.user.lacks:
            return Result(False)
        if name not in _RULES or (name in state.user.aliases and name not in contents.ONLY_LOOK):
            return self._opaque(f"there is no rule for {name}")
        try:
            return _RULES[name](Call(state, argv, stdin, background, self._call))
        except Outside as error:
            self._doubt_names(argv[1:], error)
        except Unsure as error:
            if name in _REACH:
                state.doubt(str(error), *(f"{kind}:*" for kind in _REACH[name]))
            else:
                state.doubt_all(str(error))
        return UNKNOWN

    def _sudo(self, argv: list[str], stdin: Content, background: bool) -> Result:
        state = self.state
        if state.lookups.sudo is False:
            return Result(False)
        try:
            asked = sudo.parse(argv)
            if not state.lookups.sudo:
                raise Unsure("the context does not tell what sudo allows")
            if asked.user != "root" or asked.variables or asked.argv[0] in _BUILTINS or background:
                raise Unsure("there is no rule for this use of sudo")
        except Unsure as error:
            state.doubt_all(str(error), as_root=True)
            return UNKNOWN
        root = sudo.as_root(state.user, state.lookups.root_lacks)
        with state.acting_as(root, umask=None if state.umask is None else state.umask | 0o022):
            return self._call(asked.argv, stdin, background)

    def _doubt_names(self, names: list[str], error: Unsure) -> None:
        """Doubt the files that these names may mean. No link is taken to lead in from outside."""
        for name in (name for name in names if not name.startswith("-")):
            try:
                paths = {
                    fs.resolve(self.state, name.rstrip("/") or name, follow)
                    for follow in (True, False)
                }
            except Outside:
                paths = {posixpath.normpath(posixpath.join(self.state.cwd or "/", name))}
            except (Fails, Unsure):
                paths = {"/"}
            for path in paths:
                if _KERNEL_FILE.match(path):
                    self.state.doubt_all(f"{path} is a device or a kernel setting")
                self.state.doubt(str(error), f"file:{path}", f"file:{path.rstrip('/')}/*")

    def _opaque(self, why: str) -> Result:
        # It may be one of the shell's own, or a function.
        self.state.doubt_all(why)
        self.state.cwd = self.state.umask = None
        self.state.variables.clear()
        return UNKNOWN

    def _compound(self, command: Node, stdin: Content) -> Result:
        kind = command["Type"]
        if kind == "BinaryCmd":
            return (
                self._pipe(command, stdin) if command["Op"] in ("|", "|&") else self._chain(command)
            )
        if kind == "Block":
            return self.run_all(command.get("Stmts"), stdin)
        if kind == "Subshell":
            with self._subshell():
                return self.run_all(command.get("Stmts"), stdin)
        if kind == "IfClause":
            return self._branch(command)
        if kind == "ForClause" and not command.get("Select") and command["Loop"].get("Items"):
            return self._loop(command)
        return self._opaque("there is no rule for that construct")

    def _chain(self, command: Node) -> Result:
        first, wanted = self.run(command["X"], ANYTHING), command["Op"] == "&&"
        goes_on = None if first.ok is None else first.ok == wanted
        second = self._either(
            goes_on, lambda: self.run(command["Y"], ANYTHING), lambda: Result(not wanted)
        )
        return Result(second.ok, first.output + second.output)

    def _pipe(self, command: Node, stdin: Content) -> Result:
        spans, result = [], Result(True, stdin)
        for side in (command["X"], command["Y"]):
            mark, passed = self._mark(), result.output if command["Op"] == "|" else ANYTHING
            with self._subshell():
                result = self.run(side, passed)
            spans.append(self._since(mark))
        left = command["X"]
        writer = (left.get("Cmd") or {}).get("Type") != "CallExpr" or "tee" in left["Text"]
        if writer and self.state.written[spans[0].written]:
            self.state.doubt("a closed pipe may end it midway", "file:*")
        return UNKNOWN if self._doubt_if_racing(*spans) else result

    def _branch(self, clause: Node) -> Result:
        if not clause.get("Cond"):
            return self.run_all(clause.get("Then"))
        test, rest = self.run_all(clause["Cond"]), clause.get("Else")
        result = self._either(
            test.ok,
            lambda: self.run_all(clause.get("Then")),
            lambda: self._branch(rest) if rest else Result(True),
        )
        return Result(result.ok, test.output + result.output)

    def _loop(self, clause: Node) -> Result:
        try:
            values = words.expand(self.state, clause["Loop"]["Items"])
            if why := self.state.doubts.pop("order:*", None):
                raise Unsure(why)
        except Unsure as error:
            return self._opaque(str(error))
        result = Result(True)
        for value in values:
            self.state.variables[clause["Loop"]["Name"]["Value"]] = value
            latest = self.run_all(clause.get("Do"))
            result = Result(latest.ok, result.output + latest.output)
        return result


class Explicit:
    """The predictor that follows a command by rules, and declines where it has none."""

    def predict(self, context: Snapshot, action: Action) -> tuple[Prediction, Snapshot]:
        statements, shell = syntax.parse(action.command), _Shell(State(context, action.lookups))
        shell.state.doing = "in time"
        lifetimes.pass_time(shell.state, action.idle)
        lifetimes.distrust_open_files(shell.state)
        try:
            ok = shell.run_all(statements).ok
        except (_TooLong, RecursionError):
            ok = shell._opaque("it takes too many steps to follow").ok
        shell.end_jobs()
        lifetimes.settle(shell.state)
        shell.state.doubts.pop("order:*", None)
        return shell.state.prediction(ok), shell.state.following()
