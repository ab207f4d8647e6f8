"""Puts a streamed `generateContent` reply back together."""

import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from itertools import groupby
from typing import Any

from spanloom.instrumentation.formats.base import Json
from spanloom.instrumentation.formats.fields import as_dict, count, dicts

_STEP = re.compile(r"\[(\d+)\]|\['([^']*)'\]|\.([^.\[]+)")
_VALUES = ("stringValue", "numberValue", "boolValue")


class ContentAssembler:
    """Each event is a reply with the next parts. Of anything else, the last value holds."""

    def __init__(self) -> None:
        self.has_output = False
        self._fields: Json = {}
        self._candidates: defaultdict[int, Json] = defaultdict(dict)
        self._parts: defaultdict[int, list[Json]] = defaultdict(list)

    def feed(self, events: Iterable[Json]) -> None:
        for event in events:
            usage = self._fields.get("usageMetadata")
            self._fields.update(event)
            if usage and "promptTokenCount" not in as_dict(event.get("usageMetadata")):
                self._fields["usageMetadata"] = usage
            for piece in dicts(event.get("candidates")):
                index = count(piece.get("index")) or 0
                self._candidates[index].update({key: value for key, value in piece.items() if value})
                self._parts[index] += (parts := dicts(as_dict(piece.get("content")).get("parts")))
                self.has_output = self.has_output or any(part.get("text", True) for part in parts)

    @property
    def complete(self) -> bool:
        if self._fields.get("error") or as_dict(self._fields.get("promptFeedback")).get("blockReason"):
            return True
        return bool(self._candidates) and all("finishReason" in each for each in self._candidates.values())

    def body(self) -> Json:
        candidates = [
            {**candidate, "content": {"parts": joined(self._parts[index])}}
            for index, candidate in sorted(self._candidates.items())
        ]
        return {**self._fields, "candidates": candidates or None}


def joined(pieces: list[Json]) -> list[Json]:
    """Runs of text become one part, and so do the pieces of a call whose arguments were streamed."""
    parts: list[Json] = []
    call: Json | None = None
    for is_thought, run in groupby(pieces, lambda it: bool(it.get("thought")) if type(it.get("text")) is str else None):
        if is_thought is not None:
            parts.append({"text": "".join([piece["text"] for piece in run]), "thought": is_thought})
            continue
        for piece in run:
            given = as_dict(piece.get("functionCall"))
            if given.get("name") and (given.get("willContinue") or "partialArgs" in given):
                parts.append({"functionCall": (call := {"id": given.get("id"), "name": given["name"], "args": {}})})
            elif given.get("name") or "functionCall" not in piece:
                parts.append(piece)
            for argument in dicts(given.get("partialArgs")) if call else ():
                with suppress(LookupError, TypeError, AttributeError):  # a path that contradicts an earlier one
                    _add(call, argument)
    return parts


def _add(holder: Any, argument: Json) -> None:
    """Put a value at its JSON path in a call's `args`. The pieces of a string add up."""
    key: Any = "args"
    for number, quoted, name in _STEP.findall(argument["jsonPath"]):
        if type(holder) is dict:
            holder.setdefault(key, None)
        holder[key] = inner = holder[key] or ([] if number else {})
        holder, key = inner, int(number) if number else quoted or name
        if key == len(holder) and number:
            holder.append(None)
    value = next((argument[kind] for kind in _VALUES if kind in argument), None)
    before = holder[key] if type(holder) is list else holder.get(key)
    holder[key] = before + (value or "") if type(before) is str else value
