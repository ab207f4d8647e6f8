"""Each HTTP client's requests as `models` reads them, and its answers as that client's own responses."""

import copy
import io
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager
from datetime import timedelta
from typing import Any

from spanloom.core.frozen import dumps
from spanloom.workbench.regression.replay import aiohttp_server, models
from spanloom.workbench.regression.replay.models import ClientErrors, ReplayedResponse
from spanloom.workbench.regression.replay.player import Player


def without_retries(playing: Player, client: Any, options: Any) -> Any:
    """For openai and anthropic. The recording has a call's last attempt alone."""
    if not playing.rules.models:
        return client
    if not models.is_routed(path := options.url.partition("?")[0]):
        playing.refuse(f"a request to {path} has no recording; --replay tools lets it through")
    twin = copy.copy(client)
    twin.max_retries = 0
    return twin


def for_httpx(playing: Player, httpx: Any, request: Any) -> Any:
    errors, content = ClientErrors(httpx.ReadTimeout, httpx.ConnectError), vars(request).get("_content")
    if not (found := models.answer(playing, request.method, str(request.url), request.headers, content, errors)):
        return None
    response = httpx.Response(found.status, headers=found.headers, stream=httpx.ByteStream(found.body), request=request)
    response.elapsed = timedelta()
    return response


def for_requests(playing: Player, adapter: Any, request: Any) -> Any:
    errors = ClientErrors(sys.modules["requests"].ReadTimeout, sys.modules["requests"].ConnectionError)
    found = models.answer(playing, request.method, request.url, request.headers, request.body, errors)
    return found and adapter.build_response(request, _of_urllib3(found))


def for_botocore(playing: Player, request: Any) -> Any:
    kinds = sys.modules["botocore.exceptions"]
    errors = ClientErrors(
        lambda _: kinds.ReadTimeoutError(endpoint_url=request.url),
        lambda _: kinds.EndpointConnectionError(endpoint_url=request.url),
    )
    if not (found := models.answer(playing, request.method, request.url, request.headers, request.body, errors)):
        return None
    return sys.modules["botocore.awsrequest"].AWSResponse(request.url, found.status, found.headers, _of_urllib3(found))


def _of_urllib3(found: ReplayedResponse) -> Any:
    return sys.modules["urllib3"].HTTPResponse(
        io.BytesIO(found.body), found.headers, found.status, preload_content=False
    )


def for_aiohttp(playing: Player, args: list[Any], given: dict[str, Any]) -> AbstractContextManager[None] | None:
    session, method, url = [*args, *(given[name] for name in ("method", "str_or_url") if name in given)]
    if isinstance(given.get("headers"), Iterator):
        given["headers"] = list(given["headers"])
    content = dumps(given["json"]) if given.get("json") is not None else given.get("data")
    errors = ClientErrors(sys.modules["aiohttp"].ServerTimeoutError, sys.modules["aiohttp"].ClientConnectionError)
    headers = session._prepare_headers(given.get("headers"))
    found = models.answer(playing, method, str(session._build_url(url)), headers, content, errors)
    return aiohttp_server.answering(args, found) if found else None
