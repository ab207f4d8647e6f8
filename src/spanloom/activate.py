"""Starts Spanloom from code, for notebooks and others who cannot use the launcher."""

import os
from collections.abc import Sequence
from dataclasses import replace

from opentelemetry.trace import TracerProvider

from spanloom import settings, startup
from spanloom.core.errors import UserError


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
    startup.start(tracer_provider)


def flush(timeout: float = 5.0) -> bool:
    """Deliver what has been recorded, waiting at most `timeout` seconds, and say whether that worked."""
    return startup.flush(timeout)
