"""The entry points through which `opentelemetry-instrument` starts Spanloom."""

import logging
import os
from importlib.metadata import EntryPoint
from typing import Any

from opentelemetry.instrumentation.distro import BaseDistro

from spanloom import activate, settings
from spanloom.core.guard import logger


class SpanloomDistro(BaseDistro):
    def _configure(self, **kwargs: Any) -> None:
        os.environ.setdefault("OTEL_PYTHON_CONFIGURATOR", "spanloom")
        # The launcher warns of each configurator that is not chosen; the stock one is expected to be there.
        loader = logging.getLogger("opentelemetry.instrumentation.auto_instrumentation._load")
        loader.addFilter(lambda record: not (isinstance(record.args, tuple) and record.args[:1] == ("configurator",)))

    def load_instrumentor(self, entry_point: EntryPoint, **kwargs: Any) -> None:
        if settings.current().enabled and _is_rival(entry_point):
            logger.debug("skipped %s, which would trace a library a second time", entry_point.value)
            return
        try:
            super().load_instrumentor(entry_point, **kwargs)
        except ImportError:
            raise  # the launcher skips it
        except Exception as error:  # the launcher would stop here, and skip every later one
            logger.warning("spanloom: the instrumentor %r failed to start: %r", entry_point.name, error)


class SpanloomConfigurator:
    def configure(self, **kwargs: Any) -> None:
        if os.environ.get("OTEL_CONFIG_FILE"):  # declarative configuration builds the providers, which we then join
            from spanloom.processors.engine import otel

            otel.configure_from_file()
        if not settings.current().sdk_disabled:  # with nothing to trace, the application still needs its providers
            activate.start(libraries_too=False)


class SpanloomInstrumentor:
    """Patches each traced library when the application imports it."""

    def instrument(self, tracer_provider: Any = None, **kwargs: Any) -> None:
        if settings.current().enabled:
            activate.start(tracer_provider)


def join() -> None:
    """Runs whichever distro and configurator won, so that the gate is in place before any instrumentor."""
    if settings.current().enabled:
        activate.start(libraries_too=False)


def _is_rival(entry_point: EntryPoint) -> bool:
    from spanloom.instrumentation import libraries

    return any(entry_point.name in library.rivals for library in libraries.enabled())
