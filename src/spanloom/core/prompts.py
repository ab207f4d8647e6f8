"""A model's request as the gate measures it, and how a document is known in one."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, AnyStr, NamedTuple

_UNESCAPED = re.compile(r"""[^"'\\\x00-\x1f]+""")


@dataclass(slots=True)
class SentHistory:
    """What is known of a task's last request, so that of the next one only the new messages need be kept."""

    opening: int  # a hash of the first message after the system prompt
    length: int = 0  # messages
    size: int = 0  # bytes
    last: int = 0  # a hash of the last message
    measured: Any = None  # what the gate has made of it


class PromptView(NamedTuple):
    """References to what was sent. Nothing of it is copied or exported."""

    messages: Sequence[Any]
    role: Callable[[Any], str]
    parts: Callable[[Any], list[dict[str, Any]]]
    tools: Any
    system: Any  # instructions that are apart from the messages, as one more message
    continues: bool  # a history that the provider keeps
    version: str | None  # equal for system prompts that differ only in dates, times and ids
    documents: Sequence[str]  # that its task has retrieved
    size: int = 0  # about how many bytes it keeps alive
    history: SentHistory | None = None
    omitted: int = 0  # so many messages after the system prompt are those of `history`, and are left out


def probe_of(document: str) -> str:
    """The longest early stretch that no quoting changes: prompts hold documents cut short, and as JSON or a repr."""
    longest: str = max(_UNESCAPED.findall(document[:400]), key=len, default="")
    return longest.strip()[:160]


def each_in(text: AnyStr, probes: Iterable[AnyStr]) -> Iterator[bool]:
    """Documents mostly stand in the order in which they were found, so each search starts at the last one's place."""
    start = 0
    for probe in probes:
        if (at := text.find(probe, start)) < 0 and start:
            at = text.find(probe, 0, start + len(probe))
        start = start if at < 0 else at
        yield at >= 0
