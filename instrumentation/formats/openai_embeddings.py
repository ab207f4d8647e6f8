"""Embeddings. Neither the texts nor the vectors are recorded: the conventions have no place for them."""

import re
from typing import Any

from spanloom.instrumentation.driver import Call
from spanloom.instrumentation.formats import fields
from spanloom.instrumentation.formats.base import WireRequest, WireResponse, loads
from spanloom.instrumentation.formats.openai_common import (
    PARAMETERS,
    REPLY,
    OpenAIFormat,
    names_model,
    read_usage,
)
from spanloom.instrumentation.messages import Prompt
from spanloom.semconv.operation import Operation

_VECTOR = re.compile(rb'"embedding"\s*:\s*(["\[])')
_LARGE = 2**14
_LONGEST_QUERY = 2000


class OpenAIEmbeddings(OpenAIFormat):
    routes = ("POST /deployments/{model}/embeddings", "POST /embeddings")
    reply_keys = ("data", "usage")

    def accepts(self, request: WireRequest) -> bool:
        return names_model(request) and "input" in request.body

    def stands_alone(self, request: WireRequest) -> bool:
        return self.query(request) is None

    def read_request(self, request: WireRequest) -> tuple[Operation, Prompt | None]:
        return fields.model_operation("embeddings", request.body, PARAMETERS), None

    def query(self, request: WireRequest) -> str | None:
        given = request.body.get("input")
        text = given[0] if type(given) is list and len(given) == 1 else given
        return text if type(text) is str and len(text) <= _LONGEST_QUERY else None

    def parse(self, data: bytes) -> Any:
        """Of a large reply, parse the first vector and what stands around the list: the rest can be megabytes."""
        if len(data) > _LARGE and (first := _VECTOR.search(data)):
            closer = b'"' if first[1] == b'"' else b"]"
            at = len(data)
            while (at := data.rfind(b'"embedding"', 0, at)) > first.start() and not (last := _VECTOR.match(data, at)):
                pass
            if at > first.start() and last:
                return loads(data[: data.find(closer, first.end())] + data[data.find(closer, last.end()) :]) or loads(
                    data
                )
        return loads(data)

    def read_reply(self, call: Call, request: WireRequest, response: WireResponse) -> None:
        op, body = call.op, response.body
        fields.copy_fields(op, body, REPLY)
        read_usage(op, body.get("usage"))
        if error := body.get("error"):
            fields.failed_in_body(call, error)
        for item in fields.dicts(body.get("data"))[:1]:
            if isinstance(vector := item.get("embedding"), list):
                op.dimensions = len(vector)
            elif isinstance(vector, str):
                op.dimensions = len(vector) * 3 // 16  # base64 of 32-bit floats
