"""The stock OTLP encoders. They are slow to import, so that waits for the first export."""

import os
import threading
from functools import cache
from importlib import import_module
from typing import Any, Literal

from spanloom.processors.engine.otel import log_encoder

_importing = threading.RLock()


@cache
def encoder(signal: Literal["log", "metrics"]) -> Any:
    with _importing:
        return (
            log_encoder()
            if signal == "log"
            else import_module("opentelemetry.exporter.otlp.proto.common.metrics_encoder")
        )


if hasattr(os, "register_at_fork"):  # a child would wait forever for a module that another thread was importing
    os.register_at_fork(
        before=_importing.acquire, after_in_parent=_importing.release, after_in_child=_importing.release
    )
