"""Embeddings. Neither the texts nor the vectors are recorded: the conventions have no place for them."""

import re
from typing import Any

from spanloom.instrumentation.driver import Call
from spanloom.instrumentation.formats import fields
from spanloom.instrumentation.formats.openai_common import PARAMETERS, REPLY, ids_of, read_usage
from spanloom.instrumentation.http.exchange import Endpoint
from spanloom.instrumentation.http.received import Json
from spanloom.instrumentation.http.sse import loads
from spanloom.semconv.operation import Operation

_VECTOR = re.compile(rb'"embedding"\s*:\s*(["\[])')
_LARGE = 2**14
_LONGEST_QUERY = 2000


def _request(body: Json) -> tuple[Operation, None]:
    return fields.model_operation("embeddings", body, PARAMETERS), None


def _parse(data: bytes) -> Any:
    """Of a large reply, parse the first vector and what stands around the list: the rest can be megabytes."""
    if len(data) > _LARGE and (first := _VECTOR.search(data)):
        closer = b'"' if first[1] == b'"' else b"]"
        at = len(data)
        while (at := data.rfind(b'"embedding"', 0, at)) > first.start() and not (last := _VECTOR.match(data, at)):
            pass
        if at > first.start() and last:
            return loads(data[: data.find(closer, first.end())] + data[data.find(closer, last.end()) :]) or loads(data)
    return loads(data)


def _reply(call: Call, body: Json) -> None:
    op = call.op
    fields.copy_fields(op, body, REPLY)
    read_usage(op, body.get("usage"))
    if error := body.get("error"):
        fields.failed_in_body(call, error)
    for item in fields.dicts(body.get("data"))[:1]:
        if isinstance(vector := item.get("embedding"), list):
            op.dimensions = len(vector)
        elif isinstance(vector, str):
            op.dimensions = len(vector) * 3 // 16  # base64 of 32-bit floats


def _query(body: Json) -> str | None:
    given = body.get("input")
    text = given[0] if type(given) is list and len(given) == 1 else given
    return text if type(text) is str and len(text) <= _LONGEST_QUERY else None


ENDPOINT = Endpoint(
    _request,
    ids_of,
    lambda body: _query(body) is None,
    lambda call, body: None,
    _reply,
    "data",
    parse=_parse,
    query=_query,
)
