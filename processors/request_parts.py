"""Estimates the tokens in each part of a model's request."""

from collections.abc import Sequence
from typing import Any

from spanloom.core.frozen import dumps, parsed, thaw
from spanloom.core.prompts import PromptView
from spanloom.semconv import attributes as A
from spanloom.semconv.record import SpanRecord

SYSTEM, TOOLS, HISTORY, RESULTS, DOCUMENTS = range(5)
Probes = Sequence[tuple[str, int]]
"""How each retrieved document is known, and its tokens."""
_PART_OF_ROLE = {"system": SYSTEM, "developer": SYSTEM, "tool": RESULTS}
_ATTACHED = ("blob", "uri", "file", "document", "search_result")
_PROSE, _JSON = 4.5, 3.0  # bytes in a token
_FRAME, _ATTACHMENT = 4, 800  # tokens around a message, and in an image or a file
_EDGE = 32  # characters


def tokens_in(text: str) -> int:
    size: float = len(text)
    if not text.isascii():
        sample = text[:: len(text) // _EDGE + 1]
        size *= len(sample.encode("utf-8", "replace")) / len(sample)
    return int(size / (_JSON if text[:1] in "{[" else _PROSE))


def measure_tools(tools: Any) -> tuple[int, int]:
    """A mark and the tokens. Providers give a model its tools in fewer words than their JSON has."""
    data = dumps(tools) if tools else b""
    return hash(data), int(len(data) / _PROSE)


def measure(sent: PromptView, message: Any, sizes: list[int], probes: Probes = ()) -> int:
    """Add a message's tokens to `sizes`. The result is equal for equal messages, whatever their cache markers."""
    place = _PART_OF_ROLE.get(sent.role(message), HISTORY)
    # Most messages are plain text, which this reads in a third of the time.
    if type(message) is dict and len(message) == 2 and type(text := message.get("content")) is str:
        return _add(text, place, sizes, probes)
    mark = 0
    for part in sent.parts(message):
        kind = part.get("type")
        if kind in _ATTACHED:
            size = tokens_in(text) if type(text := part.get("content")) is str else 0
            sizes[DOCUMENTS] += size or _ATTACHMENT
            mark ^= hash((kind, size, str(part.get("size") or part.get("uri") or part.get("file_id"))))
            continue
        said = part.get("content") or part.get("response") or part.get("arguments") or part.get(str(kind)) or ""
        text = said if type(said) is str else dumps(said).decode()
        mark ^= _add(text, RESULTS if kind == "tool_call_response" else place, sizes, probes)
        if call := part.get("id") or part.get("name"):
            mark ^= hash(str(call))
    return mark


def _add(text: str, place: int, sizes: list[int], probes: Probes) -> int:
    tokens = tokens_in(text)
    if probes:
        found = min(tokens, sum([size for probe, size in probes if probe in text]))
        sizes[DOCUMENTS] += found
        tokens -= found
    sizes[place] += tokens + _FRAME
    # A clock can be anywhere in a system prompt. Other messages are told apart without reading them through.
    return hash(text if place == SYSTEM or len(text) < 4 * _EDGE else (len(text), text[:_EDGE], text[-_EDGE:]))


def sent_in(record: SpanRecord) -> PromptView | None:
    """From the content of a span whose request no adapter has read."""
    content, attributes = record.content, record.attributes
    if A.INPUT_MESSAGES not in content or A.TRUNCATED in attributes:
        return None
    messages, system, tools = (
        parsed(thaw(content.get(name))) for name in (A.INPUT_MESSAGES, A.SYSTEM_INSTRUCTIONS, A.TOOL_DEFINITIONS)
    )
    if not isinstance(messages, list | tuple):
        return None
    messages = [message for message in messages if isinstance(message, dict)]
    system = system and {"role": "system", "parts": system}
    version = str(attributes.get(A.PROMPT_VERSION, ""))
    return PromptView(messages, _role, _parts, tools, system, A.PREVIOUS_RESPONSE_ID in attributes, version, ())


def _role(message: dict[str, Any]) -> str:
    return str(message.get("role"))


def _parts(message: dict[str, Any]) -> list[dict[str, Any]]:
    parts = message.get("parts") or message.get("content") or ()
    listed = parts if isinstance(parts, list | tuple) else [parts]
    return [part if isinstance(part, dict) else {"content": part} for part in listed]
