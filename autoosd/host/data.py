"""Data files that ship inside the package."""

import sys
from pathlib import Path
from typing import Any

if sys.version_info >= (3, 11):
    import tomllib as tomllib
else:
    import tomli as tomllib

PACKAGE_DIR = Path(__file__).resolve().parent.parent


def packaged_toml(name: str) -> dict[str, Any]:
    table: dict[str, Any] = tomllib.loads((PACKAGE_DIR / name).read_text(encoding="utf-8"))
    return table
