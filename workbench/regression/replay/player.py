"""Finds the recording for each call of one run, and keeps what it had to refuse."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any, NoReturn
from weakref import WeakKeyDictionary

from opentelemetry.context import Context, create_key, get_value

from spanloom.core.frozen import parsed
from spanloom.instrumentation.functions.assurance import Finder
from spanloom.policy.model import tool_key
from spanloom.processors import redaction
from spanloom.semconv.operation import Operation
from spanloom.workbench.datasets.cases import Json
from spanloom.workbench.evaluation import actions
from spanloom.workbench.evaluation.actions import ToolUse
from spanloom.workbench.evaluation.expectations import Expected, ExpectedCall
from spanloom.workbench.evaluation.seals import may_hide

PLAYER_KEY = create_key("spanloom-replay")
CONTROLS = {
    "final_answer": "smolagents",
    "final_result": "pydantic_ai",
    "finish": "dspy",
    "submit": "dspy",
    "handoff": "llama_index",
    "delegate_task_to_member": "agno",
    "transfer_to_agent": "google.adk",
    "delegate_work_to_coworker": "crewai",
    "ask_question_to_coworker": "crewai",
}
"""What these packages offer as tools only to end a run or hand it on. Their own code for that may run."""
playing: list["Player"] = []
"""The runs in progress. It is global, so that replay holds in every thread."""
left_running: "WeakKeyDictionary[threading.Thread, Player]" = WeakKeyDictionary()


class MissingRecording(BaseException):
    """Not an `Exception`, so that no retry, tool-error handler or guard takes it for the tool's own failure."""


@dataclass(frozen=True)
class Rules:
    """What one gate's runs share."""

    models: bool = False  # whether replies are replayed too
    live: frozenset[str] = frozenset()  # tools and retrievers that may run; "*" is all of them
    any_arguments: frozenset[str] = frozenset()
    any_prompt: bool = False
    network: bool = False
    concurrent: bool = False
    named: frozenset[str] = frozenset()  # the tools that the cases expect, forbid or have seen
    bypassed: set[str] = field(default_factory=set)
    """Tools that got a result from elsewhere than replay. Later runs stop before they get that far."""
    served: dict[FunctionType, frozenset[str]] = field(default_factory=dict)
    """The plain functions that are stood in for, each with the tools that it serves."""
    finder: Finder = field(default_factory=Finder)
    assured: set[tuple[str, bool, Any]] = field(default_factory=set)
    """Each tool, whether it was offered, and a place in the agent from which it goes to its function."""
    outside_frameworks: set[str] = field(default_factory=set)
    controls: set[str] = field(default_factory=set)  # those of `CONTROLS` that were seen to be their package's
    tools_met: set[str] = field(default_factory=set)
    """Every tool that the agent has offered or called."""

    def is_live(self, name: str) -> bool:
        return name in self.live or "*" in self.live

    @property
    def offline(self) -> bool:
        return self.models and not (self.live or self.network)


def current() -> "Player | None":
    """Work that a run left behind keeps that run's player, which refuses everything by then."""
    own: Any = get_value(PLAYER_KEY)
    if found := own or left_running.get(threading.current_thread()):
        return found
    runs = playing[:]
    return None if not runs else _Stray(runs) if runs[-1].rules.concurrent else runs[-1]


class Player:
    def __init__(self, recorded: Json, rules: Rules, expected: Expected | None = None) -> None:
        self.rules = rules
        self.agent: Any = None
        self.offered: set[str] = set()
        self.refusals: list[str] = []
        self.faults: list[str] = []
        """Calls that stopped the run because they were wrong, and not for want of a recording."""
        self.context: Context | None = None
        """The run's own, for a thread that has none."""
        self.operations: list[Operation] = []
        self.answered: set[int] = set()  # the ids of those that got a recording
        self.arguments: dict[str, Any] = {}
        """Of each tool call, unredacted, by its fingerprint."""
        self._expected = expected or Expected()
        kinds = ("tools", "reads", "retrievals", "replies", "embeddings")
        self._calls = {kind: list(self._reachable(recorded, kind)) for kind in kinds}
        self._used: set[int] = set()
        self._lock = threading.Lock()

    def _reachable(self, recording: Json, kind: str) -> Iterator[Json]:
        """What a live call does inside can still be replayed."""
        yield from recording.get(kind, ())
        for call in (*recording.get("tools", ()), *recording.get("retrievals", ())):
            if self.rules.is_live(call["name"]) or call["name"] in CONTROLS:
                yield from self._reachable(call.get("inside", {}), kind)

    @property
    def tools(self) -> list[Json]:
        return self._calls["tools"] + self._calls["reads"]

    def close(self) -> None:
        self._calls = {kind: [] for kind in self._calls}

    def refuse(self, message: str) -> NoReturn:
        """The run fails, even if the agent catches this."""
        self.refusals.append(message)
        raise MissingRecording(message)

    def _fail(self, message: str) -> NoReturn:
        self.faults.append(message)
        raise MissingRecording(message)

    def tool(self, use: ToolUse) -> Json:
        name, given = use.name, {} if use.arguments is None else use.arguments
        own = self._matching("tools", "arguments", name, given)
        matches = self._of_this_moment(own) or self._matching("reads", "arguments", name, given) or own[:1]
        if not (matches := matches or self._loosely(self.tools, name)):
            self._unrecorded(use._replace(arguments=given))
        # A read may be asked again. A second refund is not in the recording.
        call = (unused := self._unused(matches)) or matches[-1]
        if unused is None and call.get("side_effect"):
            self.refuse(
                f"{actions.shown(name, given)} has a side effect, and was called more often than in the recording"
            )
        return self._whole(call, "result", given)

    def retrieval(self, name: str, query: Any) -> Json:
        recorded = self._calls["retrievals"]
        if not (matches := self._matching("retrievals", "query", name, query) or self._loosely(recorded, name)):
            self._refuse_call(name, query, "", any(call["name"] == name for call in recorded))
        return self._whole(self._unused(matches) or matches[-1], "documents", query)

    def _matching(self, kind: str, asked: str, name: str, given: Any) -> list[Json]:
        """Equal calls; or else those that may have been equal before the recording was redacted."""
        named = [call for call in self._calls[kind] if call["name"] == name]
        return (
            [call for call in named if asked not in call or (call[asked] or {}) == (given or {})]
            or [call for call in named if may_hide(call[asked], given)]
            or [call for call in named if [call[asked]] == parsed(redaction.current().json([given]))]
        )

    def _loosely(self, calls: list[Json], name: str) -> list[Json]:
        return [call for call in calls if call["name"] == name and name in self.rules.any_arguments]

    def _of_this_moment(self, matches: list[Json]) -> list[Json]:
        """A read does not show what a write changed until the agent has made that write, and then it does."""
        if not matches or _writes(matches[0]):
            return matches
        wanted, stretches = set(map(id, matches)), [list[Json]()]
        for call in self._calls["tools"]:
            if id(call) in wanted:
                stretches[-1].append(call)
            elif _writes(call) and "error" not in call:
                if id(call) not in self._used and not self.rules.is_live(call["name"]):
                    break
                stretches.append([])
        return next(filter(None, reversed(stretches)), [])

    def _unrecorded(self, use: ToolUse) -> NoReturn:
        """The run cannot go on. Whether that is the agent's fault depends on what the case expects."""
        name, expected = use.name, self._expected
        never = [ExpectedCall(tool) for tool, most in expected.max_calls.items() if not most]
        if any(actions.fits(action, use) for action in (*expected.forbidden, *never)):
            self._fail(f"expected_tools: {actions.shown(name, use.arguments)} was called, and must not be")
        wanted = [action for action in expected.actions if actions.is_named(action, use) and action.arguments]
        if wanted and all(actions.fits(action, use) is False for action in wanted):
            self._fail(f"wrong arguments: {name}: {min((actions.difference(it, use) for it in wanted), key=len)}")
        named = [call for call in self.tools if tool_key(call["name"]) == tool_key(name)]
        change = min((_change(call, use) for call in named), key=len, default="")
        # A call that was taken from the recording had no further arguments.
        if (not wanted or (change and all(action.recorded for action in wanted))) and any(map(_writes, named)):
            self._fail(f"wrong arguments: {name}: {change}; --any-arguments {name} accepts that")
        stand_in = f"`dataset add --result {name}=RESULT` gives it a stand-in, and "
        self._refuse_call(name, use.arguments, change, bool(named), stand_in)

    def _refuse_call(self, name: str, given: Any, change: str, has_others: bool, instead: str = "") -> NoReturn:
        loosely = f"--any-arguments {name} accepts other arguments, and " if has_others else instead
        change = change and f" ({change})"
        self.refuse(f"{actions.shown(name, given)} has no recording{change}; {loosely}--live {name} runs it")

    def _whole(self, call: Json, answer: str, given: Any) -> Json:
        if answer not in call and "error" not in call:
            shown, why = actions.shown(call["name"], given), call.get("withheld", "it has none")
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

    def embedding(self, model: str | None) -> Json:
        """It only reads, so it may be asked for more often than it was."""
        whole = [call for call in self._calls["embeddings"] if call.keys() & {"dimensions", "error"}]
        if not (matches := [call for call in whole if call.get("model", model) == model]):
            self.refuse(f"a request for embeddings from {model} has no recording; --replay tools lets it through")
        return self._unused(matches) or matches[-1]

    def _unused(self, calls: list[Json]) -> Json | None:
        with self._lock:
            if (call := next((call for call in calls if id(call) not in self._used), None)) is not None:
                self._used.add(id(call))
            return call


class _Stray(Player):
    """For a thread that could be working for any of several runs. It has no recordings, so none can mix."""

    def __init__(self, runs: list[Player]) -> None:
        super().__init__({}, runs[-1].rules)
        self._runs = runs

    def refuse(self, message: str) -> NoReturn:
        message = "a thread without its run's context made a call, so its case is not known; use --jobs 1"
        for run in self._runs:
            run.refusals.append(message)
        raise MissingRecording(message)


def _writes(call: Json) -> bool:
    return actions.effect_of(call["name"], call.get("side_effect")) == "write"


def _change(call: Json, use: ToolUse) -> str:
    recorded, given = call.get("arguments"), use.arguments
    if not (isinstance(recorded, dict) and isinstance(given, dict)):
        return ""
    return actions.difference(ExpectedCall(use.name, dict.fromkeys(given) | recorded), use)
