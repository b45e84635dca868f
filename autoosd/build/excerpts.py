"""Excerpts of a kernel tree, for a model that asks what a symbol or a function does.

A query comes from a model. It is only ever a literal text with wildcards, or a path in the tree.
"""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from autoosd.build.kconfig.config import Config
from autoosd.host import process

# `symbol NAME` asks what a Kconfig symbol depends on. `search PATH PATTERN` looks below PATH, or
# for "." in the kernel's core. `show PATH LINE` reads a file from that line on.
QUERY = re.compile(r"symbol \w{1,80}|(search|show) [\w./+-]{1,120} [ -~]{1,100}", re.ASCII)
MOST_QUERIES = 32  # in one question to a builder
_CORE = "kernel mm net fs block lib init ipc io_uring security include"
_CORE_DRIVERS = ("cpufreq", "cpuidle", "idle", "base")
# No key, certificate or hidden file is among these.
_READABLE = ("*.c", "*.h", "*.S", "*.rst", "*.txt", "Kconfig*", "Makefile")
_LARGEST_FILE = 4 << 20
_SECONDS = 120
_LINES, _WIDTH = 60, 160
_DEFINITIONS, _MATCHES = 2, 16
_COMMENT = re.compile(r"/\*.*?(\*/|\Z)", re.DOTALL)
_ENTRY = re.compile(r"\s*(?:menu)?config\s+(\w+)\s*$")
_NEXT_HEADING = re.compile(r"\n\n(?:\t?[\w.-]+(?: - [A-Z]|=|\s+\[[A-Z])|.+\n[=-]{3})")
_BLOCK_WORDS = ("choice", "endchoice", "menu", "endmenu", "if", "endif", "comment", "source")


@dataclass(frozen=True)
class _Match:
    path: str
    number: int  # of the line, from 1


@dataclass(frozen=True)
class Excerpts:
    """Reads one kernel tree, as one architecture builds it with one config."""

    tree: Path
    arch: str
    config: Config

    def answer(self, queries: Collection[str]) -> dict[str, str]:
        """Return the text for each query. It is empty if that is malformed, or nothing is known."""
        parts = {query: query.split(" ", 2) for query in queries if QUERY.fullmatch(query)}
        symbols = self._symbols([words[1] for words in parts.values() if words[0] == "symbol"])
        answers = dict.fromkeys(queries, "")
        for query, (verb, where, *what) in parts.items():
            if verb == "symbol":
                answers[query] = symbols.get(where, "")
            elif not self._is_inside(where):
                answers[query] = "The kernel tree has no such file or folder that may be read."
            else:
                lines = (self._search if verb == "search" else self._show)(where, what[0])
                answers[query] = self._with_values([line[:_WIDTH] for line in lines])
        return answers

    def _is_inside(self, name: str) -> bool:
        path, tree = (self.tree / name).resolve(), self.tree.resolve()
        if not path.is_relative_to(tree) or name.startswith("/"):
            return False
        if any(part.startswith(".") for part in (*Path(name).parts, *path.relative_to(tree).parts)):
            return False
        return path.is_dir() or (path.is_file() and any(map(path.match, _READABLE)))

    def _lines(self, name: str) -> list[str]:
        path = self.tree / name
        if not (self._is_inside(name) and path.is_file()) or path.stat().st_size > _LARGEST_FILE:
            return []
        return path.read_text(errors="replace").split("\n")

    def _grep(self, pattern: str, places: Sequence[str], names: Sequence[str]) -> list[_Match]:
        """Return the first matches in each file of this architecture, in the order of `places`."""
        roots = [f"{self.tree}/{place}" for place in places if self._is_inside(place)]
        argv = ["grep", "-rnHIE", "--max-count=4", "--exclude-dir=.git", "--only-matching"]
        argv += [*(f"--include={name}" for name in names), "-e", pattern, "--", *roots]
        env = {"PATH": os.defpath, "LC_ALL": "C"}
        output = process.run(argv, timeout=_SECONDS, env=env, check=False) if roots else ""
        found = re.findall(rf"^{re.escape(str(self.tree))}/(?:\./)?([^:\n]+):(\d+):", output, re.M)
        skipped = re.compile(rf"^arch/(?!{self.arch}/)\w+/|(^|/)\.")

        def order(match: _Match) -> tuple[int, str, int]:
            rank = next((n for n, place in enumerate(places) if match.path.startswith(place)), 0)
            return rank, match.path, match.number

        matches = {_Match(path, int(number)) for path, number in found if not skipped.search(path)}
        return sorted(matches, key=order)

    def _show(self, path: str, first: str) -> Iterator[str]:
        lines, number = self._lines(path), int(first) if first.isdigit() else 1
        if 0 < number <= len(lines):
            yield self._heading(_Match(path, number), lines)
            yield from _condensed(lines[number - 1 : number - 1 + _LINES], keep_comments=True)

    def _search(self, where: str, text: str) -> Iterator[str]:
        if len(text.replace("*", "").strip()) < 3 or text.count("*") > 4:
            yield "Give at least 3 characters, and at most 4 wildcards."
            return
        core = [*_CORE.split(), f"arch/{self.arch}", *(f"drivers/{d}" for d in _CORE_DRIVERS)]
        places = core if where == "." else [where]
        is_name = re.fullmatch(r"\w+", text)
        literal = re.sub(r"[][\\.^$+?(){}|]", r"\\\g<0>", text).replace("*", ".*")
        try:
            if is_name and (found := list(self._definitions(text, places))):
                yield from found
            else:
                pattern = rf"\b{literal}\b" if is_name else literal
                yield from self._uses(self._grep(pattern, places, _READABLE))
        except process.ProgramError:
            yield "The search took too long. Name a smaller folder."

    def _definitions(self, name: str, places: Sequence[str]) -> Iterator[str]:
        """Yield a function's or a macro's code, or the section of a document that it heads."""
        if places[0].startswith("Documentation"):
            heading = rf"^\s?{name}( - [A-Z]|[:[:space:]]*$|=|\s+\[| &)"
            for match in self._grep(heading, places, ("*.rst", "*.txt"))[:_DEFINITIONS]:
                yield f"{match.path}:{match.number}"
                text = "\n".join(self._lines(match.path)[match.number - 1 :][:_LINES])
                yield from _condensed(_NEXT_HEADING.split(text)[0].split("\n"), keep_comments=True)
            return
        start = rf"^(([A-Za-z_][^(=]*[ *])?{name}\(|#\s*define\s+{name}\b"
        start += rf"|SYSCALL_DEFINE[0-6]\({re.sub('^.*sys_', '', name)}[,)])"
        bodies = []
        for match in self._grep(start, places, ("*.c", "*.h"))[:_MATCHES]:
            lines = self._lines(match.path)
            if body := _body(lines[match.number - 1 :]):
                bodies.append([self._heading(match, lines), *_condensed(body)[:_LINES]])
        # The longest is the real one, and a short one is usually its stub.
        for body in sorted(bodies, key=len, reverse=True)[:_DEFINITIONS]:
            yield from body

    def _uses(self, matches: Sequence[_Match]) -> Iterator[str]:
        for match in matches[:_MATCHES]:
            lines = self._lines(match.path)
            shown = lines[match.number - 1 :][:3]
            if shown and not shown[0].startswith(("#endif", "#else")):
                yield self._heading(match, lines)
                is_condition = shown[0].startswith("#if")
                yield from _condensed(shown if is_condition else shown[:1], keep_comments=True)
        if rest := list(dict.fromkeys(match.path for match in matches[_MATCHES:])):
            yield f"More in {len(rest)} files, such as {' '.join(rest[:6])}"
        elif not matches:
            yield "Nothing matches. Drivers and Documentation are searched only if you name them."

    def _heading(self, match: _Match, lines: Sequence[str]) -> str:
        """Say where a line is, and under which conditions it is compiled."""
        before, path = lines[: match.number - 1], Path(match.path)
        makefile = "\n".join(self._lines(str(path.with_name("Makefile"))))
        rule = rf"^[\w-]+-\$\((CONFIG_\w+)\).*\s{re.escape(path.stem)}\.o\b"
        conditions = re.findall(rule, makefile, re.MULTILINE)[:1] if path.suffix == ".c" else []
        conditions += [each for each in _conditions(before) if "CONFIG_" in each]
        function = _function_around(before)
        heading = f"{match.path}:{match.number}" + (f" in {function}" if function else "")
        return heading + (f" [if {' && '.join(conditions)}]" if conditions else "")

    def _with_values(self, lines: list[str]) -> str:
        named = dict.fromkeys(re.findall(r"\bCONFIG_\w+", "\n".join(lines)))
        values = (f"{name}={self._value(name)}" for name in list(named)[:_MATCHES])
        return "\n".join([*lines, f"Here: {' '.join(values)}"] if named else lines)

    def _value(self, symbol: str) -> str:
        value = self.config.get(symbol, "n")
        return "(text)" if value.startswith('"') else value  # which may name a host or a file

    def _symbols(self, names: Sequence[str]) -> dict[str, str]:
        """Return each symbol's dependencies, and the symbols that are on and select it."""
        if not names:
            return {}
        pattern = rf"^\s*((menu)?config|select)\s+({'|'.join(names)})\b"
        try:
            paths = dict.fromkeys(match.path for match in self._grep(pattern, ["."], ["Kconfig*"]))
        except process.ProgramError:
            return {}
        facts: dict[str, list[str]] = {}
        selectors: dict[str, list[str]] = {}
        for symbol, line in (each for path in paths for each in _attributes(self._lines(path))):
            word, _, rest = line.partition(" ")
            if symbol in names:
                known = facts.setdefault(symbol, [])
                known += [line] if word in ("depends", "select", "range", "def_bool") else []
            if word == "select" and self._value(f"CONFIG_{symbol}") != "n":
                selectors.setdefault(rest.partition(" ")[0], []).append(symbol)
        for symbol, known in facts.items():
            if by := list(dict.fromkeys(selectors.get(symbol, ()))):
                known.insert(0, f"selected by {' '.join(by[:8])}{' and more' if by[8:] else ''}")
        return {name: "; ".join(list(dict.fromkeys(known))[:10]) for name, known in facts.items()}


def _attributes(lines: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yield each symbol of a Kconfig file with each line of its entry, as far as its help."""
    symbol: str | None = None
    conditions: list[str] = []
    for line in re.sub(r"\\\n", " ", "\n".join(lines)).split("\n"):
        words = line.partition("#")[0].split() or [""]
        if entry := _ENTRY.match(line):
            symbol = entry[1]
            yield from ((entry[1], f"depends on {condition}") for condition in conditions)
        elif words[0] == "help" or (words[0] in _BLOCK_WORDS and not line[0].isspace()):
            symbol = None
            if words[0] == "if":
                conditions.append(" ".join(words[1:]))
            elif words[0] == "endif":
                del conditions[-1:]
        elif symbol:
            yield symbol, " ".join(words)


def _conditions(before: Sequence[str]) -> list[str]:
    """Return the preprocessor's conditions that hold after these lines."""
    stack: list[str] = []
    for line in before:
        if found := re.match(r"#\s*(ifdef|ifndef|if|elif|else|endif)\b\s*([^/]*)", line):
            word, condition = found[1], found[2].strip(" \t\\")
            if word.startswith("if"):
                stack.append(f"!{condition}" if word == "ifndef" else condition)
            elif stack and word == "endif":
                stack.pop()
            elif stack:
                stack[-1] = condition if word == "elif" else f"!({stack[-1]})"
    return stack


def _function_around(before: Sequence[str]) -> str | None:
    """Return the name of the function that is still open after these lines, if there is one."""
    is_open = False
    for line in reversed(before):
        if line.startswith("}"):
            return None
        is_open |= line == "{"
        if is_open and (name := re.match(r"(?:[A-Za-z_][^(]{0,200}[ *])?(\w+)\(", line)):
            return name[1]
    return None


def _body(lines: Sequence[str]) -> Sequence[str]:
    """Return the function or the macro that these lines start with, or nothing of a declaration."""
    is_macro, has_opened = bool(lines) and lines[0].startswith("#"), False
    for number, line in enumerate(lines[: 10 * _LINES], 1):
        has_opened |= "{" in line
        if is_macro:
            if not line.endswith("\\"):
                return lines[:number]
        elif not has_opened and line.rstrip().endswith(";"):
            return []
        elif line.startswith("}") or (number == 1 and line.endswith("}")):
            return lines[:number]
    return lines[: 10 * _LINES]


def _condensed(lines: Sequence[str], keep_comments: bool = False) -> list[str]:
    """Return lines in fewer tokens: with one space for each tab, and with no empty ones."""
    text = "\n".join(line[: 2 * _WIDTH] for line in lines).replace("\t", " ")
    text = text if keep_comments else _COMMENT.sub("", text)
    return [line.rstrip() for line in text.split("\n") if line.strip(" =-")]
