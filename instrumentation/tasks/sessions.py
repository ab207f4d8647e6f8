"""Tells that a framework's run goes on with an earlier one: its history has that run's question and answer.

Frameworks word a history in their own ways, so the two are looked for as lines. Only their hashes are kept.
"""

import os
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from spanloom.core.frozen import parsed
from spanloom.core.recorder import Ids
from spanloom.instrumentation.messages import Prompt
from spanloom.instrumentation.tasks.ownership import person
from spanloom.runtime import runtime

_MAX_MESSAGES = 6  # the last of a request, among which the answer is looked for
_MAX_STEPS = 128  # and the question
_MAX_TEXT = 4000  # characters of each end of a message
_MAX_TWINS = 32


class _Answered(NamedTuple):
    session: str
    question: int
    length: int  # of the question's line
    person: Ids


class InferredSession:
    """Of a task to which nobody has given a session id."""

    def __init__(self, given: Any, ids: Ids) -> None:
        question = _last_line(given)
        self._question, self._length, self._person = hash(question), len(question), person(ids)
        self._session = ""

    def session_in(self, prompt: Prompt) -> str:
        """From the task's first request."""
        self._session = self._earlier(prompt) or f"inferred-{os.urandom(8).hex()}"
        return self._session

    def answered(self, answer: str) -> None:
        if self._session and self._length and (line := _last_line(parsed(answer)) or _last_line(answer)):
            ours = _Answered(self._session, self._question, self._length, self._person)
            with runtime.tasks.lock:
                runtime.answers.put(hash(line), (*runtime.answers.get(hash(line), ()), ours)[-_MAX_TWINS:])

    def _earlier(self, prompt: Prompt) -> str | None:
        """The session of the latest turn that the history shows. Of two that are the same in every word, neither."""
        lines = _lines(prompt, _MAX_MESSAGES) if runtime.answers else ()
        # A speaker's name may stand first, as in "assistant: Yes".
        keys = ((at, hash(each)) for at, line in enumerate(lines) for each in (line, line.partition(": ")[2]))
        for at, key in islice(((at, key) for at, key in keys if key in runtime.answers), _MAX_MESSAGES):
            history = set(islice(_lines(prompt, _MAX_STEPS), at + 1, None))  # what came before that line
            with runtime.tasks.lock:
                known: tuple[_Answered, ...] = runtime.answers.get(key, ())
                fits = [
                    each
                    for each in known
                    if each.person == self._person and any(hash(it[-each.length :]) == each.question for it in history)
                ]
                if len({each.session for each in fits}) == 1:
                    runtime.answers.put(key, tuple(each for each in known if each not in fits))
                    return fits[0].session
            if fits:
                break
        return None


def _lines(prompt: Prompt, messages: int) -> Iterator[str]:
    """The last first. Instructions may give examples, and are left out."""
    role, parts = prompt.dialect
    for message in reversed(prompt.messages[-messages:]):
        for part in reversed(parts(message)) if role(message) != "system" else ():
            if type(text := part.get("content") or part.get("response")) is str:
                ends = text if len(text) < 2 * _MAX_TEXT else f"{text[:_MAX_TEXT]}\n{text[-_MAX_TEXT:]}"
                yield from filter(None, map(str.strip, reversed(ends.splitlines())))


def _last_line(value: Any, depth: int = 0) -> str:
    """Of a text, or of the last text in a run's input or output: messages, a state, or named fields."""
    if isinstance(value, str):
        return value[-_MAX_TEXT:].rstrip().rpartition("\n")[2].strip()
    fields = value if type(value) is dict else vars(value) if hasattr(type(value), "model_fields") else None
    if fields is not None:
        named = [fields[key] for key in ("text", "content", "messages") if key in fields]
        inner = named or [each for each in fields.values() if isinstance(each, str | list | tuple)]
    else:
        inner = list(value[-1:]) if isinstance(value, list | tuple) else []
    return _last_line(inner[-1], depth + 1) if inner and depth < 6 else ""
