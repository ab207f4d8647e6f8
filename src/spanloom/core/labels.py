"""Labels that come from a model or a document. They leave as metadata, so one that reads like text becomes a hash."""

import re
from typing import Any

from spanloom.core.keys import keyed_hash
from spanloom.semconv.shapes import MAX_LABEL, WORD

UNKNOWN_TOOL = "unknown"

_is_identifier = re.compile(r"[\w.:-]{1,64}", re.ASCII).fullmatch
_is_address = re.compile(rf"(?:{WORD}+|[\\#?&=~|])+", re.ASCII).fullmatch
_is_file = re.compile(
    r"(?:[\w.:/\\()&%-]+ ){0,5}[\w.:/\\()&%-]+\.(?:pdf|md|txt|html?|docx?|xlsx?|pptx?|csv|json|rst)(?:[#:][\w=-]+)?"
).fullmatch
# As programmers name functions: snake_case, camelCase or CAPITALS, with no number longer than a version's.
_is_function = re.compile(r"(?!.*\d{3})(?:[a-z\d_.-]+|[A-Za-z\d.]+|[A-Z\d_]+)").fullmatch
_MAX_WORDS = 4
_MAX_PHRASE = 48  # bytes, so that Chinese, which has no spaces, is held to 16 characters


def identifier(value: Any) -> str:
    """For keys and ids: up to 64 ASCII letters, digits and `_.:-`."""
    text = str(value)
    return text if _is_identifier(text) else keyed_hash(text)


def locator(value: Any) -> str:
    """For a document's id or source: an identifier, a path, a URL or a file's name."""
    text = str(value)
    return text if len(text) <= MAX_LABEL and (_is_address(text) or _is_file(text)) else keyed_hash(text)


def phrase(value: Any) -> str:
    """For a category, such as an intent: an identifier, or a few words."""
    text = str(value)
    is_short = len(text.encode("utf-8", "replace")) <= _MAX_PHRASE and len(text.split()) <= _MAX_WORDS
    return text if (is_short and text.isprintable()) or _is_identifier(text) else keyed_hash(text)


def tool_name(name: str, is_offered: bool | None) -> str:
    """The name by which a model calls a tool. `is_offered` is None where the tools on offer are not known.

    All that are withheld share one label, since the name also tells metrics apart.
    """
    is_label = is_offered or (_is_identifier(name) and (is_offered is None or _is_function(name)))
    return name if is_label else UNKNOWN_TOOL
