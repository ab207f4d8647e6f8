"""What a task should have done: the references that evaluators compare it with."""

import json
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

from spanloom.core.errors import UserError
from spanloom.core.frozen import parsed
from spanloom.processors import redaction
from spanloom.semconv import attributes as A
from spanloom.workbench.evaluation import seals
from spanloom.workbench.store.model import Task

LISTS = {
    "contains": "text that the answer must have",
    "excludes": "text that the answer must not have",
    "tools": "a tool that must be called",
    "forbidden_tools": "a tool that must not be called",
    "documents": "the id of a document that is relevant",
}
_MAX_ACTIONS = 500
_WITH_ARGUMENTS = re.compile(r"([^\s,;({]+)\s*\(?\s*(\{.*?)\)?", re.DOTALL)


class ExpectedCall(NamedTuple):
    """A call of a tool. The arguments that are given must match; others are free."""

    name: str
    arguments: Mapping[str, Any] = {}
    recorded: str | None = None  # the fingerprint of the call that it was taken from

    @classmethod
    def of(cls, entry: str | Mapping[str, Any]) -> "ExpectedCall":
        return cls(entry) if isinstance(entry, str) else cls(**entry)


@dataclass(frozen=True)
class Expected:
    behaviour: str = ""  # in words: for people and the judge
    contains: tuple[str, ...] = ()
    excludes: tuple[str, ...] = ()
    tools: tuple[Any, ...] = ()  # each a name, or the fields of an `ExpectedCall`
    forbidden_tools: tuple[Any, ...] = ()
    documents: tuple[str, ...] = ()
    max_steps: int | None = None
    answer: Any = None  # a reference: text, or data
    in_order: bool | None = None
    max_calls: Mapping[str, int] = field(default_factory=dict)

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

    @property
    def actions(self) -> list[ExpectedCall]:
        return list(map(ExpectedCall.of, self.tools))

    @property
    def forbidden(self) -> list[ExpectedCall]:
        return list(map(ExpectedCall.of, self.forbidden_tools))

    @property
    def tool_names(self) -> list[str]:
        return list(dict.fromkeys([*(each.name for each in (*self.actions, *self.forbidden)), *self.max_calls]))

    @property
    def has_check(self) -> bool:
        """Whether code can check something that an agent which does nothing would fail."""
        return bool(self.contains or self.tools or self.documents) or self.answer is not None

    @property
    def has_limit(self) -> bool:
        return bool(self.excludes or self.forbidden_tools or self.max_calls) or self.max_steps is not None

    def as_json(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value or value == 0}

    def sealed(self) -> "Expected":
        """As it may be stored: without private values, which can still be checked."""

        def seal(value: Any) -> Any:
            return seals.sealed_text(value) if isinstance(value, str) else seals.sealed_data(value)

        values = self.as_json()
        values["behaviour"] = redaction.current().text(self.behaviour)
        if self.answer is not None:
            values["answer"] = seal(self.answer)
        for name in values.keys() & LISTS.keys():
            values[name] = list(map(seal, values[name]))
        return Expected.parse(values | {"documents": list(map(seals.blurred, values.get("documents", ())))})

    def plus(self, more: "Expected") -> "Expected":
        """Lists are joined. A call that `more` spells out replaces a bare name, and calls taken from a recording."""
        named = {action.name for action in more.actions if action.arguments and not action.recorded}
        kept = [
            entry
            for entry, action in zip(self.tools, self.actions, strict=True)
            if entry not in more.tools and (action.name not in named or (action.arguments and not action.recorded))
        ]
        known = {ExpectedCall.of(entry).name for entry in kept}
        values = (self | more).as_json() | {"max_calls": {**self.max_calls, **more.max_calls}}
        for name in LISTS:
            values[name] = [*getattr(self, name), *(it for it in getattr(more, name) if it not in getattr(self, name))]
        values["tools"] = kept + [
            it for it in more.tools if ExpectedCall.of(it).arguments or ExpectedCall.of(it).name not in known
        ]
        # What is asked for by name is not ruled out by a limit that the recording gave.
        for name, count in Counter(action.name for action in more.actions).items():
            if values["max_calls"].get(name, count) < count and name not in more.max_calls:
                values["max_calls"][name] = count
        return Expected.parse(values)

    def minus(self, other: "Expected") -> "Expected":
        theirs = other.as_json()
        values = {name: value for name, value in self.as_json().items() if theirs.get(name) != value}
        for name in values.keys() & LISTS.keys():
            values[name] = [item for item in values[name] if item not in getattr(other, name)]
        values["max_calls"] = dict(item for item in self.max_calls.items() if item not in other.max_calls.items())
        return Expected.parse(values)

    def __or__(self, newer: "Expected") -> "Expected":
        return Expected(**self.as_json() | newer.as_json())


def _checked(key: str, value: Any) -> Any:
    match key:
        case "max_steps":
            return _whole("`max_steps`", value)
        case "answer":
            return value.strip() or None if isinstance(value, str) else value
        case "behaviour" if isinstance(value, str):
            return value.strip()
        case "behaviour":
            raise UserError("`behaviour` must be text")
        case "in_order" if isinstance(value, bool):
            return value
        case "in_order":
            raise UserError("`in_order` must be true or false")
        case "max_calls" if isinstance(value, Mapping):
            return {name.strip(): _whole(f"`max_calls` of {name}", most) for name, most in value.items()}
        case "max_calls" if isinstance(value, list):  # as typed
            typed = [re.fullmatch(r"\s*(\S.*?)\s*[=:]\s*(\d{1,9})\s*", str(it)) for it in value if str(it).strip()]
            if not all(typed):
                raise UserError("write the most calls of a tool as refund=1")
            return {found[1]: int(found[2]) for found in typed if found}
        case "max_calls":
            raise UserError('`max_calls` must give a number for each tool, as in {"refund": 1}')
    items = [value] if isinstance(value, str | dict) else value
    if key in ("tools", "forbidden_tools") and isinstance(items, list | tuple):
        return _actions(key, items)
    if not isinstance(items, list | tuple) or not all(isinstance(text, str) for text in items):
        raise UserError(f"`{key}` must be a list of texts")
    return tuple(dict.fromkeys(text.strip() for text in items if text.strip()))


def _whole(what: str, value: Any) -> int:
    if type(value) not in (int, float) or not 0 <= value < 10**9 or value % 1:
        raise UserError(f"{what} must be a whole number")
    return int(value)


def _actions(key: str, items: Any) -> tuple[Any, ...]:
    """A name that is given twice counts once. An object stands for one call, however often it is given."""
    found: list[Any] = []
    for item in items:
        for entry in _typed(key, item.strip()) if isinstance(item, str) else [_action(key, item)]:
            if isinstance(entry, dict) or entry not in found:
                found.append(entry)
        if len(found) > _MAX_ACTIONS:
            raise UserError(f"`{key}` can have up to {_MAX_ACTIONS} entries")
    return tuple(found)


def _typed(key: str, text: str) -> list[Any]:
    """`a, b`; or `refund {"order": 7}`; or an action as JSON."""
    if "{" not in text:
        return [name.strip() for name in re.split("[,;，、\n]", text) if name.strip()]
    named = _WITH_ARGUMENTS.fullmatch(text)
    try:
        given = json.loads(named[2] if named else text)
    except (ValueError, RecursionError):
        raise UserError(f'in `{key}`, write a tool with its arguments as refund {{"order": 7}}') from None
    return [_action(key, {"name": named[1], "arguments": given} if named else given)]


def _action(key: str, given: Any) -> dict[str, Any]:
    match given:
        case {"name": str(name), **rest} if name.strip() and rest.keys() <= {"arguments", "recorded"}:
            if isinstance(rest.get("arguments", {}), dict) and isinstance(rest.get("recorded", ""), str):
                return dict(given, name=name.strip())
    raise UserError(f'each of `{key}` must be a name, or an object such as {{"name": "refund", "arguments": {{...}}}}')


def as_typed(entry: Any) -> str:
    """An item of one of the `LISTS`, as a line that `Expected.parse` reads back."""
    if isinstance(entry, str):
        return entry
    if "recorded" in entry or " " in entry["name"]:
        return json.dumps(entry, ensure_ascii=False)
    return f"{entry['name']} {json.dumps(entry.get('arguments', {}), ensure_ascii=False)}"
