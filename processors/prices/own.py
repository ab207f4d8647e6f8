"""The user's own price table."""

import math
import tomllib
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path
from typing import Any

from spanloom.core.errors import UserError
from spanloom.core.guard import warn_once
from spanloom.processors.prices.tariff import Rates

_KEYS = ("input", "output", "cache_read", "cache_write", "input_audio", "output_audio")


@lru_cache(maxsize=1)
def load(path: Path) -> dict[str, Rates] | None:
    try:
        return read_table(path)
    except UserError as error:
        warn_once(path, "%s; costs are left out until this is fixed", error)
        return None


def find(table: dict[str, Rates], provider: str, model: str) -> Rates | None:
    names = f"{provider}/{model}", model
    exact = next((table[name] for name in names if name in table), None)
    return exact or next((table[key] for key in table if any(fnmatchcase(name, key) for name in names)), None)


def read_table(path: Path) -> dict[str, Rates]:
    """Rates by model name or pattern, from a TOML file of US dollars for a million tokens."""
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise UserError(f"the price table {path} cannot be read: {error}") from None
    if not table:
        raise UserError(f"the price table {path} has no prices")
    return {model.strip().lower(): _rates(path, model, row) for model, row in table.items()}


def _rates(path: Path, model: str, row: Any) -> Rates:
    def wrong(problem: str) -> UserError:
        return UserError(f"the price table {path}, at {model!r}: {problem}")

    if not isinstance(row, dict):
        raise wrong('prices belong under a heading such as ["my-model"]')
    for key, value in row.items():
        if isinstance(value, dict):
            raise wrong(f'a name with a dot needs quotes, as in ["{model}.{key}"]')
        if key not in _KEYS:
            raise wrong(f"{key!r} is not one of {', '.join(_KEYS)}")
        if type(value) not in (int, float) or not 0 <= value < math.inf:
            raise wrong(f"{key} must be a number of dollars for a million tokens, not {value!r}")
    if "input" not in row or "output" not in row:
        raise wrong("input and output are both needed; write output = 0 for an embedding model")
    return {f"{key}_mtok": rate for key, rate in row.items()}
