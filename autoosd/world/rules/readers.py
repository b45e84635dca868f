"""Programs that only read, unless they are given certain arguments."""

import re

from autoosd.world.rules.call import UNKNOWN, Call, Result, Rule
from autoosd.world.rules.state import Unsure

# For each program, the arguments with which it may write, or run something.
_WRITING = {
    "journalctl": r"--(va|rot|fl|sy(n|$)|rel|sm|se|up|cursor-).*",
    "dmesg": r"-[^-]*[CcDEn].*|--(cl|read|con).*",
    "find": r"-(delete|exec|ok|fprint|fls).*",
    "sort": r"-[^-]*o.*|--(o|com).*",
    "ss": r"-[^-]*[KD].*|--(k|di).*",
    "file": r"-[^-]*C.*|--com.*",
    "date": r"-[^-]*s.*|--s.*|\d[\d.]*",
    "hostname": r"[^-].*|-[^-]*[Fb].*|--(fi|b).*",
    "uniq": r"[^-].*",
    "mount": r".*",
}
# For each program, the whole lines with which it only reads.
_READING = {
    "dpkg": r"(-[lLsSV]|--(list|listfiles|status|search|verify|get-selections))( [^-]\S*)*",
    "rpm": r"-[qV][ailfcd]*( [^-]\S*)*",
    "tar": r"(-?[vzjJ]*t[vzjJ]*f|--list -f) [^-:][^: ]*",
    "unzip": r"-[lt] [^-]\S*",
    "sed": r"-n [\d,$]+p( [^-]\S*)*",
    "hostnamectl": r"(status)?",
    "timedatectl": r"(status|show)?",
    "crontab": r"-l",
}


def read(call: Call) -> Result:
    """Predict a program whose arguments show that it only reads."""
    name, *arguments = call.words
    if name in _WRITING:
        reads = not any(re.fullmatch(_WRITING[name], word, re.DOTALL) for word in arguments)
    else:
        reads = bool(re.fullmatch(_READING[name], " ".join(arguments)))
    if not reads:
        raise Unsure(f"there is no rule for {name} with these arguments")
    if call.background:
        call.state.doubt("it may go on reading", f"process:{name}")
    if name in ("hostnamectl", "timedatectl"):
        call.state.doubt("D-Bus starts a service to answer it", "unit:*", "process:*")
    return UNKNOWN


RULES: dict[str, Rule] = dict.fromkeys([*_WRITING, *_READING], read)
