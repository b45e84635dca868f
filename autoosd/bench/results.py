"""Result files: one number a line, or one line of `autoosctl bench --json` for each boot."""

import re
from pathlib import Path

from autoosd.bench.sample import Sample
from autoosd.errors import InputError
from autoosd.host.files import read_user_text
from autoosd.schema import SchemaError

_HINT = "write one positive number a line, one line a boot, higher being better"
_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?", re.ASCII)
_MAYBE_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")
_SMALLEST, _LARGEST = 1e-20, 1e20


def read(path: Path) -> list[Sample]:
    lines = read_user_text(path, limit=1 << 20).split("\n")
    rows = [(n, text) for n, line in enumerate(lines, 1) if (text := line.strip(" \t\xa0\"',;"))]
    rows = [(number, text) for number, text in rows if not text.startswith("#")]
    while rows and re.match(r"[^\W\d]", rows[0][1]) and not _is_missing_value(rows[0][1]):
        del rows[0]  # a title, or a column's name
    if not rows:
        raise InputError(f"{path} holds no results", _HINT)
    _check_commas(path, rows)
    return [_sample(f"{path}, line {number}", text) for number, text in rows]


def _is_missing_value(text: str) -> bool:
    return text.lower() in ("nan", "inf", "n/a", "na", "null")


def _check_commas(path: Path, rows: list[tuple[int, str]]) -> None:
    numbers = [(number, text) for number, text in rows if _NUMBER.fullmatch(text)]
    commas = [(number, text) for number, text in numbers if "," in text]
    mixed = any("." in text for _, text in numbers)
    if commas and (mixed or all(_MAYBE_THOUSANDS.fullmatch(text) for _, text in commas)):
        number, text = commas[0]
        raise InputError(
            f"{path}, line {number}: the comma in {text} may or may not be a decimal mark",
            "write decimals with a point, and no thousands separator",
        )


def _sample(where: str, text: str) -> Sample:
    if text.startswith("{"):
        try:
            sample = Sample.load_json(text)
        except SchemaError as error:
            raise InputError(f"{where} is not a line of `bench --json`: {error}", _HINT) from None
    elif _NUMBER.fullmatch(text):
        sample = Sample(score=float(text.replace(",", ".")))
    else:
        raise InputError(f"{where} is not a number: {text[:40]!r}", _HINT)
    if not all(_SMALLEST < value < _LARGEST for value in (sample.score, sample.control or 1)):
        raise InputError(f"{where}: {text[:40]} cannot be a score", _HINT)
    return sample
