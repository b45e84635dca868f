"""Result files: a number or `bench --json` for each boot, or what UnixBench or LMbench print."""

import re
from collections.abc import Sequence
from pathlib import Path

from autoosd.bench import lmbench, unixbench
from autoosd.bench.sample import Sample
from autoosd.errors import InputError
from autoosd.host.files import read_user_text
from autoosd.schema import SchemaError

_HINT = "write one positive number a line, one line a boot, higher being better"
_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?", re.ASCII)
_MAYBE_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")
_SMALLEST, _LARGEST = 1e-20, 1e20


def read(path: Path) -> list[Sample]:
    text = read_user_text(path, limit=1 << 20).replace("\xa0", " ")
    if text.lstrip().startswith("{") or not (
        samples := unixbench.parse(text) or lmbench.parse(text)
    ):
        return _plain(path, text.split("\n"))
    if not all(_SMALLEST < sample.score < _LARGEST for sample in samples):
        raise InputError(f"{path} has a run with a result of 0", "leave that run out")
    return samples


def check_alike(samples: Sequence[Sample]) -> None:
    """A score is a mean over tests, so it means nothing beside one over other tests."""
    if len(suites := {sample.suite for sample in samples if sample.suite}) > 1:
        raise InputError(
            f"these are results of {' and '.join(sorted(suites))}", "compare like with like"
        )
    tests = [set(sample.metrics) for sample in samples if sample.metrics]
    if tests and (odd := set.union(*tests) - set.intersection(*tests)):
        raise InputError(f"only some of the runs have {min(odd)!r}", "run the same tests each time")


def _plain(path: Path, lines: list[str]) -> list[Sample]:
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
