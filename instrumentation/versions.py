"""The version of a prompt that declares none: a hash of what stays the same from call to call."""

import re
from functools import lru_cache

from spanloom.core.keys import version_hash

_WEEKDAY = r"(?:(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day|Mon|Tue|Wed|Thu|Fri|Sat|Sun)\b"
_MONTH = (
    r"(?:January|February|March|April|May|June|July|August|September|October|November|December"
    r"|Jan|Feb|Mar|Apr|Jun|Jul|Aug|Sept?|Oct|Nov|Dec)\b\.?"
)
_DAY = r"\d\d?(?:st|nd|rd|th)?\b"
_CLOCK = r"\d\d?(?::\d\d){1,2}(?:[.,]\d+)?(?: ?[AaPp][Mm]\b)?(?:Z| ?[+-]\d\d:?\d\d| [A-Z]{1,3}T\b)?"
_TIMES = (
    rf"(?:\d{{4}}(?:[-/.]\d\d?){{2}}(?:T{_CLOCK})?|(?:\d\d?[-/.]){{2}}\d{{4}}|(?:\d\d?/){{2}}\d\d)|{_CLOCK}",
    rf"(?:{_MONTH} +(?:\d{{4}}|{_DAY}(?: {_CLOCK})?)|{_DAY} (?:of )?{_MONTH})(?:,? \d{{4}})?|{_WEEKDAY}",
    r"(?:\d{4}年)?\d\d?月(?:\d\d?[日号])?|\d\d?[点时]\d\d?分(?:\d\d?秒)?",
)
_UUID = r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
# A number after `#`, a long number, letters mixed with digits, and a number with a prefix.
_IDS = (
    r"(?<=#)[A-Z]*\d{3,}|\d{9,}(?:\.\d+)?",
    r"(?:[A-Za-z]+[-_]){0,4}(?=[A-Za-z\d]*[A-Za-z])(?=[A-Za-z]*\d)[A-Za-z\d]{8,}\b",
    r"(?:[A-Za-z]+[-_]){1,4}\d+\b(?!\.\d)",
)
# The look-ahead spares most words the alternatives, which makes it six times as fast.
_changing = re.compile(
    rf"\b(?=[A-Z]|[a-zA-Z_-]{{0,64}}+\d)(?:{'|'.join((_UUID, *_TIMES, *_IDS))})|[上下]午|(?:星期|周)[一二三四五六日天]",
    re.ASCII,
)
_labelled_id = re.compile(r"""[Ii](?<![A-Za-z].)[Dd]["']?(?: is |[:=：] ?| )["']?[\w-]{0,64}\d[\w-]*""", re.ASCII)
_may_change = re.compile(r"[0-9期周]").search
_SHORT_LINE = 1024


@lru_cache(maxsize=32)
def prompt_version(system_prompt: str) -> str:
    """It ignores dates, times and ids. Other numbers, such as limits and prices, are part of the prompt."""
    lines = [_known(line) if len(line) <= _SHORT_LINE else _steady(line) for line in system_prompt.split("\n")]
    return version_hash("\n".join(lines).encode("utf-8", "replace"))


def _steady(line: str) -> str:
    return _changing.sub("", _labelled_id.sub("", line)) if _may_change(line) or "day" in line else line


_known = lru_cache(maxsize=1024)(_steady)  # a prompt with a clock in it has one new line at each call
