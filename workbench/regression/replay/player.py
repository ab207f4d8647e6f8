"""Finds the recording for each call of one run, and keeps what it had to refuse."""

import threading
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NoReturn
from unicodedata import normalize
from weakref import WeakKeyDictionary

from opentelemetry.context import create_key, get_value

from spanloom.core.frozen import dumps, parsed
from spanloom.processors import redaction
from spanloom.workbench.datasets.cases import Json

PLAYER_KEY = create_key("spanloom-replay")
playing: list["Player"] = []
"""The run in progress. It is global, so that it holds in every thread."""
left_running: "WeakKeyDictionary[threading.Thread, Player]" = WeakKeyDictionary()


class MissingRecording(BaseException):
    """Not an `Exception`, so that no retry, tool-error handler or guard takes it for the tool's own failure."""


@dataclass(frozen=True)
class Rules:
    models: bool = False  # whether replies are replayed too
    live: frozenset[str] = frozenset()  # tools and retrievers that may run; "*" is all of them
    any_arguments: frozenset[str] = frozenset()
    any_prompt: bool = False
    network: bool = False
    bypassed: set[str] = field(default_factory=set)
    """Tools that the agent was seen to call around their framework. Later runs stop before they get that far."""

    def is_live(self, name: str) -> bool:
        return name in self.live or "*" in self.live

    @property
    def offline(self) -> bool:
        return self.models and not (self.live or self.network)


def current() -> "Player | None":
    """Work that a run left behind keeps that run's player, which refuses everything by then."""
    own: Any = get_value(PLAYER_KEY)
    return own or (playing[-1] if playing else left_running.get(threading.current_thread()))


class Player:
    def __init__(self, recorded: Json, rules: Rules) -> None:
        self.rules = rules
        self.refusals: list[str] = []
        self._calls = {kind: list(self._reachable(recorded, kind)) for kind in ("tools", "retrievals", "replies")}
        self._uses: Counter[int] = Counter()
        self._lock = threading.Lock()

    def _reachable(self, recording: Json, kind: str) -> Iterator[Json]:
        """What a live call does inside can still be replayed."""
        yield from recording.get(kind, ())
        for call in (*recording.get("tools", ()), *recording.get("retrievals", ())):
            if self.rules.is_live(call["name"]):
                yield from self._reachable(call.get("inside", {}), kind)

    @property
    def tools(self) -> list[Json]:
        return self._calls["tools"]

    def close(self) -> None:
        self._calls = {kind: [] for kind in self._calls}

    def refuse(self, message: str) -> NoReturn:
        """The run fails, even if the agent catches this."""
        self.refusals.append(message)
        raise MissingRecording(message)

    def tool(self, name: str, arguments: Any) -> Json:
        return self._call("tools", "arguments", "result", name, arguments)

    def retrieval(self, name: str, query: Any) -> Json:
        return self._call("retrievals", "query", "documents", name, query)

    def _call(self, kind: str, asked: str, answer: str, name: str, given: Any) -> Json:
        # The recording is redacted, so the call must be too before the two can be equal.
        given = _redacted(given)
        named = [call for call in self._calls[kind] if call["name"] == name]
        equal = [call for call in named if asked not in call or _redacted(call[asked]) == given]
        shown = f"{name}({dumps(given).decode()[:300]})"
        if not (matches := equal or (named if name in self.rules.any_arguments else [])):
            loosely = f"--any-arguments {name} accepts other arguments, and " if named else ""
            self.refuse(f"{shown} has no recording; {loosely}--live {name} runs it")
        # A read may be asked again, and is then scored as needless. A second refund is not in the recording.
        call = (unused := self._unused(matches)) or matches[-1]
        if unused is None and call.get("side_effect"):
            self.refuse(f"{shown} has a side effect, and was called more often than in the recording")
        if answer not in call and "error" not in call:
            why = call.get("withheld", "it has none")
            self.refuse(f"{shown} has no recorded {answer}: {why}; write its `{answer}` in the case")
        return call

    def reply(self, prompt: str) -> Json:
        replies = self._calls["replies"]
        matches = [reply for reply in replies if self.rules.any_prompt or reply.get("prompt", prompt) == prompt]
        if replies and not matches:
            self.refuse(
                "the system or user text differs from the recording, and old replies cannot test a new prompt; use "
                "--replay tools, or --any-prompt if the difference does not matter"
            )
        if (reply := self._unused(matches)) is None:
            self.refuse(f"model call {len(matches) + 1} has no recording; --replay tools lets the model run")
        if "withheld" in reply and not reply.keys() & {"text", "tool_calls"}:
            self.refuse(f"a model's reply cannot be replayed: {reply['withheld']}")
        return reply

    def _unused(self, calls: list[Json]) -> Json | None:
        with self._lock:
            if (call := next((call for call in calls if not self._uses[id(call)]), None)) is not None:
                self._uses[id(call)] += 1
            return call


def _redacted(value: Any) -> Any:
    return parsed(normalize("NFC", redaction.current().json([{} if value is None else value])))[0]
