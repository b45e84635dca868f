"""Reads a Kconfig tree with kconfiglib, and prints it as JSON.

This runs as a process of its own, because kconfiglib takes Kbuild's variables from the
environment and holds 50 MB.
"""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import kconfiglib

from autoosd.build.kconfig.config import Config, lines, of_lines
from autoosd.build.kconfig.tree import Menu, Option
from autoosd.errors import InputError
from autoosd.host.files import read_attribute

_HELP_LIMIT = 300
# Thousands of drivers, file systems and protocols are off. Only these are worth turning on.
_PARTS = re.compile(
    r"(drivers/(?!cpufreq|cpuidle)|net/(?!ipv4/K|sched)|(sound|fs|lib|crypto|samples|security)/)"
)
_ABOUT_SECURITY = re.compile(
    r"harden|exploit|attack|vulnerab|mitigat|speculative exec|side.channel|malicious|untrusted"
    r"|security|information leak|privilege escalation",
    re.IGNORECASE,
)
# An entry is indented by one tab, and the rest of its text by more.
_DOCUMENTED = re.compile(r"^\t([a-z][\w.-]*)(?![\w.<-])=?(.*(?:\n(?:\t\t.*)?$)*)", re.M | re.A)
_CONDITIONAL_DEPENDENCY = re.compile(r"(\s*depends\s+on\s+)([^#]+?)\s+if\s+([^#]+?)\s*(?:#.*)?\s*")


def modernise(line: str) -> str:
    """Rewrite a line whose syntax is newer than kconfiglib's last release."""
    keyword = line.partition("#")[0].strip()
    if keyword == "modules":
        return "\toption modules\n"
    if keyword == "transitional":
        return "\n"
    if match := _CONDITIONAL_DEPENDENCY.fullmatch(line):
        return f"{match[1]}({match[2]}) || !({match[3]})\n"
    return line


class _Kconfig(kconfiglib.Kconfig):  # type: ignore[misc]
    def _tokenize(self, line: str) -> Any:
        # Help text never passes through here, so it is never rewritten.
        return super()._tokenize(modernise(line))


def _siblings(node: Any) -> Iterator[Any]:
    while node:
        yield node
        node = node.next


def _number(symbol: Any, text: str) -> int:
    return int(text or "0", 16 if symbol.orig_type == kconfiglib.HEX else 10)


def _span(symbol: Any) -> tuple[int, int] | None:
    """Return a number's declared range, without which no other value is known to be safe."""
    for low, high, condition in symbol.ranges:
        if kconfiglib.expr_value(condition):
            with suppress(ValueError):
                return _number(symbol, low.str_value), _number(symbol, high.str_value)
    return None


def _alternatives(symbol: Any) -> list[str]:
    if symbol.choice:
        return ["y"] if symbol.str_value == "n" else []
    if symbol.orig_type in (kconfiglib.BOOL, kconfiglib.TRISTATE):
        values = (kconfiglib.TRI_TO_STR[value] for value in symbol.assignable)
        return [value for value in values if value != symbol.str_value]
    if not (span := _span(symbol)):
        return []
    now, allowed = _number(symbol, symbol.str_value), range(span[0], span[1] + 1)
    if symbol.orig_type == kconfiglib.HEX:
        return [hex(n) for n in (now // 2, now * 2) if n != now and n in allowed]
    # A range too narrow for halving and doubling is often that of a shift.
    steps = (now // 2, now * 2) if now // 2 in allowed or now * 2 in allowed else (now - 1, now + 1)
    return [str(n) for n in steps if n != now and n in allowed]


def _needs(symbol: Any) -> list[str]:
    terms = kconfiglib.split_expr(symbol.direct_dep, kconfiglib.AND)
    parents = (term for term in terms if isinstance(term, kconfiglib.Symbol) and term.tri_value)
    return sorted({f"CONFIG_{parent.name}" for parent in parents if not parent.is_constant})


def _option(node: Any) -> Option | None:
    symbol = node.item
    tristate = symbol.orig_type == kconfiglib.TRISTATE
    absent = tristate and symbol.str_value == "n" and _PARTS.match(node.filename)
    if symbol.orig_type == kconfiglib.STRING or absent:
        return None
    folder, text = node.filename.rpartition("/")[0], " ".join((node.help or "").split())
    in_hex = symbol.orig_type == kconfiglib.HEX
    choice = symbol.choice.nodes[0].prompt if symbol.choice else None
    return Option(
        knob=f"CONFIG_{symbol.name}",
        prompt=node.prompt[0],
        value=hex(_number(symbol, symbol.str_value)) if in_hex else symbol.str_value,
        alternatives=_alternatives(symbol),
        help=text[:_HELP_LIMIT],
        choice=choice[0] if choice else "",
        tristate=tristate,
        needs=_needs(symbol) if symbol.tri_value or not tristate else [],
        span=_span(symbol),
        folder=folder,
        guards=folder.startswith(("security", "certs"))
        or bool(_ABOUT_SECURITY.search(f"{node.prompt[0]} {text}")),
    )


def _fill(menu: Menu, first: Any) -> Menu:
    for node in _siblings(first):
        visible = node.prompt and kconfiglib.expr_value(node.prompt[1])
        if visible and isinstance(node.item, kconfiglib.Symbol) and (option := _option(node)):
            menu.options.append(option)
        if node.is_menuconfig and node.prompt and not isinstance(node.item, kconfiglib.Choice):
            submenu = _fill(Menu(title=node.prompt[0]), node.list)
            if submenu.options or submenu.menus:
                menu.menus.append(submenu)
        else:
            _fill(menu, node.list)
    return menu


def _hardening(tree: Path, arch: str) -> Config:
    """Return what `make hardening.config` would set. Linux has had these files since 6.7."""
    wanted: Config = {}
    for folder in (tree / "kernel", tree / "arch" / arch):
        path = folder / "configs/hardening.config"
        if path.is_file():
            wanted |= of_lines(lines(path.read_text(errors="replace"), str(path)))
    return wanted


def documented_parameters(tree: Path) -> dict[str, str]:
    """Return the boot parameters of the tree's documentation, each with the start of its text."""
    text = read_attribute(tree / "Documentation/admin-guide/kernel-parameters.txt") or ""
    found = _DOCUMENTED.findall(f"\t{text}")
    return {name: " ".join(words.split())[:_HELP_LIMIT] for name, words in found}


def main(config_path: str) -> None:
    """Print the tree under a config as JSON. Kbuild's variables must be in the environment."""
    try:
        kconfig = _Kconfig("Kconfig", warn=False)
        kconfig.load_config(config_path)
        hardening = _hardening(Path(kconfig.srctree), os.environ.get("SRCARCH", ""))
    except (kconfiglib.KconfigError, OSError, InputError) as error:
        sys.exit(" ".join(str(error).split()))
    parameters = documented_parameters(Path(kconfig.srctree))
    print(
        _fill(
            Menu(title="Linux", hardening=hardening, parameters=parameters), kconfig.top_node.list
        ).dump_json()
    )


if __name__ == "__main__":
    main(sys.argv[1])
