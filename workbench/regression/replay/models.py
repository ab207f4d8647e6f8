"""Reads a request for a model on its way out, in any wire format, and answers it from the recording."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from spanloom.core.frozen import dumps
from spanloom.instrumentation.formats.base import WireFormat, WireRequest
from spanloom.instrumentation.formats.embeddings import EmbeddingsFormat
from spanloom.instrumentation.formats.fields import dicts, strings
from spanloom.instrumentation.formats.table import FORMATS
from spanloom.instrumentation.http.bodies import read_body
from spanloom.instrumentation.http.routing import Router
from spanloom.instrumentation.messages import Prompt, text_part, tool_definition
from spanloom.workbench.datasets.cases import Json
from spanloom.workbench.datasets.extraction import prompt_digest
from spanloom.workbench.regression.replay import bodies, tools, vectors
from spanloom.workbench.regression.replay.player import Player

_HOSTED_READS = ("websearch", "webfetch", "filesearch", "toolsearch", "googlesearch", "urlcontext")
_JSON = {"content-type": "application/json"}
_router = Router(FORMATS)


class ReplayedResponse(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes


class ClientErrors(NamedTuple):
    """What an HTTP client raises for a call that got no response."""

    timeout: Any
    unreachable: Any


def is_routed(path: str) -> bool:
    return _router.may_match("POST", path)


def answer(
    playing: Player, method: str, url: str, headers: Mapping[str, str], content: Any, errors: ClientErrors
) -> ReplayedResponse | None:
    """None lets the request go out."""
    path = urlsplit(url).path
    if not (found := _read(method.upper(), path, headers, content)):
        return None
    wire, request, prompt = found
    # The model may ask for any tool that it is offered, and the agent would then call it out of sight.
    offered = [*_offered(prompt.tools if prompt else None), *["mcp"] * bool(request.body.get("mcp_servers"))]
    playing.rules.tools_met.update(offered)
    playing.offered.update(offered)
    if not (offered or isinstance(wire, EmbeddingsFormat)):
        tools.require_no_branch(playing)
    if not playing.rules.models:
        may_ask = request.body.get("tool_choice") not in ("none", {"type": "none"})
        tools.require_dispatched(playing, offered if may_ask else ())
        return None
    if isinstance(wire, EmbeddingsFormat):
        if playing.rules.live:  # a real store needs real vectors
            return None
        recorded = playing.embedding(wire.read_request(request)[0].request_model or request.named.get("model"))
        return _failure(recorded, errors) or ReplayedResponse(
            200, dict(_JSON), dumps(vectors.body(wire, request, recorded))
        )
    if (api := bodies.api_of(wire)) is None:
        playing.refuse(f"a request to {path} has no recording; --replay tools lets it through")
    reply = playing.reply(_digest(request, prompt))
    if failure := _failure(reply, errors):
        return failure
    tools.require_dispatched(playing, [asked["name"] for asked in reply.get("tool_calls", ())])
    whole = api.body({"model": request.body.get("model") or request.named.get("model")} | reply)
    if not wire.streams(request):
        return ReplayedResponse(200, dict(_JSON), dumps(whole))
    media_type, data = api.framing(api.events(whole), url)
    return ReplayedResponse(200, {"content-type": media_type}, data)


def _digest(request: WireRequest, prompt: Prompt | None) -> str:
    if prompt is None:  # a legacy completion
        texts = strings(request.body.get("prompt"))
        return prompt_digest([], [{"role": "user", "parts": [text_part(text)]} for text in texts])
    system = prompt.dialect.parts(prompt.system) if prompt.system else []
    return prompt_digest(system, prompt.dialect.convert(prompt.messages))


def _failure(recorded: Json, errors: ClientErrors) -> ReplayedResponse | None:
    if not (error := recorded.get("error")):
        return None
    message = error.get("message", "")
    if "status" not in error:
        raise (errors.timeout if "Timeout" in error["type"] else errors.unreachable)(message)
    return ReplayedResponse(error["status"], dict(_JSON), dumps({"error": {"message": message}, "message": message}))


def _read(
    method: str, path: str, headers: Mapping[str, str], content: Any
) -> tuple[WireFormat, WireRequest, Prompt | None] | None:
    if not _router.may_match(method, path) or (body := read_body(content, headers)) is None:
        return None
    for wire, named in _router.find(method, path):
        if not wire.fetches and wire.accepts(request := WireRequest(path, named, headers, body)):
            return wire, request, wire.read_request(request)[1]
    return None


def _offered(definitions: Any) -> Iterator[str]:
    for tool in dicts(definitions):
        if "tools" in tool:  # a namespace
            yield from _offered(tool["tools"])
        elif not str(tool.get("type")).replace("_", "").lower().startswith(_HOSTED_READS):
            yield str(tool_definition(tool)["name"])
