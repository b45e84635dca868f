"""Takes what identifies a machine or a person out of a text, by shape and by name."""

import ipaddress
import itertools
import pwd
import re
import socket
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from autoosd.host.files import read_attribute
from autoosd.knobs.kinds import KINDS

PLACEHOLDER = re.compile(r"\[(user|host|address|serial|secret|name)\]")
_VALUE = r"""(?:"[^"\n]*"|'[^'\n]*'|[^\s,;]+)"""
_GIVEN = r"""["']?\s*[=:]\s*"""
_DOMAINS = "com|org|net|edu|gov|int|info|biz|dev|app|cloud|arpa|example|test|lan|local|localdomain"
# Two letters are a country, unless they are the ending of a file.
_LAST_LABEL = rf"{_DOMAINS}|internal|intranet|home|corp|(?!ko|so|py|sh|rs|gz|xz|md|rc|ld)[a-z]{{2}}"
# Group 1 is the label that gave the text away, and stays. The rest of a match is replaced.
_SHAPES = [
    (placeholder, re.compile(pattern, re.IGNORECASE | re.ASCII))
    for placeholder, pattern in (
        ("secret", r"()-----BEGIN [A-Z ]+-----[\w\s+/=]*(?:-----END [A-Z ]+-----)?"),
        ("host", r"(://)[^\s\"'<>]+"),
        ("secret", rf"(\bauthorization{_GIVEN}|\bbearer +)(?:\w+ +)?[\w.+/=~-]+"),
        (
            "secret",
            r"((?:pass(?:word|wd|phrase)?|pwd|psk|secrets?|tokens?|keys?|credentials?|cookie)"
            rf"{_GIVEN})(?![ymn](?![\w-])|\[|\s){_VALUE}",
        ),
        ("secret", rf"(--(?:password|token|secret|(?:api-)?key) +|\bpassword (?:is )?){_VALUE}"),
        (
            "serial",
            rf"((?:serial[ _-]?(?:number|no)|\bserial|\bs/n|\bsn|\bwwn|\bimei){_GIVEN})"
            rf"(?![ymn]\b|\[|\s){_VALUE}",
        ),
        (
            "serial",
            r"(\bby(?:-|\\x2d)(?:id|label|uuid|partuuid|partlabel)[/-]|\b(?:part)?(?:uuid|label)=)\S+",
        ),
        ("serial", r"()\b[\da-f]{8}(?:(?:-|\\x2d)[\da-f]{4}){3}(?:-|\\x2d)[\da-f]{12}\b"),
        ("user", r"()(?<![\w.+-])[\w.+-]{1,64}@[\w-]+(?:\.[\w-]+)+"),
        ("user", r"(/home/|\bhome-|\b(?:r?user(?:name)?|acct|logname|login)=)[^\s/]+"),
        (
            "user",
            r"(\b(?:(?:for|of|by|invalid) user|(?:password|publickey) for) (?!invalid ))[\w.-]+",
        ),
        (
            "host",
            rf"(\bhost ?name(?: set to|{_GIVEN})\s*|\b(?:r?host|ssid){_GIVEN})(?!\[|\s){_VALUE}",
        ),
        ("address", r"()\b[\da-f]{2}(?:[:-][\da-f]{2}){5,}\b|\b(?:enx|wlx)[\da-f]{12}\b"),
        (
            "host",
            rf"()(?<![\w.-])(?:[a-z\d][a-z\d-]{{0,62}}\.){{1,9}}(?:{_LAST_LABEL})(?![\w=-]|\.\w)",
        ),
        (
            "secret",
            r"()(?<![\w-])(?:sk-|ghp_|gho_|hf_|xox[a-z]-|glpat-|eyJ)[\w.-]{12,}|\bAKIA\w{16}",
        ),
        ("secret", r"()(?<![\da-z])[\da-f]{20,}\b"),
    )
]
_IPV4 = re.compile(r"(?<![\d.])\d{1,3}(?:\.\d{1,3}){3}(?!\d)")
_COLONED = re.compile(r"(?<![\w:])\w{0,40}(?::\w{0,40}){2,12}")
_KNOB = rf"\b(?:{'|'.join(kind.prefix for kind in KINDS if ':' in kind.prefix)})[\w./*-]+"
_LONG_WORD = re.compile(r"[A-Za-z\d+]{20,}")
_SERIALS = (
    *("sys/class/dmi/id/*_serial", "sys/class/dmi/id/*_asset_tag", "sys/class/dmi/id/product_uuid"),
    *("sys/firmware/devicetree/base/serial-number", "sys/bus/usb/devices/*/serial"),
    *("sys/block/*/serial", "sys/block/*/device/serial", "sys/block/*/device/wwid"),
    "etc/machine-id",
)
# These tell nobody apart, and are common words in a prompt.
_ANONYMOUS = frozenset(("localhost", "linux", "kernel", "root", "nobody", "none", "default"))


def local_names(root: Path = Path("/")) -> dict[str, str]:
    """Return this machine's host names, users and serial numbers, each with its placeholder."""
    found = dict.fromkeys(_host_names(root), "host")
    for user in pwd.getpwall():
        if 1000 <= user.pw_uid != 65534:
            found |= dict.fromkeys([user.pw_name, user.pw_gecos.partition(",")[0]], "user")
    found |= {home.name: "user" for home in root.glob("home/*")}
    for path in (path for pattern in _SERIALS for path in root.glob(pattern)):
        if re.search(r"\d", serial := (read_attribute(path) or "").strip("\0")) and len(serial) > 4:
            found[serial] = "serial"
    return found


def _host_names(root: Path) -> Iterator[str]:
    names = [socket.gethostname(), *(read_attribute(root / "etc/hostname") or "").split()[:1]]
    for file, start in (("etc/hosts", r"[\da-f.:]+"), ("etc/resolv.conf", "search|domain")):
        lines = (read_attribute(root / file) or "").splitlines()[:2000]  # the rest blocks adverts
        for words in (line.partition("#")[0].split() for line in lines):
            names += words[1:] if words and re.fullmatch(start, words[0]) else []
    yield from names
    yield from (name.partition(".")[0] for name in names[:2])


class Scrubber:
    """Replaces the given names, and whatever looks like a name, an address or a secret."""

    def __init__(self, names: Mapping[str, str]) -> None:
        self._names = {
            name.lower(): placeholder
            for name, placeholder in names.items()
            if len(name) > 1 and name.lower() not in _ANONYMOUS
        }
        self._known = _any_of(self._names)
        self._known_unusual = _any_of(name for name in self._names if not name.isalpha())

    def clean(self, text: str, published: bool = False) -> str:
        """Return `text` with a placeholder, such as `[host]`, for each private part.

        In `published` text, such as the kernel's help, a name that is a plain word stays. There it
        means something else, and "Enable [host] event counters" would give the name away.
        """
        for placeholder, shape in _SHAPES:
            text = shape.sub(rf"\1[{placeholder}]", text)
        text = _COLONED.sub(_without_ipv6, _IPV4.sub("[address]", text))
        text = _LONG_WORD.sub(_without_random_word, text)
        return (self._known_unusual if published else self._known).sub(self._without_name, text)

    def _without_name(self, match: re.Match[str]) -> str:
        return match[1] or f"[{self._names.get(match[0].lower(), 'name')}]"


def _any_of(names: Iterable[str]) -> re.Pattern[str]:
    longest_first = "|".join(map(re.escape, sorted(names, key=len, reverse=True))) or "(?!)"
    # A knob's name stays whole, even on a host that is called "vm".
    return re.compile(rf"({_KNOB})|(?<![\w\[])(?:{longest_first})(?!\w)", re.IGNORECASE)


def _without_ipv6(match: re.Match[str]) -> str:
    """Replace an IPv6 address, which may follow a name and a colon, or precede a colon."""
    parts = match[0].split(":")
    for start, end in itertools.product(range(len(parts) - 2), (len(parts), len(parts) - 1)):
        with suppress(ValueError):
            ipaddress.IPv6Address(":".join(parts[start:end]))
            return ":".join([*parts[:start], "[address]", *parts[end:]])
    return match[0]


def _without_random_word(match: re.Match[str]) -> str:
    mixed = all(re.search(sort, match[0]) for sort in (r"\d", "[a-z]", "[A-Z]"))
    return "[secret]" if mixed else match[0]
