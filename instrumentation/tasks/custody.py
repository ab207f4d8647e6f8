"""Whether a tool's run goes back to a model's reply. Its arguments cannot say: other people ask for the same."""

from collections.abc import Iterable
from inspect import CO_VARARGS, CO_VARKEYWORDS
from types import FrameType
from typing import Any

from spanloom.core.detours import is_relay
from spanloom.core.frozen import parsed
from spanloom.instrumentation.tasks import flow, stack
from spanloom.instrumentation.tasks.history import call_mark
from spanloom.instrumentation.tasks.loop import Loop

_MAX_FRAMES = 48
_MAX_VALUES = 1024  # that are looked at in a frame
_MAX_FIELDS = 16  # of a tool call's record
_TELLING_ID = 6  # characters; "1" may stand in any variable
_WRAPPERS = ("function", "function_call", "functionCall", "toolUse", "tool_call")
_ARGUMENTS = ("arguments", "input", "args", "parameters")
_PASSES_ALL_ON = CO_VARARGS | CO_VARKEYWORDS


def leads_to(loop: Loop, frames: Iterable[FrameType], is_own: bool) -> bool:
    """Whether these callers, innermost first, act on the loop's last reply. `is_own`: their thread last served it.

    One of them has the tool call itself in a variable. Or it asked the model, or holds the whole reply, and runs the
    tool itself or through a dispatcher: it may only be keeping that reply while another function serves somebody else.
    """
    is_direct, past_library, is_next_job = True, False, False
    for _, frame in zip(range(_MAX_FRAMES), frames, strict=False):
        code = frame.f_code
        if stack.is_messenger(frame) or is_relay(code):
            continue
        if (moved := stack.progress(frame, loop.callers)) == 0:
            return False  # it has made the same call again, so what it holds is left from the last time
        went_on = moved is not None and flow.only_by_way_of(code, frame.f_lasti - moved, frame.f_lasti)
        is_next_job |= not went_on and stack.was_running(code, loop.callers)
        is_installed = stack.is_installed(code.co_filename)
        may_count = is_direct and not is_next_job and not (is_installed and past_library)
        if may_count and went_on and is_own:
            return True
        variables = stack.variables(frame)
        values = list(variables.values())[-_MAX_VALUES:]
        if _has_call(loop, values, is_own):
            return True
        dispatches = code.co_name in loop.tools or any(type(each) is str and each in loop.tools for each in values)
        if may_count or (dispatches and not is_next_job):
            if is_own and went_on:
                return True
            if (is_own or loop.gave_ids) and loop.reply_marks() & stack.marks_in(frame):
                return True
        if dispatches:
            is_direct, past_library = True, False
        elif is_installed:
            past_library = True
        elif is_direct:
            is_direct = _only_passes_on(frame, variables)
    return False


def _has_call(loop: Loop, values: list[Any], is_own: bool) -> bool:
    """Its id, or a record of it. A call that has no id looks like anybody's request for the same."""
    requests = loop.requests
    ids = {request.id for request in requests if request.id}
    for value in values:
        if type(value) is str:
            if len(value) >= _TELLING_ID and value in ids:
                return True
            continue
        fields = _fields(value)
        for record in (fields, *[_fields(fields[key]) for key in _WRAPPERS if key in fields]) if fields else ():
            texts = {each for each in record.values() if type(each) is str}
            if any(len(each) >= _TELLING_ID or record is not fields or "function" in record for each in texts & ids):
                return True
            if (texts & ids or (is_own and not ids)) and not texts.isdisjoint(loop.tools):
                given = next((parsed(record[key]) for key in _ARGUMENTS if key in record), None)
                if any(call_mark(each.name, given) in loop.asked for each in requests if each.name in texts):
                    return True
    return False


def _fields(value: Any) -> dict[Any, Any]:
    kind = type(value)
    fields: dict[Any, Any]
    if issubclass(kind, tuple):
        fields = dict(enumerate(tuple.__getitem__(value, slice(_MAX_FIELDS))))
    elif "__dataclass_fields__" in vars(kind) or kind.__name__ == "SimpleNamespace":
        state: Any = object.__getstate__(value)
        fields = (state[1] if type(state) is tuple else state) or {}
    else:
        fields = stack.fields_of(value)
    return fields.copy() if len(fields) <= _MAX_FIELDS else {}


def _only_passes_on(frame: FrameType, variables: Any) -> bool:
    """A lambda or comprehension, a decorator's wrapper, or a helper that is given the function or coroutine to run."""
    code = frame.f_code
    if code.co_name.startswith("<") or code.co_flags & _PASSES_ALL_ON == _PASSES_ALL_ON:
        return True
    given = [variables.get(name) for name in code.co_varnames[: code.co_argcount + bool(code.co_flags & CO_VARARGS)]]
    given += [each[0] for each in given if type(each) in (list, tuple) and each]
    return any(type(each).__name__ in ("function", "method", "partial", "coroutine", "Task") for each in given)
