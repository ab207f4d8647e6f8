"""Loads the code that a policy names, never on a thread of ours: the application could meet a half-imported module."""

import pkgutil
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from operator import attrgetter
from typing import Any

from spanloom.core.guard import warn_once
from spanloom.policy import Redaction
from spanloom.processors.redaction import presidio
from spanloom.processors.redaction.custom import Extras

_NO_CALLABLE = "the policy's redaction callable %s cannot be imported, so content is dropped"
_NO_PRESIDIO = (
    "the policy asks for Presidio, so content is dropped until the presidio extra and spaCy's %s are installed"
)


class Loader:
    def __init__(self) -> None:
        self._loaded: dict[str, Any] = {}  # None if it failed
        self._begun: set[object] = set()  # loading runs other code, which may log or start a span, and so ask again

    def extras(self, config: Redaction) -> Extras:
        function = finder = None
        if name := config.callable:
            # A second thread may try too: it waits for the first one's import.
            self._load(name, pkgutil.resolve_name, _NO_CALLABLE, (name, threading.get_ident()))
            function = self._loaded.get(name) or _already_imported(name)
        if config.presidio:
            self._load(model := config.presidio_model, presidio.finder, _NO_PRESIDIO, model)
            finder = self._loaded.get(model)
        is_complete = (function is not None or not name) and (finder is not None or not config.presidio)
        return Extras((function,) if function else (), finder, is_complete)

    def _load(self, name: str, load: Callable[[str], Any], warning: str, attempt: object) -> None:
        if name in self._loaded or attempt in self._begun or threading.current_thread().name.startswith("spanloom-"):
            return
        self._begun.add(attempt)
        loaded = None
        with suppress(Exception):
            loaded = load(name)
        self._loaded[name] = loaded if callable(loaded) else None
        if not callable(loaded):
            warn_once(name, warning, name)


def _already_imported(name: str) -> Any:
    module, _, path = name.partition(":")
    with suppress(KeyError, AttributeError):
        if callable(function := attrgetter(path)(sys.modules[module])):
            return function
    return None
