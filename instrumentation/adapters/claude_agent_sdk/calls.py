"""The subprocess's model calls, from the messages that it reports."""

from collections import Counter, defaultdict
from time import time_ns

from spanloom.instrumentation import driver, failures
from spanloom.instrumentation.agents import Run
from spanloom.instrumentation.formats.anthropic_messages import DIALECT, AnthropicMessages
from spanloom.instrumentation.formats.base import Json, WireRequest, WireResponse
from spanloom.instrumentation.formats.fields import dicts
from spanloom.semconv.operation import Operation

_FORMAT, _UNSEEN = AnthropicMessages(), WireRequest("", {}, {}, {})
_COUNTS = {
    "input_tokens": "inputTokens",
    "output_tokens": "outputTokens",
    "cache_read_input_tokens": "cacheReadInputTokens",
    "cache_creation_input_tokens": "cacheCreationInputTokens",
}


class Ledger:
    """The tokens that have a span. Those of subagents and of helper calls are told only in a result's totals."""

    def __init__(self, model: str | None, provider: str, traces_itself: bool, is_resumed: bool) -> None:
        self.model, self._provider = model, provider
        self.traces_itself = traces_itself
        """Then its own spans have the calls whose tokens we are not told."""
        self._totals: dict[str, Counter[str]] | None = None if is_resumed else {}  # those start with earlier runs'
        self._counted: defaultdict[str, Counter[str]] = defaultdict(Counter)

    def start(self, run: Run, model: str | None, start_ns: int) -> driver.Call:
        op = Operation(type="llm_call", name=f"chat {model or ''}".strip(), operation="chat", client=True)
        op.provider, op.request_model = self._provider, model
        return driver.start(op, run.context, start_ns=start_ns)

    def record(self, call: driver.Call, message: Json, end_ns: int) -> None:
        if usage := message.get("usage"):
            self._counted[str(message.get("model"))].update({name: usage.get(name) or 0 for name in _COUNTS})
        reply = _FORMAT.read_reply(call, _UNSEEN, WireResponse(200, {}, message, 0))
        if reply is not None and reply.calls:
            call.op.requested_tools = tuple(name for _, name, _ in reply.calls)
        call.end(end_ns=end_ns)

    def account_for(self, usage: Json, run: Run) -> None:
        """One inferred call for each model has the rest of its totals, which run on from one result to the next."""
        totals = {
            model: Counter({ours: it.get(name) or 0 for ours, name in _COUNTS.items()}) for model, it in usage.items()
        }
        earlier, counted, self._totals, self._counted = self._totals, self._counted, totals, defaultdict(Counter)
        if earlier is None or self.traces_itself:
            return
        rests = {model: total - earlier.get(model, Counter()) for model, total in totals.items()}
        for served, used in counted.items():
            named = [
                model for model, it in usage.items() if model == served or (it.get("canonicalModel") or model) in served
            ]
            if not named:
                return  # it could be in any of them
            rests[max(named, key=len)] -= used
        for model, rest in rests.items():
            if rest:
                call = self.start(run, model, time_ns())
                call.op.inferred = True
                self.record(call, {"model": model, "usage": {name: rest[name] for name in _COUNTS}}, call.start_ns)
        self._counted.clear()


class Thread:
    """The conversation of one agent. A reply comes as one message for each of its blocks."""

    def __init__(self, run: Run, ledger: Ledger, prompt: Json | None) -> None:
        self.run, self._ledger = run, ledger
        self.asked_ns = time_ns()
        self._history = [prompt] if prompt and run.call.capture else []
        self._reply: Json | None = None
        self._given = self._start_ns = self._end_ns = 0
        self._is_streamed = self._is_counted = False

    def heard(self, message: Json) -> None:
        if not self._is_streamed:  # a tool may end before the reply that asked for it
            self.settle()
        self.asked_ns = time_ns()
        if self.run.call.capture:
            self._history.append(message)

    def streamed(self, event: Json) -> None:
        if (kind := event.get("type")) == "message_start":
            self._open(event["message"])
            self._is_streamed = True
        elif kind == "message_delta" and (reply := self._reply) is not None:
            reply.update(event.get("delta") or {})
            reply["usage"].update({name: n for name, n in (event.get("usage") or {}).items() if n is not None})
            self._is_counted, self._end_ns = True, time_ns()
        elif kind == "message_stop":
            self.settle()

    def said(self, frame: Json) -> None:
        message = frame["message"]
        if message.get("model") == "<synthetic>":
            if frame.get("error"):
                self._failed(frame)
            return
        reply = self._reply if self._reply and self._reply.get("id") == message.get("id") else self._open(message)
        reply["content"] += dicts(message.get("content"))
        self._end_ns = time_ns()
        if message.get("stop_reason") and not self._is_streamed:  # it was not a stream, so these counts are final
            reply["stop_reason"], reply["usage"] = message["stop_reason"], message.get("usage") or {}
            self._is_counted = True

    def concluded(self, report: Json) -> None:
        """A subagent's last reply, with its counts, is in the result of the tool that ran it."""
        if report.get("usage"):
            reply = self._reply or self._open({"model": report.get("resolvedModel"), "id": None})
            reply.update(content=dicts(report.get("content")), usage=report["usage"], stop_reason="end_turn")
            self._is_counted = not self._ledger.traces_itself

    def _open(self, message: Json) -> Json:
        self.settle()
        self._reply = {**message, "content": [], "usage": dict(message.get("usage") or {})}
        self._given, self._start_ns, self._end_ns = len(self._history), self.asked_ns, time_ns()
        return self._reply

    def settle(self) -> None:
        reply, is_counted, is_streamed = self._reply, self._is_counted, self._is_streamed
        self._reply, self._is_streamed, self._is_counted = None, False, False
        if reply is None or (self._ledger.traces_itself and not is_counted):
            return
        if not is_counted:  # its output count is only that of the stream's first event
            reply["usage"] = None
            reply["stop_reason"] = "tool_use" if any(it["type"] == "tool_use" for it in reply["content"]) else None
        call = self._start(reply.get("model"), self._given)
        if is_streamed and not is_counted:
            call.op.status = "cancelled"
        if call.capture:
            self._history.insert(self._given, {"role": "assistant", "content": reply["content"]})
        self._ledger.record(call, reply, self._end_ns)

    def _failed(self, frame: Json) -> None:
        self.settle()
        self._start_ns = self.asked_ns
        call = self._start(self._ledger.model, len(self._history))
        call.op.status, call.op.error_type = "failed", str(frame.get("api_error_type") or frame["error"])
        call.op.http_status = frame.get("api_error_status")
        failures.keep_message(call.op, " ".join(str(it.get("text")) for it in dicts(frame["message"].get("content"))))
        call.end()

    def _start(self, model: str | None, given: int) -> driver.Call:
        call = self._ledger.start(self.run, model, self._start_ns)
        call.op.input_messages = DIALECT.keep(call, self._history[:given]) if given else None
        if call.task is not None and (root := call.task.root) is not None:
            root.op.task_steps = (root.op.task_steps or 0) + 1
        return call
