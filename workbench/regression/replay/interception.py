"""Where replay takes hold of each library. Once in place the patches stay, and do nothing outside a run."""

import functools
import inspect
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import thread as pools
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from opentelemetry.context import get_value, set_value
from wrapt import register_post_import_hook

from spanloom.instrumentation import driver, replay
from spanloom.instrumentation.retrieval import Retrieval
from spanloom.instrumentation.tasks import tool_calls
from spanloom.workbench.regression.replay import models, player, tools
from spanloom.workbench.regression.replay.player import PLAYER_KEY, Player

Change = Callable[[Player, list[Any], dict[str, Any]], AbstractContextManager[None] | None]
"""Replaces a call's arguments in place, or refuses the call. It may return a context to make the call in."""


@contextmanager
def replaying(playing: Player) -> Iterator[None]:
    """Tracing must be on, with content: calls are matched by what their spans would record."""
    _install()
    before = set(threading.enumerate())
    player.playing.append(playing)
    try:
        with driver.Attached(set_value(PLAYER_KEY, playing)):
            yield
    finally:
        playing.close()
        # A pool's thread goes on to serve others; its work carries the player in its context.
        for thread in set(threading.enumerate()) - before - set(pools._threads_queues):
            player.left_running[thread] = playing
        player.playing.remove(playing)


@functools.cache
def _install() -> None:
    replay.choose = tools.decorated
    _intercept(tool_calls, "tool_operation", _check_tool)
    _intercept(Retrieval, "__init__", lambda playing, args, _: tools.before_retrieval(playing, args[1]))
    sys.addaudithook(_keep_offline)
    for module, patch in _PATCHES.items():
        register_post_import_hook(patch, module)


def _intercept(owner: Any, name: str, change: Change) -> None:
    """Unlike tracing's patches, this is not guarded: a library that cannot be held must not be run."""
    original = getattr(owner, name)

    def plain(*args: Any, **kwargs: Any) -> Any:
        changed = list(args)
        with ((playing := player.current()) and change(playing, changed, kwargs)) or nullcontext():
            return original(*changed, **kwargs)

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        changed = list(args)
        with ((playing := player.current()) and change(playing, changed, kwargs)) or nullcontext():
            return await original(*changed, **kwargs)

    setattr(owner, name, functools.wraps(original)(coroutine if inspect.iscoroutinefunction(original) else plain))


def _check_tool(playing: Player, args: list[Any], kwargs: dict[str, Any]) -> None:
    tools.before_tool(playing, args[0], bool(kwargs.get("inferred")))


def _keep_offline(event: str, args: tuple[Any, ...]) -> None:
    """A run that is all replay has no need of the network. What asks for it is a live call that no patch has seen."""
    if event == "socket.connect":
        playing: Any = get_value(PLAYER_KEY)
        # On Windows, asyncio connects a pair of sockets to each other.
        if playing and playing.rules.offline and "socketpair" not in sys._getframe(1).f_code.co_name:
            playing.refuse(f"a connection to {args[1]} has no recording; allow connections with --network")


def _patch_sdk(base_client: Any) -> None:
    def change(playing: Player, args: list[Any], kwargs: dict[str, Any]) -> None:
        args[0] = models.client_for(playing, args[0], kwargs["options"] if "options" in kwargs else args[2])

    for client in (base_client.SyncAPIClient, base_client.AsyncAPIClient):
        _intercept(client, "request", change)


def _patch_langchain_tools(module: Any) -> None:
    def change(playing: Player, args: list[Any], _: object) -> None:
        args[0] = tools.langchain_tool(playing, args[0])

    for name in ("run", "arun"):
        _intercept(module.BaseTool, name, change)


def _patch_langchain_retrievers(module: Any) -> None:
    from spanloom.instrumentation.adapters.langchain.retrievers import patch_retrievers

    def change(playing: Player, args: list[Any], _: object) -> AbstractContextManager[None]:
        args[0] = tools.langchain_retriever(playing, args[0])
        return tools.replacing_retriever()

    patch_retrievers(module)  # first, so that the span starts inside the replacement
    for name in ("invoke", "ainvoke"):
        _intercept(module.BaseRetriever, name, change)


def _patch_agents(module: Any) -> None:
    def change(playing: Player, _: object, kwargs: dict[str, Any]) -> None:
        kwargs["function_tool"] = tools.agents_tool(playing, kwargs["function_tool"], kwargs["context"])

    _intercept(module, "_invoke_function_tool_with_metadata", change)


def _patch_mcp(module: Any) -> None:
    def change(playing: Player, args: list[Any], kwargs: dict[str, Any]) -> None:
        if not playing.rules.is_live(name := kwargs["name"] if "name" in kwargs else args[1]):
            playing.refuse(f"the MCP tool {name} cannot be replayed; call it in a @spanloom.tool, or use --live {name}")

    _intercept(module.ClientSession, "call_tool", change)


_PATCHES = {
    "openai._base_client": _patch_sdk,
    "anthropic._base_client": _patch_sdk,
    "langchain_core.tools.base": _patch_langchain_tools,
    "langchain_core.retrievers": _patch_langchain_retrievers,
    "agents.run_internal.tool_execution": _patch_agents,
    "mcp.client.session": _patch_mcp,
}
