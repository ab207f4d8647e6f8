"""What a task should have done: the references that evaluators compare it with."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from spanloom.core.errors import UserError
from spanloom.core.frozen import parsed
from spanloom.semconv import attributes as A
from spanloom.workbench.store.model import Task

LISTS = {
    "contains": "text that the answer must have",
    "excludes": "text that the answer must not have",
    "tools": "a tool that must be called",
    "forbidden_tools": "a tool that must not be called",
    "documents": "the id of a document that is relevant",
}


@dataclass(frozen=True)
class Expected:
    behaviour: str = ""  # in words: for people and the judge
    contains: tuple[str, ...] = ()
    excludes: tuple[str, ...] = ()
    tools: tuple[str, ...] = ()
    forbidden_tools: tuple[str, ...] = ()
    documents: tuple[str, ...] = ()
    max_steps: int | None = None

    @classmethod
    def parse(cls, given: Any) -> "Expected":
        """From JSON. A misspelt key is an error, since it would silently check nothing."""
        if not isinstance(given, Mapping):
            raise UserError("`expected` must be an object")
        names = [field.name for field in fields(cls)]
        values: dict[str, Any] = {}
        for key, value in given.items():
            if key not in names:
                raise UserError(f"`expected` has no {key!r}; choose from {', '.join(names)}")
            if value is not None:
                values[key] = _checked(key, value)
        return cls(**values)

    @classmethod
    def declared_in(cls, task: Task) -> "Expected":
        """The references that the application put in a span's metadata."""
        found: dict[str, list[str]] = {"tools": [], "documents": []}
        for span in task.spans:
            for key, names in found.items():
                if (value := parsed(span.attributes.get(f"{A.METADATA_PREFIX}expected_{key}"))) is not None:
                    names += map(str, value if isinstance(value, list | tuple) else [value])
        return cls.parse(found)

    def as_json(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value or value == 0}

    def __or__(self, newer: "Expected") -> "Expected":
        return Expected(**self.as_json() | newer.as_json())


def _checked(key: str, value: Any) -> Any:
    if key == "max_steps":
        if type(value) not in (int, float) or not 0 <= value < 10**9 or value % 1:
            raise UserError("`max_steps` must be a whole number")
        return int(value)
    if key == "behaviour":
        if not isinstance(value, str):
            raise UserError("`behaviour` must be text")
        return value.strip()
    texts = [value] if isinstance(value, str) else value
    if not isinstance(texts, list | tuple) or not all(isinstance(text, str) for text in texts):
        raise UserError(f"`{key}` must be a list of texts")
    return tuple(dict.fromkeys(text.strip() for text in texts if text.strip()))
