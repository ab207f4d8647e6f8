"""Reads and writes of a store, as memory spans."""

import asyncio
from collections.abc import Callable
from typing import Any, NamedTuple

from opentelemetry.context import Context, create_key, get_current

from spanloom.core import labels
from spanloom.instrumentation import memory
from spanloom.instrumentation.driver import Call
from spanloom.instrumentation.hooks import Begin, Watch, watch_family
from spanloom.semconv.types import MEMORY_READ

_STORE_KEY = create_key("spanloom-langgraph-store")


class _Access(NamedTuple):
    operation: str
    namespace: Any
    key: Any = None
    value: Any = None
    query: Any = None


def _get(namespace: Any, key: Any, *_: Any, **__: Any) -> list[_Access]:
    return [_Access(MEMORY_READ, namespace, key)]


def _search(namespace_prefix: Any, *_: Any, query: Any = None, **__: Any) -> list[_Access]:
    return [_Access(MEMORY_READ, namespace_prefix, query=query)]


def _put(namespace: Any, key: Any, value: Any = None, *_: Any, **__: Any) -> list[_Access]:
    return [_Access("delete_memory" if value is None else "upsert_memory", namespace, key, value)]


def _batch(ops: Any) -> list[_Access]:
    given = ops if isinstance(ops, list | tuple) else ()  # an iterator is never consumed
    known = [(_OPS.get(type(op).__name__), op) for op in given]
    return [describe(**op._asdict())[0] if describe else _Access("", ()) for describe, op in known]


_Describe = Callable[..., list[_Access]]
_OPS: dict[str, _Describe] = {"GetOp": _get, "SearchOp": _search, "PutOp": _put}
_METHODS: dict[str, _Describe] = {"get": _get, "search": _search, "put": _put, "delete": _put, "batch": _batch}


def patch_stores(module: Any) -> None:
    hooks = {prefix + name: _using(describe) for name, describe in _METHODS.items() for prefix in ("", "a")}
    watch_family(module.BaseStore, hooks)


def _using(describe: _Describe) -> Begin:
    def begin(store: Any, /, *args: Any, **kwargs: Any) -> Watch | None:
        context = get_current()
        if _STORE_KEY in context:  # one method of a store calls another
            return None
        accesses = [] if _is_worker(store) else describe(*args, **kwargs)
        return _Use(accesses, context, batched=describe is _batch)

    return begin


def _is_worker(store: Any) -> bool:
    """Whether this is the task in which an async store gathers its callers' requests, which have spans already."""
    worker = getattr(store, "_task", None)
    return isinstance(worker, asyncio.Task) and asyncio.current_task(worker.get_loop()) is worker


class _Use(Watch):
    def __init__(self, accesses: list[_Access], context: Context, batched: bool) -> None:
        self._batched = batched
        self._calls = [(n, access, _start(access, context)) for n, access in enumerate(accesses) if access.operation]
        self.context = Context({**(self._calls[0][2].context if len(self._calls) == 1 else context), _STORE_KEY: True})

    def finish(self, result: Any, error: BaseException | None) -> None:
        for n, access, call in self._calls:
            if access.operation != MEMORY_READ:
                records = [(_path(access.namespace), str(access.key), access.value)]
            else:
                found = result[n] if self._batched and error is None else result
                items = found if isinstance(found, list) else [] if found is None else [found]
                records = [(_path(item.namespace), item.key, item.value) for item in items]
            memory.end_memory(call, records, error)


def _start(access: _Access, context: Context) -> Call:
    store = "/".join(map(labels.identifier, access.namespace))  # often made from a person's name or address
    return memory.start_memory(access.operation, store, context, query=access.query, memory_record_id=access.key)


def _path(namespace: Any) -> str:
    return "/".join(map(str, namespace))
