"""smolagents: agents that call tools, and agents that write code."""

import sys
from typing import Any

from spanloom.core import labels
from spanloom.instrumentation import agents, tools
from spanloom.instrumentation.agents import Run
from spanloom.instrumentation.hooks import Hook, watch, watch_family

_FINAL = "final_answer"


def install() -> None:
    smolagents: Any = sys.modules["smolagents"]
    watch(smolagents.MultiStepAgent, "_run_stream", _AgentRun)
    watch_family(smolagents.MultiStepAgent, _STEPS)
    watch(smolagents.ToolCallingAgent, "execute_tool_call", _requested_tool)
    watch_family(smolagents.Tool, _TOOLS)


class _AgentRun(Run):
    def __init__(self, agent: Any, task: Any, *_: Any, **__: Any) -> None:
        super().__init__(agents.agent(agent.name or type(agent).__name__), agent, task)
        self._steps = agent.memory.steps

    def saw(self, item: Any) -> None:
        """The caller may stop reading at the answer. One that is out of steps is made to answer all the same."""
        if type(item).__name__ == "FinalAnswerStep":
            error = getattr(self._steps[-1], "error", None)
            self.end(item.output, error if type(error).__name__ == "AgentMaxStepsError" else None)


def _step(*_: Any, **__: Any) -> Hook:
    """A run that is closed in the middle of a step yields once more, and so never ends."""
    run = agents.current_run()
    _result, error = yield None
    if run is not None and isinstance(error, GeneratorExit):
        run.end(None, error)


def _requested_tool(agent: Any, tool_name: str, arguments: Any) -> Hook | None:
    """Here a call also fails for a wrong name or wrong arguments, and a managed agent is a tool."""
    if tool_name == _FINAL:
        tools.not_a_tool(_FINAL)
        return None
    name = labels.tool_name(tool_name, tool_name in agent.tools or tool_name in agent.managed_agents)
    return tools.run_tool(name, arguments, sys.modules["smolagents"].AgentToolExecutionError)


def _tool(tool: Any, /, *args: Any, sanitize_inputs_outputs: bool = False, **kwargs: Any) -> Hook | None:
    if tool.name == _FINAL:
        return None
    return tools.run_tool(tool.name, {**dict(zip(tool.inputs, args, strict=False)), **kwargs})


_STEPS = {"_step_stream": _step}
_TOOLS = {"__call__": _tool}
