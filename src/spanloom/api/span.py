"""A span that the application makes by hand, on the same record as the instrumented ones."""

import os
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from time import time_ns
from types import TracebackType
from typing import Any

from opentelemetry.context import Context

from spanloom.core.errors import UserError
from spanloom.core.frozen import Frozen
from spanloom.core.guard import contained, lost
from spanloom.instrumentation import driver, tools
from spanloom.instrumentation.driver import Call
from spanloom.instrumentation.graphs.runs import note_answer
from spanloom.instrumentation.retrieval import Document, Retrieval
from spanloom.runtime import runtime
from spanloom.semconv import attributes as A
from spanloom.semconv.operation import Operation
from spanloom.semconv.types import SPAN_TYPES, STATUSES, SpanType, Status

_ERROR_KEYS = frozenset(("error", "error_message", "exception", "traceback"))


def one_of(what: str, value: object, allowed: tuple[str, ...]) -> None:
    if value not in allowed:
        raise UserError(f"{what} must be one of {', '.join(allowed)}; not {value!r}")


class Span:
    """Set its fields at any time before it ends. As a context manager it is current inside the block."""

    _call: Call | None = None

    def __init__(
        self, name: str, span_type: SpanType, input_snapshot: Any = None, context: Context | None = None, **fields: Any
    ) -> None:
        one_of("span_type", span_type, SPAN_TYPES)
        self.name = name
        self.span_type = span_type
        self.status: Status = "success"
        self.output_snapshot: Any = None
        """Content: it leaves only in a snapshot, redacted."""
        self.documents: Iterable[Any] | None = None
        """For a `rag_query`: `Document`s, LangChain documents, dicts or texts, best first."""
        self.metadata: dict[str, Any] = {}
        """Always exported, redacted, as `spanloom.metadata.<key>`. An `error` key is content."""
        self._process = os.getpid()
        self._retrieval: Retrieval | None = None
        self._usage: dict[str, Any] = {}
        self._scope: AbstractContextManager[None] = nullcontext()
        self.trace_id = self.span_id = ""
        if driver.is_active():
            with contained:
                self._call = call = self._start(input_snapshot, context, fields)
                ids = call.span.get_span_context()
                self.trace_id, self.span_id = f"{ids.trace_id:032x}", f"{ids.span_id:016x}"

    def _start(self, given: Any, context: Context | None, fields: dict[str, Any]) -> Call:
        name = str(self.name)
        if self.span_type == "tool_call":
            return tools.start_tool(name, given, context, **fields)
        if self.span_type == "rag_query":
            self._retrieval = Retrieval(name, given, context, **fields)
            return self._retrieval.call
        call = driver.start(Operation(type=self.span_type, name=name, **fields), context)
        call.op.input = call.keep(given)
        return call

    @property
    def context(self) -> Context | None:
        """The OpenTelemetry context in which this span is current."""
        return self._call.context if self._call else None

    def current(self) -> AbstractContextManager[None]:
        """Make it the parent inside a block, without ending it afterwards."""
        return self._call.current() if self._call else nullcontext()

    def set_usage(
        self, model: str, input_tokens: int | None, output_tokens: int | None, *, provider: str | None = None
    ) -> None:
        """For an `llm_call` to a model that Spanloom does not trace."""
        self._usage = {"operation": "chat", "request_model": model, "provider": provider}
        self._usage.update(input_tokens=input_tokens, output_tokens=output_tokens)

    def end(self, error: BaseException | None = None) -> None:
        call, self._call = self._call, None
        if call is not None:
            with contained:
                self._describe(call)
                if self.span_type == "tool_call":
                    tools.end_tool(call, self.output_snapshot, error)
                    return
                if self.output_snapshot is not None:
                    call.op.output = call.keep(self.output_snapshot)
                    note_answer(call, self.output_snapshot)
                if self._retrieval is not None and self.documents is not None:
                    self._retrieval.finish(map(as_document, self.documents), error)
                    return
            call.end(error)

    def _describe(self, call: Call) -> None:
        op = call.op
        if self.name is not None:
            op.name = str(self.name)
        if self.status != "success" and self.status in STATUSES:
            op.status = self.status
        if op.type == "llm_call":  # unless a traced SDK has counted the call by now
            vars(op).update(self._usage)
        for key, value in self.metadata.items():
            if key in _ERROR_KEYS:
                op.error_message = str(value)
            else:
                call.span.set_attribute(f"{A.METADATA_PREFIX}{key}", value)

    def __enter__(self) -> "Span":
        self._scope = self.current()
        self._scope.__enter__()
        return self

    def __exit__(self, kind: object, error: BaseException | None, frames: TracebackType | None) -> None:
        self._scope.__exit__(None, None, None)
        self.end(error)

    def __del__(self) -> None:
        """Nobody can end it any more. It is sent as `cancelled`, since its children need their parent."""
        call = self._call
        if call is not None and not call.ended and self._process == os.getpid():  # after a fork, it is the parent's
            with contained:
                lost("span end", "never ended")
                self._describe(call)
                size = sum([len(value.data) for value in vars(call.op).values() if type(value) is Frozen])
                runtime.postpone(partial(call.end, GeneratorExit(), time_ns()), size, in_finaliser=True)


def as_document(item: Any) -> Document:
    if isinstance(item, Document):
        return item
    if isinstance(item, str):
        return Document(text=item)
    if isinstance(item, tuple) and len(item) == 2 and isinstance(item[1], float):
        return as_document(item[0])._replace(score=item[1])
    own = item if isinstance(item, Mapping) else getattr(item, "__dict__", {})
    nested = own.get("metadata")
    fields = {**(nested if isinstance(nested, Mapping) else {}), **{k: v for k, v in own.items() if v is not None}}
    text = fields.get("text") or fields.get("content") or fields.get("page_content")
    return Document(fields.get("id"), fields.get("score"), fields.get("source"), text)
