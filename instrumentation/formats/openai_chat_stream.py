"""Puts a streamed chat or legacy completion back together."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from spanloom.core.frozen import dumps, parsed
from spanloom.instrumentation.formats.base import Json
from spanloom.instrumentation.formats.fields import as_dict, count, dicts
from spanloom.instrumentation.formats.openai_common import content_parts

_TEXTS = frozenset(("content", "reasoning_content", "reasoning", "refusal"))


class _Choice:
    def __init__(self) -> None:
        self.fields: Json = {}
        self.texts: defaultdict[str, list[str]] = defaultdict(list)
        self.calls: list[Json] = []

    def add(self, delta: Json) -> None:
        for key, value in delta.items():
            if not value:
                continue
            if key in _TEXTS:
                if type(value) is str:
                    self.texts[key].append(value)
                else:  # Mistral streams lists of parts
                    for part in content_parts(value):
                        self.texts["reasoning" if part["type"] == "reasoning" else key].append(part.get("content", ""))
            elif key == "tool_calls":
                for piece in dicts(value):
                    self._add_call(piece, as_dict(piece.get("function") or piece.get("custom")))
            elif key == "function_call" and any(as_dict(value).values()):
                self._add_call({}, value)
            elif key == "audio":
                self.texts["transcript"].append(str(as_dict(value).get("transcript") or ""))

    def _add_call(self, piece: Json, function: Json) -> None:
        """Servers differ: some give no index, some give every call the same one, and some give no ids."""
        index, call_id, name = piece.get("index"), piece.get("id"), function.get("name")
        arguments = function.get("arguments", function.get("input"))
        if type(arguments) is dict:
            arguments = dumps(arguments).decode()
        for call in reversed(self.calls):
            if index is None and not call_id:
                same = not name
            else:
                same = index in (None, call["index"]) and (not call_id or call["id"] in (call_id, None, ""))
            if same and not (name and not call_id and _follows_whole(call, name, arguments)):
                break
        else:
            self.calls.append(call := {"index": index, "id": call_id, "name": None, "arguments": []})
        call["id"], call["name"] = call["id"] or call_id, call["name"] or name
        if type(arguments) is str:
            call["arguments"].append(arguments)

    def whole(self) -> Json:
        message: Json = {"role": "assistant", **{key: "".join(pieces) for key, pieces in self.texts.items()}}
        if "transcript" in message:
            message["audio"] = {"transcript": message.pop("transcript")}
        if self.calls:
            message["tool_calls"] = [
                {"id": call["id"], "function": {"name": call["name"], "arguments": "".join(call["arguments"])}}
                for call in self.calls
            ]
        return {**self.fields, "message": message, "text": message.get("content")}


def _follows_whole(call: Json, name: str, arguments: Any) -> bool:
    """Whether a piece that names a tool is a further call, where neither index nor id says so."""
    if call["name"] not in (name, None, ""):
        return True
    return type(arguments) is str and arguments[:1] == "{" and type(parsed("".join(call["arguments"]))) is dict


class ChatAssembler:
    def __init__(self) -> None:
        self._fields: Json = {}
        self._choices: defaultdict[int, _Choice] = defaultdict(_Choice)

    def feed(self, events: Iterable[Json]) -> None:
        for event in events:
            _merge(self._fields, event)
            for piece in dicts(event.get("choices")):
                choice = self._choices[count(piece.get("index")) or 0]
                choice.add(as_dict(piece.get("delta")) or {"content": piece.get("text")})
                _merge(choice.fields, piece)

    @property
    def has_output(self) -> bool:
        return any(choice.texts or choice.calls for choice in self._choices.values())

    @property
    def complete(self) -> bool:
        reasons = [choice.fields.get("finish_reason") for choice in self._choices.values()]
        return bool(self._fields.get("error") or (reasons and all(reasons)))

    def body(self) -> Json:
        return {**self._fields, "choices": [self._choices[index].whole() for index in sorted(self._choices)]}


def _merge(fields: Json, piece: Json) -> None:
    """The last value that is not empty wins; a key is kept even so, as it may show which server this is."""
    for key, value in piece.items():
        if value or key not in fields:
            fields[key] = value
