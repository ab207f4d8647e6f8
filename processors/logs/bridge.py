"""Sends the standard library's log records to OpenTelemetry.

It adds no handler: one on the root logger would switch off `logging.basicConfig` and the last-resort handler, and
`dictConfig` would remove it.
"""

import logging
import sys
import threading
from functools import partial
from typing import Any

from opentelemetry.context import get_value

from spanloom.core.frozen import Frozen
from spanloom.core.guard import contained, lost
from spanloom.core.patching import Function, patch
from spanloom.processors.engine.otel import SUPPRESS_KEY, is_log_handler, logs
from spanloom.processors.engine.sdk_spans import exception_attributes


class _Handling(threading.local):
    """No context variable: finalisers log too, and Python 3.11 can crash if one of them sets such a variable."""

    record: logging.LogRecord | None = None
    """The one that is being handled, whichever handler turns it into an OpenTelemetry one."""


handling = _Handling()

_STANDARD_FIELDS = frozenset((*vars(logging.makeLogRecord({})), "message", "asctime"))
_SEVERITY_TEXT = {"WARNING": "WARN", "CRITICAL": "FATAL"}
# Exporting what the export path logs would feed on itself.
_EXPORT_PATH = ("opentelemetry", "spanloom")


def install(provider: logs.LoggerProvider | None) -> None:
    """Watch every record that reaches the handlers and, given a provider, export it."""
    patch(logging.Logger, "callHandlers", partial(_exporting, provider), key=install)


def _exporting(provider: logs.LoggerProvider | None, call_handlers: Function) -> Function:
    def call_handlers_and_export(self: logging.Logger, record: logging.LogRecord) -> None:
        outer, handling.record = handling.record, record
        try:
            call_handlers(self, record)  # first, so that their filters have had their say
            if provider and outer is None and not sys.is_finalizing():
                with contained:
                    if _is_for_us(self):
                        _emit(provider, record)
        finally:
            handling.record = outer

    return call_handlers_and_export


def is_from_export_path(logger_name: str) -> bool:
    return logger_name.partition(".")[0] in _EXPORT_PATH or bool(get_value(SUPPRESS_KEY))


def _is_for_us(logger: logging.Logger) -> bool:
    """Whether a record would reach a handler on the root logger, and meets no OpenTelemetry handler on its way."""
    if is_from_export_path(logger.name):
        return False
    while not any(map(is_log_handler, logger.handlers)):
        if not logger.parent:
            return True
        if not logger.propagate:
            break
        logger = logger.parent
    return False


def _emit(provider: logs.LoggerProvider, record: logging.LogRecord) -> None:
    try:
        body = record.msg if isinstance(record.msg, dict) and not record.args else record.getMessage()
    except Exception:  # the application's mistake, which `logging` has reported
        lost("log record", "bad format")
        return
    attributes: dict[str, Any] = {key: value for key, value in vars(record).items() if key not in _STANDARD_FIELDS}
    attributes["code.file.path"] = record.pathname
    attributes["code.function.name"] = record.funcName
    attributes["code.line.number"] = record.lineno
    if record.exc_info and (error := record.exc_info[1]) is not None:
        attributes = {**exception_attributes(error), **attributes}
    provider.get_logger(record.name).emit(
        timestamp=int(record.created * 1e9),
        severity_number=_severity(record.levelno),
        severity_text=_SEVERITY_TEXT.get(record.levelname, record.levelname),
        body=body,
        attributes=plain(attributes),
    )


def _severity(level: int) -> logs.SeverityNumber:
    """Each of Python's levels is ten wide, and each of OpenTelemetry's four."""
    tens, rest = divmod(max(0, min(level, 59)), 10)
    return logs.SeverityNumber(1 + 4 * tens + min(rest, 3))


def plain(value: Any) -> Any:
    """A copy that holds only what OTLP can carry, made without running the application's code."""
    return Frozen(value).thaw()
