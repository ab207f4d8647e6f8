"""mem0: the library's own memory and the hosted one's client, sync and async."""

import sys
from typing import Any

from spanloom.instrumentation.hooks import Hook, watch
from spanloom.instrumentation.memory import use_memory
from spanloom.semconv.types import MEMORY_READ

_STORE = "mem0"


def install() -> None:
    mem0: Any = sys.modules["mem0"]
    hooks: dict[str, Any] = {"add": _add, "search": _search, "update": _update, "delete": _delete}
    hooks |= {"get": _get, "get_all": _get, "delete_all": _delete_all}
    for kind in (mem0.Memory, mem0.AsyncMemory, mem0.MemoryClient, mem0.AsyncMemoryClient):
        for name, hook in hooks.items():
            watch(kind, name, hook)


def _records(result: Any) -> list[tuple[Any, Any]] | None:
    if isinstance(result, dict) and result.keys().isdisjoint(("results", "id")):
        return None  # the hosted service only says that it has queued a write
    found = result.get("results", [result]) if isinstance(result, dict) else result
    return [(each["id"], each.get("memory")) for each in found or () if isinstance(each, dict) and "id" in each]


def _add(*_: Any, **__: Any) -> Hook:
    return use_memory("create_memory", _STORE, _records)


def _search(_: Any, query: Any = None, *__: Any, **___: Any) -> Hook:
    return use_memory(MEMORY_READ, _STORE, _records, query)


def _get(*_: Any, **__: Any) -> Hook:
    return use_memory(MEMORY_READ, _STORE, _records)


def _update(_: Any, memory_id: Any = None, text: Any = None, *__: Any, **options: Any) -> Hook:
    text = text or options.get("data") or options.get("options")
    return use_memory("update_memory", _STORE, lambda _: [(memory_id, getattr(text, "text", text))])


def _delete(_: Any, memory_id: Any = None, *__: Any, **___: Any) -> Hook:
    return use_memory("delete_memory", _STORE, lambda _: [(memory_id, None)])


def _delete_all(*_: Any, **__: Any) -> Hook:
    return use_memory("delete_memory", _STORE, lambda _: None)
