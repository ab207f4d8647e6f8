"""Where replay takes hold of each library. Once in place the patches stay, and do nothing outside a run."""

import functools
import inspect
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import thread as pools
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib.machinery import SourceFileLoader
from typing import Any, NamedTuple

from opentelemetry.context import get_value, set_value
from wrapt import register_post_import_hook

from spanloom.instrumentation import driver, replay
from spanloom.instrumentation.functions import measuring
from spanloom.instrumentation.retrieval import Retrieval
from spanloom.instrumentation.tasks import tool_calls
from spanloom.workbench.regression.replay import clients, player, recorded_calls, results, tools
from spanloom.workbench.regression.replay.player import PLAYER_KEY, Player

GATE_THREAD = "spanloom-regress"


class Answered(NamedTuple):
    result: Any


Change = Callable[[Player, list[Any], dict[str, Any]], AbstractContextManager[None] | Answered | None]
"""Replaces a call's arguments in place, answers it or refuses it. It may return a context to make the call in."""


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
            if not thread.name.startswith(GATE_THREAD):
                player.left_running[thread] = playing
        player.playing.remove(playing)


@functools.cache
def _install() -> None:
    replay.choose = tools.decorated
    tool_calls.tool_operation = _checked(tool_calls.tool_operation)
    # For a model whose requests pass none of the HTTP clients.
    _intercept(measuring, "expect", lambda playing, args, _: tools.before_request(playing, args[0].name))
    _intercept(Retrieval, "__init__", lambda playing, args, _: tools.before_retrieval(playing, args[1]))
    _intercept(SourceFileLoader, "exec_module", lambda playing, args, _: tools.loading(playing, args[0].path))
    sys.addaudithook(_keep_offline)
    for module, patch in _PATCHES.items():
        register_post_import_hook(patch, module)


def _intercept(owner: Any, name: str, change: Change) -> None:
    """Unlike tracing's patches, this is not guarded: a library that cannot be held must not be run."""
    original = getattr(owner, name)

    def plain(*args: Any, **kwargs: Any) -> Any:
        changed = list(args)
        around = change(playing, changed, kwargs) if (playing := player.current()) else None
        if isinstance(around, Answered):
            return around.result
        with around or nullcontext():
            return original(*changed, **kwargs)

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        changed = list(args)
        around = change(playing, changed, kwargs) if (playing := player.current()) else None
        if isinstance(around, Answered):
            return around.result
        with around or nullcontext():
            return await original(*changed, **kwargs)

    setattr(owner, name, functools.wraps(original)(coroutine if inspect.iscoroutinefunction(original) else plain))


def _checked(tool_operation: Callable[..., Any]) -> Callable[..., Any]:
    def checked(name: str, arguments: Any, **fields: Any) -> Any:
        op = tool_operation(name, arguments, **fields)
        if playing := player.current():
            tools.before_tool(playing, op, arguments)
        return op

    return checked


def _keep_offline(event: str, args: tuple[Any, ...]) -> None:
    """A run that is all replay has no need of the network. What asks for it is a live call that no patch has seen."""
    if event == "socket.connect":
        playing: Any = get_value(PLAYER_KEY)
        # On Windows, asyncio connects a pair of sockets to each other.
        if playing and playing.rules.offline and "socketpair" not in sys._getframe(1).f_code.co_name:
            playing.refuse(f"a connection to {args[1]} has no recording; allow connections with --network")


def _patch_process_pool(owner: Any, name: str) -> None:
    _intercept(owner, name, lambda playing, *_: tools.before_process(playing))


def _patch_sdk(base_client: Any) -> None:
    def change(playing: Player, args: list[Any], kwargs: dict[str, Any]) -> None:
        args[0] = clients.without_retries(playing, args[0], kwargs["options"] if "options" in kwargs else args[2])

    for client in (base_client.SyncAPIClient, base_client.AsyncAPIClient):
        _intercept(client, "request", change)


def _answered(response: Any) -> Answered | None:
    return None if response is None else Answered(response)


def _patch_httpx(module: Any) -> None:
    def change(playing: Player, args: list[Any], kwargs: dict[str, Any]) -> Answered | None:
        return _answered(clients.for_httpx(playing, sys.modules[module.__package__], kwargs.get("request") or args[1]))

    for client in (module.Client, module.AsyncClient):
        _intercept(client, "_send_single_request", change)


def _patch_requests(module: Any) -> None:
    def change(playing: Player, args: list[Any], kwargs: dict[str, Any]) -> Answered | None:
        return _answered(clients.for_requests(playing, args[0], kwargs.get("request") or args[1]))

    _intercept(module.HTTPAdapter, "send", change)


def _patch_botocore(module: Any) -> None:
    _intercept(
        module.URLLib3Session, "send", lambda playing, args, _: _answered(clients.for_botocore(playing, args[1]))
    )


def _patch_langchain_tools(module: Any) -> None:
    def change(playing: Player, args: list[Any], _: object) -> None:
        args[0] = tools.langchain_tool(playing, args[0])

    for name in ("run", "arun"):
        _intercept(module.BaseTool, name, change)


def _patch_langchain_retrievers(module: Any) -> None:
    from spanloom.instrumentation.adapters.langchain.retrievers import patch_retrievers

    def change(playing: Player, args: list[Any], _: object) -> AbstractContextManager[None]:
        args[0] = tools.langchain_retriever(playing, args[0])
        return recorded_calls.replacing()

    patch_retrievers(module)  # first, so that the span starts inside the replacement
    for name in ("invoke", "ainvoke"):
        _intercept(module.BaseRetriever, name, change)


def _patch_agents(module: Any) -> None:
    def change(playing: Player, _: object, kwargs: dict[str, Any]) -> None:
        kwargs["function_tool"] = tools.agents_tool(playing, kwargs["function_tool"], kwargs["context"])

    _intercept(module, "_invoke_function_tool_with_metadata", change)


def _patch_mcp(module: Any) -> None:
    def change(playing: Player, args: list[Any], kwargs: dict[str, Any]) -> Answered | None:
        given = dict(zip(("name", "arguments"), args[1:], strict=False)) | kwargs
        if playing.rules.is_live(given["name"]):
            return None
        result_of = functools.partial(results.of_mcp, kind=sys.modules["mcp.types"].CallToolResult)
        return Answered(recorded_calls.traced(playing, given["name"], given.get("arguments") or {}, result_of))

    _intercept(module.ClientSession, "call_tool", change)


_PATCHES: dict[str, Callable[[Any], None]] = {
    "concurrent.futures.process": lambda module: _patch_process_pool(module.ProcessPoolExecutor, "submit"),
    "multiprocessing.process": lambda module: _patch_process_pool(module.BaseProcess, "start"),
    "openai._base_client": _patch_sdk,
    "anthropic._base_client": _patch_sdk,
    "httpx._client": _patch_httpx,
    "httpx2._client": _patch_httpx,
    "requests.adapters": _patch_requests,
    "botocore.httpsession": _patch_botocore,
    "aiohttp.client": lambda module: _intercept(module.ClientSession, "_request", clients.for_aiohttp),
    "langchain_core.tools.base": _patch_langchain_tools,
    "langchain_core.retrievers": _patch_langchain_retrievers,
    "agents.run_internal.tool_execution": _patch_agents,
    "mcp.client.session": _patch_mcp,
}
