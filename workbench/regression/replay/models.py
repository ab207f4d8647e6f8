"""Answers the openai and anthropic SDKs from the recording, beneath all of their own code."""

import copy
import sys
from collections.abc import Iterator
from typing import Any

from spanloom.core.frozen import dumps, thaw
from spanloom.instrumentation import driver
from spanloom.instrumentation.formats.fields import dicts
from spanloom.instrumentation.messages import tool_definition
from spanloom.workbench.datasets.cases import Json
from spanloom.workbench.datasets.extraction import prompt_digest
from spanloom.workbench.regression.replay import tools
from spanloom.workbench.regression.replay.bodies import APIS
from spanloom.workbench.regression.replay.player import Player

_HOSTED_READS = ("web_search", "web_fetch", "file_search", "tool_search")


def client_for(playing: Player, client: Any, options: Any) -> Any:
    """The client to make this request with: the agent's own, or a copy that has no way to the network."""
    body = {**options.json_data, **(options.extra_json or {})} if isinstance(options.json_data, dict) else {}
    path = options.url.partition("?")[0]
    if not playing.rules.models:
        # A live model may ask for any tool that it is offered, and the agent would then call it out of sight.
        tools.require_interceptable(playing, _offered(body))
        return client
    if path not in APIS:
        playing.refuse(f"a request to {path} has no recording; --replay tools lets it through")
    kind = next(each for each in reversed(type(client._client).__mro__) if each.__name__ in ("Client", "AsyncClient"))
    httpx = sys.modules[kind.__module__.partition(".")[0]]
    twin = copy.copy(client)
    twin._client = kind(transport=httpx.MockTransport(lambda _: _respond(playing, httpx, path, body)), trust_env=False)
    twin.max_retries = 0  # the recording has a call's last attempt alone
    return twin


def _offered(body: Json) -> Iterator[str]:
    for tool in dicts(body.get("tools") or body.get("functions")):
        if "tools" in tool:  # a namespace
            yield from _offered(tool)
        elif not str(tool.get("type")).startswith(_HOSTED_READS):
            yield str(tool_definition(tool)["name"])
    if body.get("mcp_servers"):
        yield "mcp"


def _respond(playing: Player, httpx: Any, path: str, body: Json) -> Any:
    call = driver.current_call()
    if call is None or call.op.input_messages is None:
        playing.refuse("a model call is not being traced with content, so no recording can be matched")
    reply = playing.reply(prompt_digest(thaw(call.op.system_instructions) or [], thaw(call.op.input_messages)))
    if error := reply.get("error"):
        if "status" not in error:
            raise (httpx.ReadTimeout if "Timeout" in error["type"] else httpx.ConnectError)(error.get("message", ""))
        return httpx.Response(error["status"], json={"error": {"message": error.get("message", "")}})
    tools.require_interceptable(playing, [asked["name"] for asked in reply.get("tool_calls", ())])
    whole = APIS[path].body({"model": body.get("model")} | reply)
    if body.get("stream"):
        data, media_type = APIS[path].stream(whole), "text/event-stream"
    else:
        data, media_type = dumps(whole), "application/json"
    return httpx.Response(200, headers={"content-type": media_type}, stream=httpx.ByteStream(data))
