"""OpenAI's embeddings."""

import re
from typing import Any

from spanloom.instrumentation.driver import Call
from spanloom.instrumentation.formats import fields
from spanloom.instrumentation.formats.base import Json, WireRequest, WireResponse, loads
from spanloom.instrumentation.formats.embeddings import LARGE, EmbeddingsFormat
from spanloom.instrumentation.formats.openai_common import (
    PARAMETERS,
    REPLY,
    OpenAIFormat,
    names_model,
    read_usage,
)

_VECTOR = re.compile(rb'"embedding"\s*:\s*(["\[])')


class OpenAIEmbeddings(OpenAIFormat, EmbeddingsFormat):
    routes = ("POST /deployments/{model}/embeddings", "POST /embeddings")
    parameters = PARAMETERS
    reply_keys = ("data", "usage")

    def accepts(self, request: WireRequest) -> bool:
        return names_model(request) and "input" in request.body

    def texts(self, body: Json) -> Any:
        return body.get("input")

    def parse(self, data: bytes) -> Any:
        """Of a large reply, parse the first vector and what stands around the list: the rest can be megabytes."""
        if len(data) > LARGE and (first := _VECTOR.search(data)):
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
