"""The stock OTLP encoders. They are slow to import, so that waits for the first export."""

import os
import threading
from functools import cache
from importlib import import_module
from typing import Any, Literal

_importing = threading.RLock()


@cache
def encoder(signal: Literal["log", "metrics"]) -> Any:
    with _importing:
        return import_module(f"opentelemetry.exporter.otlp.proto.common.{signal}_encoder")


if hasattr(os, "register_at_fork"):  # a child would wait forever for a module that another thread was importing
    os.register_at_fork(
        before=_importing.acquire, after_in_parent=_importing.release, after_in_child=_importing.release
    )
