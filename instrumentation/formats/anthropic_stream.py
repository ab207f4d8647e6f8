"""Puts a streamed message back together."""

from collections.abc import Iterable

from spanloom.instrumentation.formats.base import Json
from spanloom.instrumentation.formats.fields import as_dict, count

# For each kind of delta, the key that holds its text, and the key of the block that the text adds up to.
_DELTAS = {
    "text_delta": ("text", "text"),
    "thinking_delta": ("thinking", "thinking"),
    "input_json_delta": ("partial_json", "input"),
    "compaction_delta": ("content", "content"),
}


class MessageAssembler:
    def __init__(self) -> None:
        self.has_output = self.complete = False
        self._message: Json = {}
        self._usage: Json = {}
        self._blocks: dict[int | None, Json] = {}
        self._pieces: dict[tuple[int | None, str], list[str]] = {}

    def feed(self, events: Iterable[Json]) -> None:
        for event in events:
            kind = event.get("type")
            if kind == "content_block_delta":
                delta = as_dict(event.get("delta"))
                source, target = _DELTAS.get(str(delta.get("type")), ("", ""))
                if (text := delta.get(source)) and type(text) is str:
                    self.has_output = True
                    self._pieces.setdefault((count(event.get("index")), target), []).append(text)
            elif kind == "content_block_start":
                block = self._blocks[count(event.get("index"))] = {**as_dict(event.get("content_block"))}
                self.has_output |= "name" in block
            elif kind == "message_start":
                self._message.update(as_dict(event.get("message")))
                # Its output count is a placeholder; the real one comes at the end.
                self._usage = {**as_dict(self._message.get("usage")), "output_tokens": None}
            elif kind == "message_delta":
                self._message.update(as_dict(event.get("delta")))
                self._usage.update(
                    {key: value for key, value in as_dict(event.get("usage")).items() if value is not None}
                )
                self.complete |= bool(self._message.get("stop_reason"))
            elif kind == "message_stop":
                self.complete = True
            elif kind == "error":
                self._message["error"], self.complete = event.get("error") or event, True

    def body(self) -> Json:
        for (index, key), pieces in self._pieces.items():
            self._blocks.setdefault(index, {"type": "text"})[key] = "".join(pieces)
        return {**self._message, "usage": self._usage, "content": list(self._blocks.values())}
