"""Commands that read, write or ask about files, and those that only look."""

import os
import re

from autoosd.world.rules import filesystem as fs
from autoosd.world.rules.call import UNKNOWN, Call, Result, Rule, for_each
from autoosd.world.rules.state import ANYTHING, EMPTY, Content, Fails, Unsure

# They change nothing, whatever their arguments. Those of the second set may wait for input.
_BRIEF = "ls stat du df id whoami groups uname pwd ps pgrep free uptime lsmod which type jobs"
_BRIEF += " basename dirname readlink realpath lsblk lscpu lsof findmnt getent nproc printenv who w"
_BRIEF += " last namei getfacl lsattr dpkg-query"
_FILTERS = "grep head tail wc cut tr diff cmp sha256sum md5sum seq zcat zgrep sha1sum sha512sum"
_FILTERS += " cksum nl tac od column comm paste"
ONLY_LOOK = frozenset(f"{_BRIEF} {_FILTERS}".split())
_TESTS = {"-e": None, "-f": "file", "-d": "dir", "-L": "link", "-h": "link"}


def look(call: Call) -> Result:
    """Predict a command that changes nothing, and whose status and output are not known."""
    if call.background and call.words[0] in _FILTERS.split():
        call.state.doubt("it may wait for input", f"process:{call.words[0]}")
    return UNKNOWN


def echo(call: Call) -> Result:
    """Predict `echo`. With any option but one `-n`, its output is not known."""
    words, end = call.words[1:], "\n"
    if words[:1] == ["-n"]:
        words, end = words[1:], ""
    if words and re.fullmatch("-[neE]+", words[0]):
        return Result(True, ANYTHING)
    return Result(True, Content.of(os.fsencode(" ".join(words) + end)))


def printf(call: Call) -> Result:
    """Predict `printf`, whose output is known for `%s`, newlines and tabs."""
    form, *words = call.words[1:] or ["%"]
    if form.startswith("-v"):
        call.state.variables.clear()
    pieces = form.split("%s")
    if form.startswith("-") or any(re.search(r"%|\\(?![nt])", piece) for piece in pieces):
        return UNKNOWN
    pieces = [piece.replace("\\n", "\n").replace("\\t", "\t") for piece in pieces]
    blanks, text = len(pieces) - 1, ""
    for start in range(0, len(words), blanks) if blanks and words else [0]:
        filling = [*words[start : start + blanks], *[""] * len(pieces)]
        text += "".join(piece + word for piece, word in zip(pieces[:-1], filling, strict=False))
        text += pieces[-1]
    return Result(True, Content.of(os.fsencode(text)))


def cat(call: Call) -> Result:
    """Predict `cat`, which passes its input on, or joins the files that it can read."""
    if len(call.words) == 1:
        if call.background:
            call.state.doubt("it may wait for input", "process:cat")
        return Result(True, call.stdin)
    contents: list[Content] = []
    try:
        ok = for_each(
            call.options("")[1], lambda name: contents.append(fs.read(call.state, name))
        ).ok
    except Unsure:
        return UNKNOWN
    return Result(ok, sum(contents, EMPTY))


def tee(call: Call) -> Result:
    """Predict `tee`, which writes its input to each file that it can open, and passes it on."""
    state, (options, names) = call.state, call.options("a")
    paths: list[str] = []
    real = (name for name in names if name != "/dev/null")
    ok = for_each(
        real, lambda name: paths.append(fs.open_for_writing(state, name, bool(options)))
    ).ok
    if len({state.files[path].shared or path for path in paths}) < len(paths):
        raise Unsure("it writes one file twice")
    for path in paths:
        fs.append(state, path, call.stdin)
    return Result(ok, call.stdin)


def truncate(call: Call) -> Result:
    """Predict `truncate -s` with an absolute size."""
    state, (options, names) = call.state, call.options("s:")
    if not (given := re.fullmatch(r"([0-9]{1,6})([KM]?)", options.get("s", ""))):
        raise Unsure("there is no rule for that size")
    size = int(given[1]) << {"": 0, "K": 10, "M": 20}[given[2]]

    def one(name: str) -> None:
        path = fs.open_for_writing(state, name, append=True)
        if state.files[path].content.size != size:
            state.alter(path, fs.permitted(state, path), content=Content(size) if size else EMPTY)

    return for_each(names, one)


def test(call: Call) -> Result:
    """Predict `test` and `[`, whose status is known for a file's existence and type."""
    words = call.words[1:]
    if call.words[0] == "[" and words[-1:] == ["]"]:
        words = words[:-1]
    elif call.words[0] == "[":
        return Result(False)
    if len(words) != 2 or words[0] not in _TESTS:
        return Result(None)
    kind = _TESTS[words[0]]
    try:
        inode = fs.look(call.state, fs.resolve(call.state, words[1], follow=kind != "link"))
    except (Fails, Unsure) as error:
        return Result(False if isinstance(error, Fails) else None)
    return Result(bool(inode and kind in (None, inode.type)))


def cd(call: Call) -> Result:
    """Predict `cd`. Where the outcome is unsure, the working directory becomes unknown."""
    state = call.state
    name = call.words[1] if len(call.words) == 2 else state.variables.get("HOME", "-")
    try:
        if len(call.words) > 2 or name[:1] in ("", "-"):
            raise Unsure
        start = len(state.looked_at)
        path = fs.resolve(state, name) if fs.is_folder(state, name) else None
        linked = any(i.type == "link" for p in state.looked_at[start:] if (i := state.files.get(p)))
        linked |= state.linked and not name.startswith("/")
        # bash takes `..` off the name that it came by, and tries the whole name from the root.
        if (".." in name.split("/") and (linked or not path)) or (state.linked and not path):
            raise Unsure
        if not path or not fs.may(state, state.files[path], fs.SEARCH):
            return Result(False)
    except Unsure:
        state.cwd = None
        return Result(None)
    state.cwd, state.linked = path, linked
    return Result(True)


RULES: dict[str, Rule] = {
    **dict.fromkeys(ONLY_LOOK, look),
    **{rule.__name__: rule for rule in (echo, printf, cat, tee, truncate, test, cd)},
    "[": test,
    "true": lambda call: Result(True),
    ":": lambda call: Result(True),
    "false": lambda call: Result(False),
}
