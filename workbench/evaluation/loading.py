"""Finds the user's own function from its name."""

import importlib
import importlib.util
import os
import sys
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

from spanloom.core.errors import UserError


def load(name: str) -> Any:
    """What `package.module:name` or `path/file.py:name` stands for."""
    place, _, attribute = name.strip().rpartition(":")
    if not place or not attribute:
        raise UserError(f"{name!r} does not name a function; write module:function or file.py:function")
    try:
        module = _file(Path(place).expanduser().resolve()) if place.endswith(".py") else _module(place)
    except (Exception, SystemExit) as error:
        raise UserError(f"{place} cannot be imported: {type(error).__name__}: {error}") from error
    try:
        return attrgetter(attribute)(module)
    except AttributeError:
        raise UserError(f"{place} has no {attribute!r}") from None


def _module(name: str) -> ModuleType:
    if os.getcwd() not in sys.path:  # as with `python -m`
        sys.path.insert(0, os.getcwd())
    return importlib.import_module(name)


def _file(path: Path) -> ModuleType:
    known = sys.modules.get(path.stem)
    if known is not None and getattr(known, "__file__", None) == str(path):
        return known
    if str(path.parent) not in sys.path:  # as with `python file.py`
        sys.path.insert(0, str(path.parent))
    spec = importlib.util.spec_from_file_location(path.stem if known is None else f"{path.stem}_by_path", path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[spec.name]
        raise
    return module
