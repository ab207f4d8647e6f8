"""Redacts attributes. Most repeat from span to span, so values that proved clean are remembered."""

import json
import re
from collections.abc import Collection, Mapping
from typing import Any, Protocol

from spanloom.core.frozen import dumps
from spanloom.core.guard import lost
from spanloom.policy import is_pseudonym, pseudonym
from spanloom.processors.redaction import media
from spanloom.semconv import attributes as A

STRUCTURAL = A.STRUCTURAL | {
    *("telemetry.sdk.name", "telemetry.sdk.language", "telemetry.sdk.version", "telemetry.auto.version"),
    *("service.instance.id", "service.version", "container.id", "host.id", "k8s.pod.uid", "cloud.account.id"),
    *("process.pid", "process.parent_pid", "thread.id", "code.line.number", "client.port", "network.peer.port"),
    *("http.status_code", "http.request.body.size", "http.response.body.size", "rpc.grpc.status_code"),
    *("otelTraceID", "otelSpanID", "trace_id", "span_id"),
}
IDENTITIES = A.IDENTITIES | {"enduser.id"}
NAMES_OF = {
    "user": re.compile(
        r"(?:^|[._])(?:end_?)?user[._]?id$|^enduser\.pseudo\.id$|^user\.(?:email|full_name|hash|name)$"
        r"|^(?:gen_ai|llm)(?:\.request)?\.user$",
        re.IGNORECASE,
    ),
    "session": re.compile(r"(?:^|[._])(?:(?:session|conversation)[._]?id|thread_id)$", re.IGNORECASE),
}
"""The attributes that say whose a span is: the conventions', and their like under any library's prefix."""
_HASHES = {A.FINGERPRINT, A.MEMORY_VERSIONS, "otelTraceID", "otelSpanID", "trace_id", "span_id"}
_is_hash = re.compile(r"[0-9a-f]{8,32}").fullmatch
# A long number by itself is not taken for a machine's id, since it could as well be a card.
_is_machine_made = re.compile(r"(?=.*[A-Za-z.])[\w.:/-]{1,128}|\d{1,10}|\d{12}", re.ASCII).fullmatch
_PROVIDER_IDS = {A.RESPONSE_ID, A.TOOL_CALL_ID}  # new on every span, so remembering them is no use
_is_provider_id = re.compile(r"(?:chatcmpl-|resp_|msg_|call_|toolu_)[A-Za-z0-9]{1,128}").fullmatch

_AS_METADATA = ("content",)
_AS_STRUCTURE = ("content", "number", "custom")
_ALL_BUT_PERSONAL = ("content", "number", "custom", "secret", "text")
_NUMBERS = frozenset({int, float, bool, type(None)})
_MAX_DEPTH = 32
_MAX_REMEMBERED, _MAX_REMEMBERED_LENGTH = 8192, 256


class Redacting(Protocol):
    def identity(self, identity: str) -> str: ...

    def redact(self, data: bytes, is_json: bool = False, skip: Collection[str] = (), content: bool = True) -> bytes: ...


class Metadata:
    def __init__(self, redactor: Redacting) -> None:
        self._redactor = redactor
        self._clean: set[object] = set()  # labels, and pairs of key and value

    def label(self, text: str) -> str:
        if text in self._clean:
            return text
        data = text.encode("utf-8", "replace")
        redacted = self._redactor.redact(data, skip=_AS_METADATA, content=False).decode(errors="replace")
        if redacted == text:
            self._remember(text, len(text))
        return redacted

    def attributes(self, attributes: Mapping[str, Any], depth: int = 0, content: bool = False) -> dict[str, Any]:
        result = dict(attributes)
        clean: Collection[object] = () if content else self._clean
        for pair in attributes.items():
            key, value = pair
            kind = type(value)
            if kind is str:
                if pair in clean or (key in _PROVIDER_IDS and _is_provider_id(value)):
                    continue
            elif kind in _NUMBERS:
                if key in STRUCTURAL or pair in clean:
                    continue
            elif kind is tuple:
                if len(value) == 1 and type(value[0]) is str and pair in clean:
                    continue
                if key in STRUCTURAL and _NUMBERS.issuperset(map(type, value)):
                    continue
            name = self.label(key if isinstance(key, str) else str(key))
            redacted = self._value(name, value, depth, content or key in A.CONTENT)
            if name != key:
                del result[key]
                name = name if name not in result else f"{name} {len(result)}.{len(attributes) - len(result)}"
                while name in result:
                    name += "'"
            elif redacted is value and kind is not bool and key not in _HASHES:
                scalar = value[0] if kind is tuple and len(value) == 1 else value
                if type(scalar) is str or kind in _NUMBERS:
                    self._remember(pair, len(key) + len(str(scalar)))
            result[name] = redacted
        return result

    def _remember(self, entry: object, length: int) -> None:
        if length <= _MAX_REMEMBERED_LENGTH:
            if len(self._clean) >= _MAX_REMEMBERED:
                self._clean.clear()
            self._clean.add(entry)

    def _value(self, key: str, value: Any, depth: int, content: bool) -> Any:
        """The redacted value: the same object if nothing was found."""
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, str | int | float):
            return self._scalar(key, value, content)
        if isinstance(value, bytes | bytearray):
            if note := media.described(bytes(value)):
                return note.decode()
            text = value.decode(errors="replace")
            redacted = self._scalar(key, text, content)
            return value if redacted is text else redacted.encode()
        if depth >= _MAX_DEPTH:
            lost("attribute", "nested too deeply")
            return "[REDACTED:too_deep]"
        if isinstance(value, Mapping):
            if (verdict := self._under_key(key, probe := {"a": 1}, ("custom",), False)) is not probe:
                return verdict
            fields = self.attributes(value, depth + 1, content)
            # Whose a `name` is shows only in the whole record.
            return self._under_key(key, fields, _ALL_BUT_PERSONAL, content)
        if isinstance(value, list | tuple | set | frozenset):
            items = [self._value(key, item, depth + 1, content) for item in value]
            if len(items) > 1 and key not in _HASHES and all(type(item) is str for item in items):
                items = self._under_key("", items, _AS_STRUCTURE, False)  # as in ["--password", "..."]
            same = len(items) == len(value) and all(new is old for new, old in zip(items, value, strict=True))
            return value if same else items if isinstance(value, list | str) else tuple(items)
        return self._scalar(key, str(value), content)  # what an exporter would make of it

    def _scalar(self, key: str, value: str | float, content: bool) -> Any:
        if key in IDENTITIES:
            identity = self._redactor.identity(text := str(value))
            return value if identity == text else identity
        if key in STRUCTURAL:
            if not isinstance(value, str) or (key in _HASHES and _is_hash(value)):
                return value
            if _is_machine_made(value):
                return self._under_key("", value, _AS_STRUCTURE, False)
        redacted = self._under_key(key, value, () if content else _AS_METADATA, content)
        if redacted is not value and not content and any(names.search(key) for names in NAMES_OF.values()):
            return value if is_pseudonym(text := str(value)) else pseudonym(text)  # which erasure can find again
        return redacted

    def _under_key(self, key: str, value: Any, skip: Collection[str], content: bool) -> Any:
        """The key is the value's context: it may be `db.password`, or `phone`, or `order.id`."""
        data = dumps({key: value})
        redacted = self._redactor.redact(data, True, skip, content)
        if redacted == data:
            return value
        pair = json.loads(redacted.decode(errors="replace"))
        return pair.popitem()[1] if isinstance(pair, dict) else pair
