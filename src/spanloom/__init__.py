"""OpenTelemetry-native observability for AI agents.

The names below load on first use, so that importing one part of Spanloom does not import them all.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from spanloom.version import __version__ as __version__

if TYPE_CHECKING:
    from spanloom.activate import flush, instrument, uninstrument
    from spanloom.api.decorators import agent, retriever, tool
    from spanloom.api.events import (
        approval,
        checkpoint,
        error,
        evaluation,
        intent,
        memory_read,
        memory_write,
        security_event,
        stage_transition,
        task_outcome,
    )
    from spanloom.api.metrics import MetricsCollector
    from spanloom.api.span import Span
    from spanloom.api.tracer import Tracer, context, get_tracer
    from spanloom.instrumentation.retrieval import Document
    from spanloom.processors.redaction import add_redactor, add_rule, allow

__all__ = [
    "Document",
    "MetricsCollector",
    "Span",
    "Tracer",
    "add_redactor",
    "add_rule",
    "agent",
    "allow",
    "approval",
    "checkpoint",
    "context",
    "error",
    "evaluation",
    "flush",
    "get_tracer",
    "instrument",
    "intent",
    "memory_read",
    "memory_write",
    "retriever",
    "security_event",
    "stage_transition",
    "task_outcome",
    "tool",
    "uninstrument",
]
_HOMES = ("api.tracer", "api.decorators", "api.events", "api.span", "api.metrics", "processors.redaction", "activate")


def __getattr__(name: str) -> Any:
    for home in _HOMES if name in __all__ else ():
        if (found := getattr(import_module(f"spanloom.{home}"), name, None)) is not None:
            globals()[name] = found
            return found
    raise AttributeError(f"module 'spanloom' has no attribute {name!r}")
