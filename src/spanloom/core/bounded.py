"""What keeps state from growing without limit: a map that forgets its oldest entries, and the size of a value."""

from collections import OrderedDict
from collections.abc import Hashable, Mapping
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class Recent(OrderedDict[K, V], Generic[K, V]):
    """Holds the `limit` keys that were last put. Each step is atomic, so it needs no lock."""

    def __init__(self, limit: int) -> None:
        super().__init__()
        self.limit = limit

    def put(self, key: K, value: V) -> V:
        self.pop(key, None)
        self[key] = value
        if len(self) > self.limit:
            self.popitem(last=False)
        return value


def weigh(value: object, depth: int = 0) -> int:
    """About how many bytes an attribute's value holds, or a mapping of them."""
    if isinstance(value, str | bytes):
        return len(value)
    if isinstance(value, int | float | None) or depth > 32:
        return 8
    items = value.values() if isinstance(value, Mapping) else value if isinstance(value, list | tuple) else ()
    return sum([32 + (len(item) if type(item) is str else weigh(item, depth + 1)) for item in items])


class Budgeted(Generic[K, V]):
    """Holds the values that were last put, up to `limit` bytes in all. For one thread at a time."""

    def __init__(self, limit: int) -> None:
        self._entries: OrderedDict[K, tuple[V, int]] = OrderedDict()
        self.limit, self.size = limit, 0

    def get(self, key: K) -> V | None:
        entry = self._entries.get(key)
        return entry and entry[0]

    def put(self, key: K, value: V, size: int) -> None:
        if old := self._entries.pop(key, None):
            self.size -= old[1]
        if size > self.limit:
            return
        self._entries[key] = value, size
        self.size += size
        while self.size > self.limit:
            self.size -= self._entries.popitem(last=False)[1][1]
