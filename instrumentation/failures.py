"""What an exception says about an operation."""

import sys
from traceback import walk_tb

from opentelemetry.trace import Span

from spanloom.runtime import runtime
from spanloom.semconv import attributes as A
from spanloom.semconv.operation import Operation

_MAX_FRAMES = 64
_MAX_QUOTED = 2**15
_PLUMBING = frozenset(
    ("spanloom", "pydantic", "jsonschema", "wrapt", "opentelemetry", "openinference", "anyio", *sys.stdlib_module_names)
)


def is_cancellation(error: BaseException) -> bool:
    return not isinstance(error, Exception) or type(error).__name__ == "CancelledError"


def record(op: Operation, span: Span, error: BaseException) -> None:
    if is_cancellation(error):
        op.status = "cancelled"
        return
    kind = type(error)
    op.status = "failed"
    op.error_type = kind.__qualname__
    fields = getattr(error, "__dict__", {})  # not getattr: a property could do anything
    if type(status := fields.get("status_code")) is int:
        op.http_status = status
    if op.type == "llm_call":
        op.error_code = provider_code(fields.get("body")) or op.error_code
    elif op.type == "tool_call" and kind.__name__ == "ValidationError" and _left_the_library(error):
        op.failure_mode, op.extra = "tool", {**(op.extra or {}), A.ERROR_PARTY: "service"}
    # Source lines are left out: they can hold literals.
    frames = [
        f'  File "{frame.f_code.co_filename}", line {line}, in {frame.f_code.co_name}\n'
        for frame, line in walk_tb(error.__traceback__)
    ]
    name = kind.__qualname__ if kind.__module__ == "builtins" else f"{kind.__module__}.{kind.__qualname__}"
    stack = f"Traceback (most recent call last):\n{''.join(frames[-_MAX_FRAMES:])}{name}"
    span.add_event(A.EXCEPTION_EVENT, {A.EXCEPTION_TYPE: name, A.EXCEPTION_STACKTRACE: stack})
    keep_message(op, str(error))


def _left_the_library(error: BaseException) -> bool:
    """Whether an error comes from a tool's body, and not from the library that checks its arguments before that."""
    files = {
        str(frame.f_globals.get("__name__")).partition(".")[0]: frame.f_code.co_filename
        for frame, _ in walk_tb(error.__traceback__)
    }
    others = [file for package, file in files.items() if package not in _PLUMBING]
    return len(others) > 1 or any("-packages" not in file for file in others)


def keep_message(op: Operation, message: str) -> None:
    if len(message) <= _MAX_QUOTED:
        runtime.error_messages.append(message)
    op.error_message = message  # where content is not wanted, the gate hashes it and lets it go


def provider_code(body: object) -> str | None:
    """The code in a provider's error body. Anything that is not a short token could be content, and is left out."""
    if isinstance(body, list) and body:
        body = body[0]
    if not isinstance(body, dict):
        return None
    if isinstance(body.get("error"), dict):
        body = body["error"]
    # vLLM, llama.cpp and Gemini repeat the HTTP status as the code, so a name says more than a number.
    for key in ("type", "status", "code") if type(body.get("code")) is int else ("code", "type", "status"):
        code = str(body.get(key) or "")
        if 0 < len(code) <= 64 and code.isascii() and " " not in code and code != "error":
            return code
    return None
