"""Tells what is new in each prompt of a task from the history that it repeats.

A history may be a window of the latest messages, and each copy of it may be cut or redacted differently. So what
follows the last reply in a prompt is new, unless an earlier prompt had it after that same reply, as in a retry.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable
from typing import Any

Part = dict[str, Any]
_CUT = re.compile(r"…\[(\d+) more\]")
_ALWAYS_KEPT = 150  # characters, by all but the harshest cuts


def is_cut_from(short: str, whole: str) -> bool:
    start, length = _uncut(short)
    return len(start) < length == len(whole) and whole.startswith(start)


def _uncut(text: str) -> tuple[str, int]:
    """What is left of a text, and how long it was."""
    mark = _CUT.search(text, max(0, len(text) - 24))
    return (
        (text[: mark.start()], mark.start() + int(mark[1])) if mark and mark.end() == len(text) else (text, len(text))
    )


def is_aside(part: Part) -> bool:
    """A history often leaves these out."""
    return part.get("type") == "reasoning" or part.get("content") == ""


class Alignment:
    """It works on parts, since providers split and merge messages. Each is a role and a part."""

    def __init__(self) -> None:
        self._texts: defaultdict[tuple[str, int], list[str]] = defaultdict(list)
        self._shown: Counter[Hashable] = Counter()
        self._followed: set[Hashable] = set()
        self._answered: set[Hashable] = set()
        self._prompt: Hashable = None

    def prompt(self, parts: list[tuple[str, Part]]) -> list[bool]:
        """Whether each part is new."""
        gists = [self._gist(*each) for each in parts]
        replies = [at for at, (role, _) in enumerate(parts) if role == "assistant"]
        last, known = max(replies, default=len(parts)), max((at for at in replies if self._shown[gists[at]]), default=0)
        counts, since_reply, new = Counter[Hashable](), Counter[Hashable](), []
        for at, (gist, (role, part)) in enumerate(zip(gists, parts, strict=True)):
            counts[gist] += 1
            is_new = counts[gist] > self._shown[gist] and not (at < known and _is_altered(part))
            if at > last and role != "system":
                since_reply[gist] += 1
                place = (gists[last], self._shown[gists[last]], gist, since_reply[gist])
                is_new |= place not in self._followed
                self._followed.add(place)
            self._shown[gist] += is_new
            new.append(is_new)
        self._prompt = tuple(gists[-1:])
        # With no reply before it, it was said again in a window of one message, or is passed on by a guard.
        if parts and not (replies and any(new)) and self._prompt in self._answered:
            new[-1] = True
        self._answered.discard(self._prompt)  # so that a retry is not taken for that
        return new

    def reply(self, parts: list[tuple[str, Part]]) -> None:
        self._shown.update(self._gist(*each) for each in parts)
        if parts:
            self._answered.add(self._prompt)

    def _gist(self, role: str, part: Part) -> Hashable:
        """Equal for a part and its later copies, in which arguments may be respelled and results cut or cleared."""
        kind, call_id = str(part.get("type")), part.get("id")
        if kind in ("tool_call", "tool_call_response") and call_id:
            return kind, str(call_id), str(part.get("name")) if kind == "tool_call" else ""
        if kind == "tool_call":
            return kind, str(part.get("name"))
        text = part.get("content", part.get("response"))
        return role, kind, self._text(text) if isinstance(text, str) else repr(part)

    def _text(self, text: str) -> Hashable:
        start, length = _uncut(text)
        alike = self._texts[key := (start[:_ALWAYS_KEPT], length)]
        for number, other in enumerate(alike):
            if other.startswith(start) or start.startswith(other):
                return key, number
        alike.append(start)
        return key, len(alike) - 1


def _is_altered(part: Part) -> bool:
    """Whether it may differ from the copy that was shown. A value can be found to be private only later."""
    text = repr(part)
    return "[REDACTED" in text or bool(_CUT.search(text))
