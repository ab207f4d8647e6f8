"""The tracer provider that Spanloom makes where there is none."""

from typing import Any
from weakref import WeakKeyDictionary

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.trace import Tracer

from spanloom.processors.engine.sampling import configured_sampler, plugin
from spanloom.processors.engine.sdk_spans import DISTRO
from spanloom.processors.recorder import PrivateIdGenerator


class OwnProvider(TracerProvider):
    """Set up from the standard variables. It gives way when the application sets a provider of its own."""

    def __init__(self) -> None:
        generator = plugin("opentelemetry_id_generator", "OTEL_PYTHON_ID_GENERATOR") or PrivateIdGenerator
        super().__init__(
            sampler=configured_sampler(),
            resource=Resource.create(DISTRO),
            id_generator=generator(),
            shutdown_on_exit=False,  # `lifecycle` does it, within a deadline
        )
        self._given: WeakKeyDictionary[Tracer, tuple[tuple[Any, ...], dict[str, Any]]] = WeakKeyDictionary()
        self._successor: TracerProvider | None = None

    def get_tracer(self, *args: Any, **kwargs: Any) -> Tracer:
        if self._successor is not None:
            return self._successor.get_tracer(*args, **kwargs)
        tracer = super().get_tracer(*args, **kwargs)
        self._given[tracer] = args, kwargs
        return tracer

    def give_way_to(self, successor: TracerProvider) -> None:
        """Tracers that were handed out become the successor's, as the API's stand-ins would have."""
        self._successor = successor
        for tracer, (args, kwargs) in list(self._given.items()):
            vars(tracer).update(vars(TracerProvider.get_tracer(successor, *args, **kwargs)))
