"""Reads the settings from their TOML files, and names every mistake with the file that has it."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from autoosd.errors import SettingsError
from autoosd.host.data import tomllib
from autoosd.host.files import read_user_text
from autoosd.host.network import split_address
from autoosd.host.window import Window
from autoosd.schema import Mistake, Model, SchemaError
from autoosd.settings import SETTINGS_DIR, LlmSettings, Settings

_LEAST_PROMPT_TOKENS = 1500
_Table = dict[str, Any]


def load_settings(file: Path | None = None, directory: Path = SETTINGS_DIR) -> Settings:
    """Read `file` alone, or else the main file and then its drop-ins, the later one winning."""
    if file:
        paths = [file]
    else:
        paths = [*directory.glob("autoosd.toml"), *sorted(directory.glob("conf.d/*.toml"))]
    tables = _read_all(paths)
    merged: _Table = {}
    for table in tables.values():
        merged = _merged(merged, table)
    try:
        settings = Settings.load(merged)
        mistakes = list(_check(settings))
    except SchemaError as error:
        mistakes = [*error.mistakes, *_check_the_rest(merged, error.mistakes)]
    if mistakes:
        raise SettingsError([f"{_file_with(m, tables)}: {m.message}" for m in mistakes])
    return settings


def _read_all(paths: list[Path]) -> dict[Path, _Table]:
    tables, unreadable = {}, []
    for path in paths:
        try:
            tables[path] = tomllib.loads(read_user_text(path, limit=1 << 20))
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            unreadable.append(f"{path} is not valid TOML: {error}")
    if unreadable:
        raise SettingsError(unreadable)
    return tables


def _merged(earlier: _Table, later: _Table) -> _Table:
    """Merge tables at every depth. Any other value, a list too, replaces the earlier one."""
    merged = dict(earlier)
    for name, value in later.items():
        both_tables = isinstance(value, dict) and isinstance(merged.get(name), dict)
        merged[name] = _merged(merged[name], value) if both_tables else value
    # A metric is read in one of these two ways, so the later file's way replaces the other.
    for chosen, other in (("pattern", "json_key"), ("json_key", "pattern")):
        if isinstance(later.get(chosen), str) and other not in later and "better" in earlier:
            merged.pop(other, None)
    return merged


def _present_part(table: Any, path: tuple[str, ...]) -> tuple[str, ...]:
    """Return as much of a setting's path as a table has."""
    if path and isinstance(table, dict) and path[0] in table:
        return (path[0], *_present_part(table[path[0]], path[1:]))
    return ()


def _file_with(mistake: Mistake, tables: dict[Path, _Table]) -> Path:
    """Return the last file that has the wrong setting, or else the table which lacks it."""
    return max(reversed(tables), key=lambda file: len(_present_part(tables[file], mistake.path)))


def _check_the_rest(merged: _Table, known: list[Mistake]) -> list[Mistake]:
    """Return the mistakes in the tables that have no unknown name and no wrong type."""
    broken = {mistake.path[0] for mistake in known}
    rest = {name: table for name, table in merged.items() if name not in broken}
    try:
        return [m for m in _check(Settings.load(rest)) if m.path[0] not in broken]
    except SchemaError:  # there were more mistakes than are named at once
        return []


def _mistake(name: str, problem: str) -> Mistake:
    return Mistake(tuple(name.split(".")), f"{name}: {problem}")


def _check(settings: Settings) -> Iterator[Mistake]:
    """Expand `~` in the paths, and yield the mistakes that a setting's type cannot show."""
    yield from _expand_homes(settings)
    yield from _check_bench(settings)
    if settings.llm:
        yield from _check_llm(settings.llm)
    if not settings.campaign.stages:
        yield _mistake("campaign.kconfig", "sysctl, cmdline and kconfig are all false")
    if settings.security.policy == "trade" and not settings.security.trade:
        yield _mistake("security.trade", "the policy `trade` needs the names of some defences")
    for module in settings.build.modules:
        if not re.fullmatch(r"[\w-]+", module, re.ASCII):
            yield _mistake("build.modules", f"{module!r} is not a module's name")
    parsed = (
        ("manners.windows", settings.manners.windows, Window.parse),
        ("health.reach", settings.health.reach, split_address),
        ("builder.url", [settings.builder.url] if settings.builder else [], check_url),
        ("fleet.url", [settings.fleet.url] if settings.fleet.url else [], check_url),
        ("llm.base_url", [settings.llm.base_url] if settings.llm else [], check_url),
    )
    for name, texts, parse in parsed:
        for text in texts:
            try:
                parse(text)
            except ValueError as error:
                yield _mistake(name, str(error))


def _expand_homes(table: Model, prefix: str = "") -> Iterator[Mistake]:
    for name, value in vars(table).items():
        if isinstance(value, Model):
            yield from _expand_homes(value, f"{prefix}{name}.")
        elif isinstance(value, Path):
            try:
                setattr(table, name, value.expanduser())
            except RuntimeError:
                yield _mistake(prefix + name, f"no home is known for {value.parts[0]}")


def _check_bench(settings: Settings) -> Iterator[Mistake]:
    load = settings.workload
    if not load and "workload" in (settings.suite, settings.screen_suite):
        yield Mistake(("workload",), "bench.suite: `workload` needs a [workload] table")
    if not all(re.fullmatch(r"\w[\w-]*", test) for test in settings.bench.unixbench_tests):
        yield _mistake("bench.unixbench_tests", "give the names of tests, as `Run` takes them")
    if not all(percent >= 0 for percent in settings.bench.guards.values()):
        yield _mistake("bench.guards", "a limit is a percentage, from 0 up")
    if load and "metric" in load.metrics:
        yield _mistake("workload.metrics", "`metric` is the name of the main one")
    metrics = {f"workload.metrics.{name}": m for name, m in load.metrics.items()} if load else {}
    for name, metric in (metrics | ({"workload": load} if load else {})).items():
        if metric.pattern and metric.json_key:
            yield _mistake(name, "give a pattern or a json_key, not both")
        if (metric.pattern or metric.json_key) and not metric.better:
            yield _mistake(f"{name}.better", 'say "higher" or "lower"')
        try:
            if metric.pattern and re.compile(metric.pattern).groups != 1:
                yield _mistake(f"{name}.pattern", "it needs one group, around the number")
        except (re.error, RecursionError, OverflowError) as error:
            yield _mistake(f"{name}.pattern", str(error))


def _check_llm(llm: LlmSettings) -> Iterator[Mistake]:
    if llm.search_tokens < llm.search_calls * _LEAST_PROMPT_TOKENS:
        yield _mistake("llm.search_tokens", f"give each call at least {_LEAST_PROMPT_TOKENS}")
    if llm.daily_cost is not None and None in (llm.prompt_price, llm.reply_price):
        yield _mistake("llm.daily_cost", "it needs llm.prompt_price and llm.reply_price")
    if llm.api_version and llm.api != "openai":
        yield _mistake("llm.api_version", "it is for Azure, whose llm.api is `openai`")


def check_url(url: str) -> None:
    """Raise ValueError unless this is an HTTP(S) URL with no user and no query."""
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or not re.fullmatch(r"[!-~]+", url):
        raise ValueError("expected a URL that starts with http:// or https://")
    if parts.username or parts.query:
        # URLs appear in messages, so they may carry no secret.
        raise ValueError("the URL may hold no password and no query")
