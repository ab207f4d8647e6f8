"""A map that forgets its oldest entries, so that per-trace state cannot grow without limit."""

from collections import OrderedDict
from collections.abc import Hashable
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
