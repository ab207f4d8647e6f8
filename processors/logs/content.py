"""The content rule for log records: what is taken out of those whose trace has no snapshot."""

import re
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from spanloom.processors.classify import authors, labels
from spanloom.processors.classify import tables as T
from spanloom.processors.classify.labels import WITHHELD, Writer
from spanloom.processors.engine.otel import exception_of, logs
from spanloom.processors.exceptions import frames_only
from spanloom.processors.logs.bridge import handling
from spanloom.runtime import runtime
from spanloom.semconv import attributes as A

_TRANSPORTS = re.compile(T.TRANSPORTS)
_SAFE = frozenset(A.REGISTRY) - A.CONTENT - {A.OUTPUT_SCHEMA} | {
    "code.file.path",
    "code.function.name",
    "code.line.number",
    "event.name",
    "gen_ai.system",
}
_SHORTEST_QUOTE = 8  # a shorter message, such as a KeyError's, would also match the application's own words
_MAX_EXCEPTIONS = 50


def without_content(
    record: logs.LogRecord, scope: str, body: Any, attributes: dict[str, Any]
) -> tuple[Any, dict[str, Any]]:
    """The body and attributes that may leave. An event name that may be text is replaced in `record`."""
    quotes = _quotes(record, attributes)
    if A.EXCEPTION_STACKTRACE in attributes:
        frames = frames_only(str(attributes[A.EXCEPTION_STACKTRACE]), str(attributes.get(A.EXCEPTION_TYPE, "")))
        attributes = {**attributes, A.EXCEPTION_STACKTRACE: frames}
    if _is_from_library(scope) or _is_genai_event(record, attributes):
        if record.event_name and not labels.is_plain_name(record.event_name, Writer.LIBRARY):
            record.event_name = WITHHELD
        # Messages are mostly f-strings, which cannot be taken apart.
        return body and WITHHELD, labels.only_metadata(attributes, Writer.LIBRARY)
    kept = {key: value for key, value in attributes.items() if not _is_content(key, value)}
    if not quotes:
        return body, kept
    return _unquoted(body, quotes), {k: v if k in _SAFE else _unquoted(v, quotes) for k, v in kept.items()}


def is_only_content(record: logs.LogRecord, scope: str) -> bool:
    """True for the debug output of an AI library or its transport, of which nothing useful would be left."""
    severity = record.severity_number or logs.SeverityNumber.UNSPECIFIED
    return 0 < severity.value < logs.SeverityNumber.INFO.value and (
        bool(_TRANSPORTS.match(scope)) or _is_from_library(scope)
    )


def _is_from_library(scope: str) -> bool:
    """Whether an AI library wrote the record that is being emitted, to whichever logger."""
    standard = handling.record
    author = authors.of_file(standard.pathname) if standard else authors.of_caller(scope)
    is_relayed = author == "library" and authors.of_module(scope) == "ai library"  # by a logging library
    return is_relayed or authors.is_ai_library(author, scope)


def _is_content(key: str, value: Any) -> bool:
    return key in A.CONTENT or (key.startswith("gen_ai.") and key not in _SAFE and not isinstance(value, int | float))


def _is_genai_event(record: logs.LogRecord, attributes: Mapping[str, Any]) -> bool:
    return str(record.event_name or attributes.get("event.name", "")).startswith("gen_ai.")


def _quotes(record: logs.LogRecord, attributes: Mapping[str, Any]) -> list[str]:
    """The ways in which the exceptions at hand may be quoted, longest first."""
    texts = {str(attributes.get(A.EXCEPTION_MESSAGE, "")), *runtime.error_messages.copy()}
    framed: set[str] = set()  # a short message is known by what stands around it
    for error in _exceptions(record):
        if 0 < len(message := str(error)) < _SHORTEST_QUOTE:
            framed |= {repr(error), f"{type(error).__name__}: {message}"}
        body = getattr(error, "body", None)  # where the model SDKs keep the provider's reply
        parts = (error, *error.args, body, *(body.values() if isinstance(body, dict) else ()))
        for text in (str(part) for part in parts if part):
            texts |= {text, repr(text)[1:-1]}
    return sorted(framed | {text for text in texts if len(text) >= _SHORTEST_QUOTE}, key=len, reverse=True)


def _exceptions(record: logs.LogRecord) -> Iterator[BaseException]:
    """Those that are attached, being handled or passed as arguments, with their causes."""
    found: list[object] = [exception_of(record), sys.exception()]
    if standard := handling.record:
        arguments = standard.args.values() if isinstance(standard.args, Mapping) else standard.args or ()
        found += (standard.msg, *arguments, *(standard.exc_info or ()))
    seen: set[int] = set()
    while found and len(seen) < _MAX_EXCEPTIONS:
        error = found.pop()
        if type(error) in (list, tuple):  # such as what asyncio.gather returns
            found += (item for item in error if isinstance(item, BaseException))  # type: ignore[attr-defined]
        elif isinstance(error, BaseException) and id(error) not in seen:
            seen.add(id(error))
            found += (error.__cause__, error.__context__)
            if isinstance(error, BaseExceptionGroup):
                found += error.exceptions
            yield error


def _unquoted(value: Any, quotes: list[str]) -> Any:
    if isinstance(value, str):
        for quote in quotes:
            value = value.replace(quote, WITHHELD)
    elif isinstance(value, dict):
        return {key: _unquoted(item, quotes) for key, item in value.items()}
    elif isinstance(value, list):
        return [_unquoted(item, quotes) for item in value]
    return value
