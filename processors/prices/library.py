"""Reads the installed genai-prices without importing it.

Importing it would load httpx2 and pydantic on the gate's thread, and an SDK that finds one of them half loaded fails
the application's call. On the application's thread it would hold up start-up, or a call. It needs them only to download
prices, so its data and its look-ups run here, as private modules that get nothing but the standard library.
"""

import builtins
import decimal  # noqa: F401 - genai-prices uses it, and here it is loaded at start-up
import sys
from collections.abc import Sequence
from importlib.machinery import PathFinder
from importlib.util import find_spec
from types import ModuleType
from typing import Any

_PACKAGE = "genai_prices"
_ALLOWED = sys.stdlib_module_names | {"typing_extensions"}  # OpenTelemetry has loaded that one


class _Unused:
    """Stands in for pydantic, whose names are only called there, to describe the download's format."""

    def __getattr__(self, name: str) -> Any:
        return lambda *args, **kwargs: None


class PrivatePackage:
    """Each attribute is the module of that name in genai-prices, run when it is first asked for."""

    def __init__(self) -> None:
        if (spec := find_spec(_PACKAGE)) is None:
            raise ModuleNotFoundError(f"No module named {_PACKAGE!r}")
        self._folders = spec.submodule_search_locations

    def __getattr__(self, name: str) -> ModuleType:
        spec: Any = PathFinder.find_spec(f"{_PACKAGE}.{name}", self._folders)
        if spec is None:
            raise AttributeError(f"{_PACKAGE} has no module {name!r}")
        module = ModuleType(f"{__name__}.{id(self):x}.{name}")
        vars(module)["__builtins__"] = {**vars(builtins), "__import__": self._import}
        setattr(self, name, module)
        sys.modules[module.__name__] = module  # dataclasses looks for it there
        try:
            exec(spec.loader.get_code(spec.name), vars(module))
        finally:
            del sys.modules[module.__name__]
        return module

    def _import(
        self, name: str, _globals: Any = None, _locals: Any = None, names: Sequence[str] = (), level: int = 0
    ) -> Any:
        package, _, module = (f"{_PACKAGE}.{name}" if level else name).partition(".")
        if package == _PACKAGE:
            return getattr(self, module) if module and names else self
        if package == "pydantic":
            return _Unused()
        if package not in _ALLOWED:
            raise ImportError(f"{_PACKAGE} now needs {package} to list its prices")
        return __import__(name, fromlist=names)
