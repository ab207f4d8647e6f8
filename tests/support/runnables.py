"""A scripted LangChain model, and every way to run a runnable."""

import asyncio
import json
import re
from itertools import count
from typing import Any

import pytest
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.utils.function_calling import convert_to_openai_tool

USAGE = {
    "input_tokens": 30,
    "output_tokens": 12,
    "total_tokens": 42,
    "input_token_details": {"cache_read": 8, "cache_creation": 4},
    "output_token_details": {"reasoning": 5},
}
_ids = count(1)


def asks(name, **arguments):
    """A reply that asks for one tool. Add replies to ask for several at once."""
    return [{"name": name, "args": arguments, "id": f"call_{next(_ids)}"}]


class ChatScripted(BaseChatModel):
    """Plays its replies in turn, and then the last one again: text, tool calls, an exception or a function."""

    replies: Any = ("It is done.",)
    model: str = "scripted-1"
    temperature: float = 0.5
    api_key: str = "key-that-must-not-leave"
    turn: int = 0

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools], **options)

    def _next(self):
        reply = self.replies[min(self.turn, len(self.replies) - 1)]
        self.turn += 1
        reply = reply() if callable(reply) else reply
        if isinstance(reply, BaseException):
            raise reply
        text, calls = (reply, []) if isinstance(reply, str) else ("", reply)
        return text, calls, {"model_name": "scripted-1-0613", "finish_reason": "tool_calls" if calls else "stop"}

    def _generate(self, messages, stop=None, run_manager=None, **options):
        text, calls, details = self._next()
        message = AIMessage(text, tool_calls=calls, usage_metadata=USAGE, response_metadata=details)
        return ChatResult(generations=[ChatGeneration(message=message)])

    def _stream(self, messages, stop=None, run_manager=None, **options):
        text, calls, details = self._next()
        yield ChatGenerationChunk(message=AIMessageChunk(""))
        for word in re.findall(r"\s*\S+", text):
            if word.strip() == "<reset>":
                raise ConnectionResetError
            yield ChatGenerationChunk(message=AIMessageChunk(word))
        pieces = [{**call, "args": json.dumps(call["args"]), "index": n} for n, call in enumerate(calls)]
        last = AIMessageChunk("", tool_call_chunks=pieces, usage_metadata=USAGE, response_metadata=details)
        yield ChatGenerationChunk(message=last)


async def gathered(stream):
    return [item async for item in stream]


def agent_of(model, tools, **options):
    """The prebuilt agent of the installed version, and the name of its model node."""
    try:
        from langchain.agents import create_agent
    except ImportError:
        from langgraph.prebuilt import create_react_agent as create_agent
    agent = create_agent(model, tools, **options)
    return agent, "model" if "model" in agent.nodes else "agent"


STYLES = {
    "invoke": lambda runnable, *args: runnable.invoke(*args),
    "ainvoke": lambda runnable, *args: asyncio.run(runnable.ainvoke(*args)),
    "stream": lambda runnable, *args: list(runnable.stream(*args)),
    "astream": lambda runnable, *args: asyncio.run(gathered(runnable.astream(*args))),
    "events": lambda runnable, *args: asyncio.run(gathered(runnable.astream_events(*args, version="v2"))),
    "batch": lambda runnable, value, *config: runnable.batch([value], *config),
    "abatch": lambda runnable, value, *config: asyncio.run(runnable.abatch([value], *config)),
}
every_style = pytest.mark.parametrize("run", STYLES.values(), ids=STYLES)
sync_and_async = pytest.mark.parametrize("run", [STYLES["invoke"], STYLES["ainvoke"]], ids=["sync", "async"])


def outline(*lines):
    return "\n".join(lines)


def loaded(span, name):
    return json.loads(span.attributes[name])


def statuses(spans):
    return {span.name: span.attributes["spanloom.status"] for span in spans.all()}
