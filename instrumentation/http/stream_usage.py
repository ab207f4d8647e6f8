"""Asks for a stream's usage where the user has said so, and keeps the chunk that brings it from the application."""

import re
from typing import Any

from spanloom.instrumentation.formats.fields import as_dict, dicts
from spanloom.instrumentation.http.sse import events

_EVENT_END = re.compile(rb"(?<=\n\n)|(?<=\n\r\n)")
_USAGE = re.compile(rb'"usage"\s*:\s*\{')
_LONGEST = 2**14  # bytes; an event that grows past this is not that chunk


def ask(options: Any, host: str) -> "WithoutUsage | None":
    body = options.json_data
    if not (options.url.endswith("/completions") and as_dict(body).get("stream")):
        return None
    own, extra = as_dict(body.get("stream_options")), options.extra_json or {}
    if "include_usage" in own or "include_usage" in as_dict(extra.get("stream_options")) or host == "openrouter.ai":
        return None  # the application has made its own choice, or gets the chunk unasked
    options.json_data = {**body, "stream_options": {**own, "include_usage": True}}
    # The chunk could not be taken out of compressed bytes, which an application may read as they are.
    options.headers = {"Accept-Encoding": "identity", **(options.headers or {})}
    return WithoutUsage()


class WithoutUsage:
    """Takes a stream's bytes as they come, and gives back its whole events but for that chunk."""

    def __init__(self) -> None:
        self._rest = b""

    def __call__(self, data: bytes | None) -> bytes:
        *ended, self._rest = _EVENT_END.split(self._rest + (data or b""))
        if data is None or len(self._rest) > _LONGEST:
            ended.append(self._rest)
            self._rest = b""
        return b"".join([event for event in ended if not _is_only_usage(event)])


def _is_only_usage(event: bytes) -> bool:
    found = events(event.replace(b"\r\n", b"\n")) if _USAGE.search(event) else []
    if len(found) != 1 or not found[0].get("usage") or found[0].get("error"):
        return False
    # LiteLLM's proxy sends it with one choice that says nothing.
    return not any(
        choice.get("finish_reason") or choice.get("text") or any(as_dict(choice.get("delta")).values())
        for choice in dicts(found[0].get("choices"))
    )
