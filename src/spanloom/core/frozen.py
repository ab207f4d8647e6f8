"""Content as it was at call time, in UTF-8 JSON."""

import json
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from typing import Any

import orjson

from spanloom.core.bounded import weigh

_OPTIONS = orjson.OPT_NON_STR_KEYS


def _plain(value: Any) -> Any:
    """Data for an object that JSON lacks. It never iterates an unknown object, which might be consumed."""
    if hasattr(type(value), "model_fields") or hasattr(type(value), "__fields__"):
        fields = {**vars(value), **(getattr(value, "__pydantic_extra__", None) or {})}
        return {name: field for name, field in fields.items() if field is not None}
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, tuple | set | frozenset | deque):
        return list(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return {"type": "blob", "size": len(value)}
    if type(value).__module__ == "numpy":  # with this option on for all, any unknown object would import numpy
        with suppress(TypeError):
            return orjson.loads(orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY))
    if isinstance(value, float):
        return float(value)
    if type(value).__module__.partition(".")[0] in ("decimal", "pathlib", "datetime", "ipaddress", "fractions"):
        return str(value)
    return f"<{type(value).__name__}>"  # repr() could run the application's code, or a query


def dumps(value: Any, sort_keys: bool = False) -> bytes:
    """JSON for any value. A lone surrogate becomes `?`, and a cycle or extreme nesting becomes a note."""
    try:
        return orjson.dumps(value, _plain, _OPTIONS | orjson.OPT_SORT_KEYS if sort_keys else _OPTIONS)
    except TypeError:
        try:  # orjson refuses lone surrogates and integers beyond 64 bits
            text = json.dumps(value, default=_plain, ensure_ascii=False, separators=(",", ":"), allow_nan=False)
        except (TypeError, ValueError, RecursionError):
            text = f'"<{type(value).__name__} that JSON cannot hold>"'
        return text.encode("utf-8", "replace")


def parsed(value: Any) -> Any:
    """The object or list that a string holds as JSON; any other value as it is."""
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
        try:
            return orjson.loads(value.utf8 if type(value) is EncodedText else value)
        except ValueError:
            pass
    return value


class Frozen:
    """A copy that the application cannot change. `convert` reshapes it to the conventions, only if it is exported.

    For a list of messages, `convert` must treat each one alone: a history that grows is converted piece by piece.
    """

    __slots__ = ("convert", "data", "is_changed", "runs", "screened")

    def __init__(self, value: Any, convert: Callable[[Any], Any] | None = None) -> None:
        # orjson's buffer is up to eight times its length, and every budget in bytes goes by the length.
        self.data = memoryview(dumps(value)).tobytes()
        self.convert = convert
        self.screened: Any = None  # what a scan found, for the next stage that would make the same one
        self.runs: Any = None  # and the parts that a prompt was cut into
        self.is_changed = False

    def thaw(self) -> Any:
        value = orjson.loads(self.data)
        return self.convert(value) if self.convert else value

    def then(self, change: Callable[[Any], Any]) -> "Frozen":
        """The same content, with one more conversion, whose outcome may hold only for its own conversation."""
        changed, first = copy(self), self.convert
        changed.is_changed = True
        changed.convert = (lambda value: change(first(value))) if first else change
        return changed


@dataclass(slots=True)
class Unshown:
    """Content that will not be exported. The personal data in it is still redacted where other text repeats it."""

    values: list[Any]


def thaw(content: Any) -> Any:
    return content.thaw() if isinstance(content, Frozen) else content


def size_of(content: Iterable[Any]) -> int:
    """About how many bytes these pieces of content hold."""
    size = 0
    for value in content:
        kind = type(value)
        size += len(value.data) if kind is Frozen else size_of(value.values) if kind is Unshown else weigh(value)
    return size


def as_bytes(content: Any) -> bytes:
    """Content as it was recorded, to be searched."""
    if type(content) is Frozen:
        return content.data
    return utf8(content) if isinstance(content, str) else dumps(content)


def is_json(data: bytes) -> bool:
    try:
        orjson.loads(data)
    except ValueError:
        return False
    return True


class EncodedText(str):
    """Long text that remembers its UTF-8, so that measuring and sending it do not encode it again."""

    __slots__ = ("utf8",)
    SHORTEST = 4096
    utf8: bytes

    @classmethod
    def of(cls, utf8: bytes, text: str | None = None) -> str:
        text = utf8.decode(errors="replace") if text is None else text
        if len(utf8) < cls.SHORTEST or text.isascii():
            return text
        encoded = cls(text)
        encoded.utf8 = utf8
        return encoded


def utf8(text: str) -> bytes:
    return text.utf8 if type(text) is EncodedText else text.encode("utf-8", "replace")
