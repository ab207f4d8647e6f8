"""A model's request as the gate measures it, and how a document is known in one."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

_UNESCAPED = re.compile(r"""[^"'\\\x00-\x1f]+""")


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


def probe_of(document: str) -> str:
    """The longest early stretch that no quoting changes: prompts hold documents cut short, and as JSON or a repr."""
    longest: str = max(_UNESCAPED.findall(document[:400]), key=len, default="")
    return longest.strip()[:160]
