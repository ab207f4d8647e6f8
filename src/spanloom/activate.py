"""Starts Spanloom, for the launcher or from code. If that fails, the application runs on untraced."""

import os
import sys
import threading
from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import version

from opentelemetry.trace import TracerProvider

from spanloom import settings
from spanloom.core.errors import UserError
from spanloom.core.guard import logger

_failed = threading.Event()


def instrument(
    *,
    exporters: str | Sequence[str] | None = None,
    snapshot_rate: float | None = None,
    snapshot_on_failure: bool | None = None,
    policy: str | os.PathLike[str] | None = None,
    tracer_provider: TracerProvider | None = None,
) -> None:
    """Do what `opentelemetry-instrument` does for Spanloom. Libraries that are already imported are patched too.

    An argument wins over its environment variable, but `NO_CONTENT` still forbids content. Calling it again changes
    the capture settings, and nothing else.
    """
    given = {
        "OTEL_TRACES_EXPORTER": exporters if isinstance(exporters, str | None) else ",".join(exporters),
        "SPANLOOM_SNAPSHOT_RATE": snapshot_rate,
        "SPANLOOM_SNAPSHOT_ON_FAILURE": snapshot_on_failure,
        "SPANLOOM_POLICY": policy and os.fspath(policy),
    }
    parsed = settings.Settings.from_env({name: str(value) for name, value in given.items() if value is not None})
    if parsed.problems:
        raise UserError(parsed.problems[0].partition("; using")[0])
    fields = zip(("exporters", "snapshot_rate", "snapshot_on_failure", "policy"), given.values(), strict=True)
    changes = {field: getattr(parsed, field) for field, value in fields if value is not None}
    settings.use(replace(settings.current(), **changes))
    if settings.current().enabled:
        start(tracer_provider)


def uninstrument() -> None:
    """Undo `instrument`: deliver what has been recorded, stop our threads and take every patch back."""
    if "spanloom.startup" in sys.modules:
        from spanloom import startup

        startup.stop()
        settings.use(settings.Settings.from_env())


def start(provider: TracerProvider | None = None, *, libraries_too: bool = True) -> None:
    if _failed.is_set():
        return
    try:
        from spanloom import startup  # a release of OpenTelemetry that we do not fit may fail here already

        startup.start(provider, libraries_too=libraries_too)
    except Exception as error:
        _failed.set()
        # There may be no gate, so other libraries that follow this variable must not capture either.
        os.environ[settings.CAPTURE_MODE] = "NO_CONTENT"
        settings.use(replace(settings.current(), content_mode="NO_CONTENT", snapshot_rate=0.0))
        cause = f"on OpenTelemetry {version('opentelemetry-sdk')} ({type(error).__name__}: {error})"
        logger.warning("spanloom: cannot start %s; the application runs without it, and content is off", cause)
        logger.debug("the cause", exc_info=True)


def flush(timeout: float = 5.0) -> bool:
    """Deliver what has been recorded, waiting at most `timeout` seconds, and say whether that worked."""
    if _failed.is_set():
        return False
    from spanloom import startup

    return startup.flush(timeout)
