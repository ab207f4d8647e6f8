"""Memory reads and writes, and the lineage between them."""

from collections.abc import Callable, Iterable
from typing import Any

from opentelemetry.context import Context

from spanloom.core import labels
from spanloom.core.frozen import dumps
from spanloom.core.guard import contained
from spanloom.core.keys import keyed_hash
from spanloom.instrumentation import driver
from spanloom.instrumentation.driver import Call
from spanloom.instrumentation.hooks import Hook
from spanloom.runtime import runtime
from spanloom.semconv.operation import Operation
from spanloom.semconv.types import MEMORY_READ

_MAX_RECORDS = 100


def start_memory(
    operation: str, store: str, context: Context | None = None, *, query: Any = None, **fields: Any
) -> Call:
    """`operation` is one of the conventions' memory operations. `fields` are further `Operation` fields."""
    op = Operation(type="custom", name=operation, operation=operation, memory_store=store, **fields)
    op.memory_record_id = None if op.memory_record_id is None else labels.identifier(op.memory_record_id)
    call = driver.start(op, context)
    op.memory_query = call.keep(query)
    if operation != MEMORY_READ and op.memory_source is None and call.parent is not None:
        op.memory_source = call.parent.op.name
    return call


def end_memory(call: Call, records: Iterable[tuple[str, str, Any]] = (), error: BaseException | None = None) -> None:
    """End with the store, key and value of each record that was read or written.

    A read links to the write that it saw in this process. `spanloom.memory.versions` joins them across processes.
    """
    op = call.op
    if error is None:
        found = list(records)
        op.memory_count = len(found)
        del found[_MAX_RECORDS:]
        op.memory_versions = tuple(keyed_hash(dumps(record, sort_keys=True)) for record in found) or None
        op.memory_records = call.keep([{"id": key, "content": value} for _, key, value in found] or None)
        for version in op.memory_versions or ():
            if op.operation != MEMORY_READ:
                runtime.memory_writes.put(version, call.span.get_span_context())
            elif write := runtime.memory_writes.get(version):
                call.link(write, "write")
    call.end(error)


def use_memory(
    operation: str, store: str, read: Callable[[Any], Iterable[tuple[Any, Any]] | None], query: Any = None
) -> Hook:
    """The hook for a library's read or write. `read` gives each record's key and value, or None if it cannot tell."""
    call = start_memory(operation, store, query=query)
    result, error = yield call.context
    with contained:
        if error is None and (records := read(result)) is not None:
            end_memory(call, [(store, str(key), value) for key, value in records])
    call.end(error)
