"""Settings: TOML files, checked as a whole. docs/settings.md describes each."""

import re
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

from pydantic import Field

from autoosd.errors import InputError
from autoosd.host.data import tomllib
from autoosd.host.files import read_user_text
from autoosd.host.network import split_address
from autoosd.host.window import Window
from autoosd.schema import Model, SchemaError

SETTINGS_DIR = Path("/etc/autoosd")
STATE_DIR = Path("/var/lib/autoosd")
CACHE_DIR = Path("/var/cache/autoosd")
_HINT = "docs/settings.md lists every setting"


class CampaignSettings(Model):
    objective: str = Field(default="overall throughput", min_length=1, max_length=500)
    trials: int = Field(default=10, ge=1)
    hours: float = Field(default=12.0, gt=0)
    seed: int = 0
    kconfig: bool = True
    max_resets: int = Field(default=4, ge=1)


class BenchSettings(Model):
    boots: int = Field(default=5, ge=3, le=100)
    margin_percent: float = Field(default=1.0, gt=0, le=50)
    quiet_percent: float = Field(default=10.0, gt=0, le=100)
    quiet_seconds: int = Field(default=120, ge=1, le=3600)


class BuildSettings(Model):
    source: Path | None = None
    cache_dir: Path = CACHE_DIR
    jobs: int | None = Field(default=None, ge=1)
    modules: list[str] = []
    keep: list[str] = []
    memory_mib: int | None = Field(default=None, ge=256)
    spare_disk_mib: int = Field(default=512, ge=0)
    max_celsius: int = Field(default=85, ge=30, le=150)


class BuilderSettings(Model):
    url: str
    token_file: Path | None = None
    ca_file: Path | None = None


class StockSettings(Model):
    image: Path | None = None
    initrd: Path | None = None
    config: Path | None = None


class WatchdogSettings(Model):
    timeout_seconds: int = Field(default=300, ge=30, le=600)
    device: str | None = None


class HealthSettings(Model):
    timeout_seconds: int = Field(default=180, ge=1, le=3600)
    ignore: list[str] = []
    reach: list[str] = []


class MannersSettings(Model):
    windows: list[str] = []
    ignore: list[Literal["users", "packages", "inhibitors", "battery"]] = []
    linger_seconds: int = Field(default=3600, ge=0)
    hook_seconds: int = Field(default=600, ge=1)


class ChampionSettings(Model):
    automatic: bool = False
    max_failures: int = Field(default=3, ge=1, le=10)


class LlmSettings(Model):
    api: Literal["openai"] = "openai"
    base_url: str
    model: str = Field(min_length=1)
    key_file: Path | None = None
    temperature: float | None = Field(default=None, ge=0, le=2)
    timeout_seconds: int = Field(default=180, ge=1)
    max_calls: int = Field(default=20, ge=3, le=1000)


class Settings(Model):
    campaign: CampaignSettings = CampaignSettings()
    bench: BenchSettings = BenchSettings()
    build: BuildSettings = BuildSettings()
    builder: BuilderSettings | None = None
    stock: StockSettings = StockSettings()
    watchdog: WatchdogSettings = WatchdogSettings()
    health: HealthSettings = HealthSettings()
    manners: MannersSettings = MannersSettings()
    champion: ChampionSettings = ChampionSettings()
    llm: LlmSettings | None = None


def load_settings(file: Path | None = None, directory: Path = SETTINGS_DIR) -> Settings:
    """Read `file` alone, or else the main file and then its drop-ins, the later one winning."""
    if file:
        files = [file]
    else:
        files = [*directory.glob("autoosd.toml"), *sorted(directory.glob("conf.d/*.toml"))]
    merged: dict[str, Any] = {}
    for path in files:
        for name, table in _read_toml(path).items():
            earlier = merged.get(name)
            both_tables = isinstance(earlier, dict) and isinstance(table, dict)
            merged[name] = earlier | table if both_tables else table
    try:
        settings = Settings.load(merged)
        _check_text(settings)
    except SchemaError as error:
        raise InputError(f"{', '.join(map(str, files))}: {error}", _HINT) from None
    return settings


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        table: dict[str, Any] = tomllib.loads(read_user_text(path, limit=1 << 20))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}", _HINT) from None
    return table


def _check_text(settings: Settings) -> None:
    if settings.llm:
        _check_url("llm.base_url", settings.llm.base_url)
    if settings.builder:
        _check_url("builder.url", settings.builder.url)
    for module in settings.build.modules:
        if not re.fullmatch(r"[\w-]+", module, re.ASCII):
            raise SchemaError(f"build.modules: {module!r} is not a module's name")
    parsed = (
        ("manners.windows", settings.manners.windows, Window.parse),
        ("health.reach", settings.health.reach, split_address),
    )
    for name, texts, parse in parsed:
        for text in texts:
            try:
                parse(text)
            except ValueError as error:
                raise SchemaError(f"{name}: {error}") from None


def _check_url(name: str, url: str) -> None:
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or not re.fullmatch(r"[!-~]+", url):
        raise SchemaError(f"{name}: expected a URL that starts with http:// or https://")
    if parts.username or parts.query:
        # URLs appear in messages, so they may carry no secret.
        raise SchemaError(f"{name}: the URL may hold no password and no query")
