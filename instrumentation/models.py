"""Model calls: one span for each, however many layers see it, in the task that it belongs to."""

from collections.abc import Sequence
from time import time_ns
from typing import Any

from opentelemetry.context import Context, get_current

from spanloom import settings
from spanloom.core import labels
from spanloom.core.frozen import dumps
from spanloom.core.guard import contained
from spanloom.core.recorder import Ids
from spanloom.instrumentation import driver, tools
from spanloom.instrumentation.driver import Call
from spanloom.instrumentation.functions import measuring
from spanloom.instrumentation.messages import Prompt, Reply, tool_definition
from spanloom.instrumentation.request_view import view_of
from spanloom.instrumentation.tasks.history import last_turn, results_for
from spanloom.instrumentation.tasks.joining import join, join_late
from spanloom.instrumentation.tasks.loop import Loop
from spanloom.instrumentation.tasks.task import Task, ToolRequest
from spanloom.instrumentation.tasks.tool_calls import infer_tools
from spanloom.runtime import runtime
from spanloom.semconv import providers
from spanloom.semconv.operation import Operation
from spanloom.semconv.types import CONVERSATIONS


class ModelCall:
    """An `llm_call` span. `prompt` is None for calls that are not conversations, such as embeddings."""

    _noted = False

    def __init__(
        self,
        op: Operation,
        prompt: Prompt | None,
        context: Context | None = None,
        *,
        ids: Ids | None = None,
        start_ns: int = 0,
    ) -> None:
        context = get_current() if context is None else context
        self.claimed = False
        """True once a provider's SDK reports this call. The framework that started it then leaves it alone."""
        self._tools = prompt.tools if prompt else None
        self._loop: Loop | None = None
        if prompt is not None:
            with contained:
                self._loop, context = join(op, prompt, context, ids, start_ns or time_ns())
        self.call = call = driver.start(op, context, ids=ids, start_ns=start_ns)
        call.owner = self
        _count_once(call.parent)
        if prompt is not None:
            with contained:
                if self._loop is not None:
                    self._loop.began(call)
                if call.task is not None:
                    _observe(call.task, call, prompt, settled=self._loop is not None)
                op.request = view_of(prompt, op.prompt_version, call.task)

    @classmethod
    def for_request(cls, op: Operation, prompt: Prompt | None, ids: Ids | None, start_ns: int = 0) -> "ModelCall":
        """For an SDK's adapter: takes over the span of a framework that is making this request, or starts one."""
        context = get_current()
        outer = driver.call_in(context) if context else None
        if outer is not None and outer.op.type == "llm_call" and _is_same_kind(outer.op.operation, op.operation):
            model = outer.owner
            if isinstance(model, cls) and not model.claimed:
                if outer.op.provider in providers.BY_NAME and _is_only_assumed(op):
                    op.provider = outer.op.provider
                _merge(outer.op, op)
                outer.ids = driver.with_found(outer.ids, ids) if ids else outer.ids
                model.claimed = True
                if prompt is not None:
                    outer.op.request = view_of(prompt, op.prompt_version, outer.task)
                return model
            if outer.parent is not None:  # a further request of the same framework call is its sibling
                context = outer.parent.context
        model = cls(op, prompt, context, ids=ids, start_ns=start_ns)
        model.claimed = True
        return model

    @classmethod
    def around(cls, call: Call, op: Operation, prompt: Prompt | None, place: Loop) -> "ModelCall":
        """For a call that stands alone, whose span was opened before its request was read."""
        _merge(call.op, op)
        model = cls.__new__(cls)
        model.call, model.claimed, model._tools = call, True, None
        model._loop = join_late(place, call, prompt)
        if prompt is not None:
            call.op.request = view_of(prompt, op.prompt_version, call.task)
        return model

    def finish(self, reply: Reply | None = None, error: BaseException | None = None, end_ns: int = 0) -> None:
        call = self.call
        if not call.ended:
            end_ns = end_ns or time_ns()
            with contained:
                if error is not None:
                    call.fail(error)
                self.note(reply, end_ns, ends=True)
            call.end(end_ns=end_ns)

    def note(self, reply: Reply | None, at_ns: int, ends: bool = False) -> None:
        """Tell the task of the reply, once. Its stream may still be open, with the usage to come."""
        if self._noted:
            return
        call, loop, offered = self.call, self._loop, self._tools
        self._noted, self._loop, self._tools = True, None, None
        definitions = _definitions(reply, offered) if reply is not None and reply.calls else {}
        if reply is not None and reply.calls:
            names = [labels.tool_name(name, name in definitions if offered else None) for _, name, _ in reply.calls]
            call.op.requested_tools = tuple(names)
        if call.op.status in ("failed", "cancelled"):
            reply = None
        if call.task is not None and (reply is None or not ends):
            call.task.history = None  # the gate will not have measured this request before the next
        if loop is not None:
            loop.replied(call, reply, at_ns)
        if reply is not None and call.task is not None and call.task.open:
            _note_reply(call.task, call, reply, definitions, at_ns)
        if loop is not None:
            if ends:  # before its task can: a serverless handler flushes there
                call.end(end_ns=at_ns)
            loop.rest()


def _is_only_assumed(op: Operation) -> bool:
    """At a gateway the wire names the format's maker, where a framework may know whose client it is."""
    row = providers.BY_NAME.get(op.provider or "")
    return row is not None and row.assumed and not providers.provider_at(op.server_address or "", op.server_port)


def _is_same_kind(ours: str | None, theirs: str | None) -> bool:
    return ours == theirs or (ours in CONVERSATIONS and theirs in CONVERSATIONS)


def _count_once(outer: Call | None) -> None:
    """The application's own model span around a traced call must not count as a second one."""
    while outer is not None and outer.op.type in ("custom", "agent_step", "llm_call"):
        if outer.op.type == "llm_call" and outer.owner is None and not outer.ended:
            outer.op.type = "custom"
        outer = outer.parent


def _merge(op: Operation, known: Operation) -> None:
    vars(op).update({field: value for field, value in vars(known).items() if value is not None})


def _observe(task: Task, call: Call, prompt: Prompt, settled: bool) -> None:
    assert task.root is not None
    op = task.root.op
    op.task_steps = (op.task_steps or 0) + 1
    op.prompt_version = op.prompt_version or call.op.prompt_version
    if not settled:
        if task.session is None and task.conversation is not None:
            task.session = task.conversation.session_in(prompt)
        task.look_at_stream()
        if requests := task.requests:
            infer_tools(task, results_for(len(requests), last_turn(prompt), prompt), call.start_ns)
    if task.retrievals:
        text = dumps((prompt.messages, prompt.system))
        for retrieval in task.retrievals:
            retrieval.look_in(text)


def _note_reply(task: Task, call: Call, reply: Reply, definitions: dict[str, Any], end_ns: int) -> None:
    if not reply.calls:
        if not _inside_tool(call, task):
            task.answer, task.answered_ns = reply.text, end_ns
        return
    task.answer = None
    for (call_id, name, arguments), label in zip(reply.calls, call.op.requested_tools or (), strict=True):
        version = tools.definition_version(definition) if (definition := definitions.get(name)) else None
        parallel = len(reply.calls) > 1
        request = ToolRequest(call_id, label, arguments, version, call.parent, end_ns, parallel, _size(arguments))
        is_traced = task.key_of(label) in runtime.traced_tools
        if label != labels.UNKNOWN_TOOL and not is_traced and settings.current().measure_tools:
            with contained:
                measuring.expect(request)
        task.ask(request)


def _size(value: Any) -> int:
    """About how many bytes parsed JSON takes: its text, and an object for each item."""
    text = dumps(value)
    return len(text) + 64 * (text.count(b",") + text.count(b":")) + 128 * (text.count(b"{") + text.count(b"["))


def _definitions(reply: Reply, offered: Sequence[Any] | None) -> dict[str, Any]:
    """Those of the tools that a reply asks for. LangChain may offer its own objects, which have only a name here."""
    wanted, found = {name for _, name, _ in reply.calls}, {}
    for tool in offered or ():
        definition = tool_definition(tool) if isinstance(tool, dict) else None
        name = definition["name"] if definition else getattr(tool, "name", None) or getattr(tool, "__name__", None)
        if name in wanted:
            wanted.remove(name)
            found[name] = definition
            if not wanted:
                break
    return found


def _inside_tool(call: Call, task: Task) -> bool:
    parent = call.parent
    while parent is not None and parent is not task.root:
        if parent.op.type in ("tool_call", "rag_query") or parent.op.memory_store is not None:
            return True
        parent = parent.parent
    return False
