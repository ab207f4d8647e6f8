"""The keys of model requests that have failed. Clients and servers quote them in errors, where no rule can tell one."""

import re
from collections.abc import Mapping
from typing import Any

from spanloom.core.bounded import Recent

_SECRET = re.compile(r"auth|key|token|secret|cookie", re.IGNORECASE)
_REFUSED_HEADER = re.compile(r"(?<=header value)(:? b?)(['\"]).*\2")  # a client may refuse it before the tap sees it
_SHORTEST = 8  # characters; local servers take words such as "ollama" for a key


class RequestKeys:
    def __init__(self) -> None:
        self._known: Recent[str, str] = Recent(64)

    def note(self, headers: Mapping[str, Any], query: str | None) -> None:
        for name, value in headers.items():
            words = (value.decode("latin-1") if type(value) is bytes else str(value)).split()
            if words and _SECRET.search(str(name)) and len(words[-1]) >= _SHORTEST:
                self._known.put(words[-1], "[REDACTED:auth_header]")
        for pair in (query or "").split("&"):
            name, _, value = pair.partition("=")
            if value and _SECRET.search(name):
                self._known.put(pair, f"{name}=[REDACTED:url_credentials]")
                if len(value) >= _SHORTEST:
                    self._known.put(value, "[REDACTED:url_credentials]")

    def hide(self, message: str) -> str:
        for key, marker in list(self._known.items()):
            message = message.replace(key, marker)
        return _REFUSED_HEADER.sub(r"\1[REDACTED:auth_header]", message)
