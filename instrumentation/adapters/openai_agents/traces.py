"""The SDK's `with trace(...)` block, which puts several runs into one trace and names their conversation."""

import sys
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from opentelemetry.context import Context, get_current

from spanloom.core.recorder import SPAN_KEY, Ids
from spanloom.instrumentation import driver
from spanloom.instrumentation.driver import Call
from spanloom.instrumentation.hooks import Hook
from spanloom.semconv import attributes as A
from spanloom.semconv.operation import Operation

_UNNAMED = "Agent workflow"


class _Declared(NamedTuple):
    name: str | None
    group_id: str | None
    metadata: Any


# With its own tracing off, the SDK forgets what a trace was given.
_declared: WeakKeyDictionary[Any, _Declared] = WeakKeyDictionary()
_blocks: WeakKeyDictionary[Any, Call] = WeakKeyDictionary()


def created(_: Any, name: Any, trace_id: Any = None, group_id: Any = None, metadata: Any = None, **__: Any) -> Hook:
    trace, _error = yield None
    if trace is not None:
        _declared[trace] = _Declared(name, group_id, metadata)


def entered(trace: Any) -> None:
    # The span is never made current: a generator often holds such a block open across its yields.
    if trace not in _blocks:
        workflow, ids = workflow_and_ids({}, trace)
        _blocks[trace] = driver.start(Operation(type="custom", name=f"trace {workflow or _UNNAMED}"), ids=ids)


def left(trace: Any, _kind: Any, error: BaseException | None, _frames: Any) -> None:
    if (call := _blocks.pop(trace, None)) is not None:
        if is_tripwire(error):
            call.op.status, error = "blocked", None
        call.end(error)


def is_tripwire(error: BaseException | None) -> bool:
    return "TripwireTriggered" in type(error).__name__


def current_trace() -> Any:
    return sys.modules["agents"].get_current_trace()


def context_in(trace: Any) -> Context:
    """Where a run starts: under the block's span, unless a span has been opened inside the block."""
    context = get_current()
    block = _blocks.get(trace) if trace is not None else None
    if block is None or block.parent_context.get(SPAN_KEY) is not context.get(SPAN_KEY):
        return context
    return Context({**context, SPAN_KEY: block.span, driver.CALL_KEY: block})


def workflow_and_ids(options: dict[str, Any], trace: Any) -> tuple[str | None, Ids]:
    config = options.get("run_config")
    declared = _declared.get(trace, trace) if trace is not None else None
    names = getattr(declared, "name", None), getattr(config, "workflow_name", None)
    workflow = next((name for name in names if name and name not in (_UNNAMED, "no-op")), None)
    session = (
        getattr(config, "group_id", None)
        or getattr(declared, "group_id", None)
        or getattr(options.get("session"), "session_id", None)
        or options.get("conversation_id")
    )
    found = {name: str(value) for name, value in ((A.WORKFLOW_ID, workflow), (A.SESSION_ID, session)) if value}
    for metadata in (getattr(declared, "metadata", None), getattr(config, "trace_metadata", None)):
        found.update(driver.correlation_ids(metadata))
    return workflow, found


def declines_content(options: dict[str, Any]) -> bool:
    """Whether a run keeps sensitive data out of traces. Without a configuration, the SDK asks the environment."""
    config = options.get("run_config") or sys.modules["agents"].RunConfig()
    return not config.trace_include_sensitive_data
