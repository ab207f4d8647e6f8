"""Graphs, their nodes, and the handoffs between them."""

import sys
from typing import Any

from opentelemetry.context import Context, create_key, get_current, get_value

from spanloom.core import labels
from spanloom.core.guard import contained
from spanloom.instrumentation import driver, events, failures
from spanloom.instrumentation.adapters.langgraph.pauses import Pauses
from spanloom.instrumentation.agents import start_task
from spanloom.instrumentation.driver import Call
from spanloom.instrumentation.graphs import runs, state
from spanloom.instrumentation.graphs.runtime import ids_in_runtime
from spanloom.instrumentation.hooks import Watch, watch
from spanloom.semconv import attributes as A
from spanloom.semconv.operation import Operation

_GRAPH_KEY = create_key("spanloom-langgraph-graph")
_NODE_KEY = create_key("spanloom-langgraph-node")
_UNNAMED = "LangGraph"
_PREBUILT_AGENTS = ({"agent", "tools"}, {"model", "tools"})


def patch_pregel(module: Any) -> None:
    # `invoke`, `batch` and the event streams all go through these two.
    for name in ("stream", "astream"):
        watch(module.Pregel, name, _Graph)
    for name in ("run_with_retry", "arun_with_retry"):
        watch(_private("runner"), name, _node)
    watch(_private("loop").PregelLoop, "_first", _loop_started)


def patch_commands(module: Any) -> None:
    watch(module, "_control_branch", _routed)


def _private(name: str) -> Any:
    return sys.modules.get(f"langgraph.pregel._{name}") or sys.modules[f"langgraph.pregel.{name}"]


class _Graph(Watch):
    loop: Any = None
    pauses: Pauses | None = None  # only the outermost graph pauses; the others pass their interrupts up
    last_agent: "tuple[str, int] | None" = None  # the node that last ran an agent, and its step

    def __init__(self, graph: Any, /, input: Any, config: Any = None, **options: Any) -> None:
        own = graph.config or {}
        merged = runs.full_config(config)
        context = runs.context_of(merged.get("callbacks"))
        ids = {**runs.ids_of(own.get("metadata"), own), **runs.ids_of(merged.get("metadata"), merged)}
        if "context" in options:
            ids = {**ids_in_runtime(options["context"]), **ids}
        node: Any = context.get(_NODE_KEY)
        self.graph, self.is_agent = graph, _is_agent(graph)
        self.handed_to: set[str] = set()
        name = _name(graph, config, node) or ids.get(A.WORKFLOW_ID)
        if self.is_agent:
            op = Operation(type="agent_step", name=f"invoke_agent {name or ''}".strip(), step_kind="agent")
            op.operation, op.agent_name = "invoke_agent", name
            if node is not None:
                node.runs_an_agent()
        else:
            op = Operation(type="agent_step", name=f"invoke_workflow {name or _UNNAMED}", step_kind="workflow")
            op.operation, op.workflow_name = "invoke_workflow", name
        self.call = call = start_task(op, context, ids, input)
        if call.capture:
            op.input = call.keep(state.task_input(input.resume if type(input).__name__ == "Command" else input))
        self.context = Context({**call.context, _GRAPH_KEY: self, _NODE_KEY: None})

    def finish(self, result: Any, error: BaseException | None) -> None:
        call, loop = self.call, self.loop
        error = runs.real_error(call, error)
        with contained:
            # A reader that stops as soon as it sees the interrupt has not cancelled anything.
            if self.pauses and (error is None or failures.is_cancellation(error)) and self.pauses.record():
                call.op.status, error = "pending", None
            if call.op.status == "success" and error is None:
                output = getattr(loop, "output", None)
                runs.note_answer(call, output)
                if call.capture:
                    call.op.output = call.keep(state.task_output(output))
        # A task or pool thread may keep this context, and must not keep the graph's state with it.
        self.loop = self.pauses = None
        del self.context
        call.end(error)


def _is_agent(graph: Any) -> bool:
    made_by = ((graph.config or {}).get("metadata") or {}).get("ls_integration")
    nodes = graph.nodes.keys()
    return (
        made_by == "langchain_create_agent"
        or any(nodes >= names for names in _PREBUILT_AGENTS)
        or nodes == {"__start__", "agent"}
    )


def _name(graph: Any, config: Any, node: "_Node | None") -> str | None:
    name = (config or {}).get("run_name") or (graph.config or {}).get("run_name") or graph.name
    if name and name != _UNNAMED:
        return str(name)
    if len(graph.nodes) == 1:  # an @entrypoint function
        return str(next(iter(graph.nodes)))
    return node.name if node is not None and not node.graph.is_agent else None


def _loop_started(loop: Any, **_: Any) -> None:
    graph: Any = get_value(_GRAPH_KEY)
    if graph is not None and graph.loop is None and not graph.call.ended:
        graph.loop = loop
        if not loop.is_nested:
            graph.pauses = Pauses(graph.call, loop)


def _node(task: Any, /, *_: Any, **__: Any) -> "_Node | None":
    context = get_current()
    graph: Any = context.get(_GRAPH_KEY)
    if graph is None or graph.call.ended:
        return None
    if graph.pauses:
        with contained:
            graph.pauses.resume()
    return None if "langsmith:hidden" in (task.config.get("tags") or ()) else _Node(graph, task, context)


class _Node(Watch):
    def __init__(self, graph: _Graph, task: Any, context: Context) -> None:
        self.graph, self.task, self.name = graph, task, str(task.name)
        self.step: int = task.config.get("metadata", {}).get("langgraph_step", 0)
        self.targets: list[str] = []
        self.call: Call | None = None
        if not _is_subgraph(graph.graph.nodes.get(task.name)):
            self.call = driver.start(Operation(type="agent_step", name=self.name, step_kind="node"), context)
            context = self.call.context
        self.context = Context({**context, _NODE_KEY: self})

    def runs_an_agent(self) -> None:
        """Edges that lead from one agent to another are a handoff too. An agent that is used as a tool takes none."""
        graph = self.graph
        if graph.is_agent or graph.call.ended:
            return
        source, step = graph.last_agent or (self.name, self.step)
        if source != self.name and step < self.step and self.name not in graph.handed_to:
            events.handoff(source, self.name, graph.call.context)
        graph.handed_to.discard(self.name)
        graph.last_agent = self.name, self.step

    def finish(self, result: Any, error: BaseException | None) -> None:
        graph, call, task = self.graph, self.call, self.task
        self.task = None
        del self.context
        if call is not None:
            if call.capture and error is None:
                # Messages are on the model and tool spans already.
                update = {key: value for key, value in task.writes if _is_state(key) and key != "messages"}
                call.op.output = call.keep(state.plain_value(update) or None)
            call.end(runs.real_error(call, error))
        if graph.pauses:
            graph.pauses.node_ended(task, error)
        for target in dict.fromkeys(self.targets if error is None else ()):
            graph.handed_to.add(target)
            # A model's words may be taken for a node's name.
            events.handoff(
                self.name, target if target in graph.graph.nodes else labels.identifier(target), graph.call.context
            )


def _is_subgraph(node: Any) -> bool:
    """Such a node is shown by the subgraph's own span."""
    return isinstance(getattr(node, "bound", None), sys.modules["langgraph.pregel"].Pregel)


def _is_state(channel: str) -> bool:
    return channel == "__return__" or not channel.startswith(("_", "branch:", "join:"))


def _routed(output: Any) -> None:
    """Sees what a node returns, and a command that a subgraph addressed to its parent, once it arrives there."""
    node: Any = get_value(_NODE_KEY)
    if node is None:
        return
    for command in output if isinstance(output, list | tuple) else (output,):
        if type(command).__name__ == "Command" and command.graph != command.PARENT:
            goto = command.goto if isinstance(command.goto, list | tuple) else (command.goto,)
            targets = {str(getattr(each, "node", each)) for each in goto if each} - {"__end__", node.name}
            if not node.graph.is_agent or not {node.name, *targets} <= {"agent", "model", "tools"}:
                node.targets += sorted(targets)
