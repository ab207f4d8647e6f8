"""LiteLLM's Rust core, which sends calls to the Messages API with an HTTP client that Python cannot see."""

import sys
from dataclasses import replace
from typing import Any

from spanloom.core.frozen import dumps
from spanloom.core.patching import Function, patch
from spanloom.instrumentation.formats.base import Headers
from spanloom.instrumentation.http.attempts import Attempt, Sieve
from spanloom.instrumentation.http.reading import Reading
from spanloom.instrumentation.http.tap import Tap
from spanloom.instrumentation.http.watching import watch
from spanloom.semconv.providers import canonical

_FIELDS = ("messages", "system", "tools", "tool_choice", "stream", "metadata", "thinking", "output_config")
_OPTIONS = ("max_tokens", "temperature", "top_p", "top_k", "stop_sequences")
_CLOUDS = ("bedrock", "vertex_ai")
_READING = "_spanloom_reading"


class LiteLLMSeam:
    def __init__(self) -> None:
        self._tap = Tap(self)

    def install(self, dispatch: Any) -> None:
        """LiteLLM has no sync form of these calls."""
        self._stream = sys.modules["litellm.rust_bridge.execution"].AsyncStream
        patch(self._stream, "__anext__", _reads)
        patch(self._stream, "aclose", _closes)
        watch(dispatch, "native_acall_hook", self._begin)

    def _begin(self, args: Any, kwargs: Any) -> Attempt | None:
        given = args[1].resolved
        route, _, model = str(given["model"]).partition("/")
        route, base = given.get("custom_llm_provider") or route, str(given.get("api_base") or "")
        if (target := self._tap.find("POST", f"{base.rstrip('/').removesuffix('/v1/messages')}/v1/messages")) is None:
            return None
        if route in _CLOUDS:
            target = replace(target, provider=canonical(route), servers={})
        body = {name: given[name] for name in _FIELDS + _OPTIONS if given.get(name) is not None}
        headers = {"anthropic-version": "", "x-api-key": str(given.get("api_key") or "")}
        return self._tap.begin(target, headers, dumps({**body, "model": model or given["model"]}))

    def head(self, response: Any) -> tuple[int, Headers]:
        return getattr(response, "status_code", 200), {}

    def content(self, response: Any) -> bytes | None:
        return dumps(response) if isinstance(response, dict) else None

    def watch(self, response: Any, reading: Reading, sieve: Sieve | None) -> None:
        if isinstance(stream := getattr(response, "completion_stream", response), self._stream):
            vars(stream)[_READING] = reading
        else:  # it is inside LiteLLM's cache, or a loop of its own
            reading.received.unread = True
            reading.end(exhausted=True)


def _reads(original: Function) -> Function:
    async def read(stream: Any) -> Any:
        # The reading is off the stream meanwhile, since a read may call itself.
        if (reading := vars(stream).pop(_READING, None)) is None:
            return await original(stream)
        try:
            chunk = await original(stream)
        except StopAsyncIteration:
            reading.end(exhausted=True)
            raise
        except BaseException as error:
            reading.end(error)
            raise
        vars(stream)[_READING] = reading
        if type(chunk) is bytes:
            reading.take(chunk)
        return chunk

    return read


def _closes(original: Function) -> Function:
    def close(stream: Any) -> Any:
        if (reading := vars(stream).pop(_READING, None)) is not None:
            reading.end()
        return original(stream)

    return close


def install(dispatch: Any) -> None:
    if hasattr(dispatch, "native_acall_hook"):
        LiteLLMSeam().install(dispatch)
