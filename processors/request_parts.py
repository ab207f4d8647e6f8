"""Estimates the tokens in each part of a model's request."""

from collections.abc import Sequence
from itertools import compress
from typing import Any

from spanloom.core.frozen import dumps, parsed, thaw
from spanloom.core.prompts import PromptView, each_in
from spanloom.semconv import attributes as A
from spanloom.semconv.record import SpanRecord

SYSTEM, TOOLS, HISTORY, RESULTS, DOCUMENTS = range(5)
Probes = Sequence[tuple[str, int]]
"""How each retrieved document is known, and its tokens."""
_PART_OF_ROLE = {"system": SYSTEM, "developer": SYSTEM, "tool": RESULTS, "function": RESULTS}
_ATTACHED = ("blob", "uri", "file", "document", "search_result")
_PROSE, _JSON = 4.5, 3.0  # bytes in a token
_FRAME, _ATTACHMENT = 4, 800  # tokens around a message, and in an image or a file
_WRAPPING = 64  # characters of JSON around a tool call that no model sees
_SAMPLE, _EDGE, _SHORT = 24, 64, 512  # characters


def tokens_in(text: str) -> int:
    size = len(text)
    if not text.isascii():
        sample = text[:: size // _SAMPLE + 1]
        size = size * len(sample.encode("utf-8", "replace")) // len(sample)
    return int(size / (_JSON if text[:1] in "{[" else _PROSE))


def measure_tools(tools: Any) -> tuple[int, int]:
    """A mark and the tokens. Providers give a model its tools in fewer words than their JSON has."""
    data = dumps(tools)
    return hash(data), int(len(data) / _PROSE)


def measure(
    sent: PromptView, messages: Sequence[Any], sizes: list[int] | None = None, probes: Probes = ()
) -> tuple[list[int], list[int]]:
    """Each message's mark, which is equal for equal messages whatever their cache markers, and its tokens.

    The tokens are added to `sizes`. Without that, only the marks are wanted.
    """
    marks, counts = [], []
    for message in messages:
        # Most messages are in the chat format, with plain text. Converting them would double the cost of a turn.
        text = message.get("content") if type(message) is dict else []
        if type(text) is not list and message.get("tool_calls"):
            text = f" {dumps(message).decode()[_WRAPPING:]}"  # weighed as prose, like the definitions
        if type(text) is str:
            place = _PART_OF_ROLE.get(str(message.get("role")), HISTORY)
            marks.append(_mark(text, place))
            if sizes:
                counts.append(tokens := tokens_in(text) + _FRAME)
                sizes[place] += tokens
                if probes:
                    _move_documents(text, tokens, place, sizes, probes)
        else:
            mark, tokens = _measure_parts(sent, message, sizes or [0] * 5, probes)
            marks.append(mark)
            counts.append(tokens)
    return marks, counts


def _measure_parts(sent: PromptView, message: Any, sizes: list[int], probes: Probes) -> tuple[int, int]:
    own, mark, before = _PART_OF_ROLE.get(sent.role(message), HISTORY), 0, sum(sizes)
    for part in sent.parts(message):
        kind = part.get("type")
        if kind in _ATTACHED:
            size = tokens_in(text) if type(text := part.get("content")) is str else 0
            sizes[DOCUMENTS] += size or _ATTACHMENT
            mark += hash((kind, size, str(part.get("size") or part.get("uri") or part.get("file_id"))))
            continue
        said = part.get("content") or part.get("response") or part.get("arguments") or part.get(str(kind)) or ""
        text = said if type(said) is str else dumps(said).decode()
        place = RESULTS if kind == "tool_call_response" else own
        sizes[place] += (tokens := tokens_in(text) + _FRAME)
        if probes:
            _move_documents(text, tokens, place, sizes, probes)
        mark += _mark(text, place)
        if kind == "tool_call":
            mark += hash(str(part.get("id") or part.get("name")))
    return mark, sum(sizes) - before


def _mark(text: str, place: int) -> int:
    """A clock can be anywhere in a system prompt. Other long messages are told apart without reading them through."""
    return hash(text if len(text) < _SHORT or place == SYSTEM else (len(text), text[:_EDGE], text[-_EDGE:]))


def _move_documents(text: str, tokens: int, place: int, sizes: list[int], probes: Probes) -> None:
    texts, sizes_of = zip(*probes, strict=True)
    found = min(tokens - _FRAME, sum(compress(sizes_of, each_in(text, texts))))
    sizes[DOCUMENTS] += found
    sizes[place] -= found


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
