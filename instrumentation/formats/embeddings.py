"""What every format for embeddings does alike. The conventions have no place for texts or vectors, so none is kept."""

import re
from typing import Any, ClassVar

from spanloom.instrumentation.formats import fields
from spanloom.instrumentation.formats.base import Json, WireFormat, WireRequest, loads
from spanloom.instrumentation.messages import Prompt
from spanloom.semconv.operation import Operation

LARGE = 2**14  # bytes, of a reply that is worth parsing only in part
_LONGEST_QUERY = 2000
_NUMBERS = re.compile(rb"\[\s*-?\d")
_HOLDERS = ("embedding", "embeddings", "values", "float", "int8", "uint8")


class EmbeddingsFormat(WireFormat):
    parameters: ClassVar[fields.Table] = {"model": ("request_model", str), "dimensions": ("dimensions", int)}

    def texts(self, body: Json) -> Any:
        """One text, or a list of them."""
        raise NotImplementedError

    def query(self, request: WireRequest) -> str | None:
        given = self.texts(request.body)
        text = given[0] if type(given) is list and len(given) == 1 else given
        return text if type(text) is str and len(text) <= _LONGEST_QUERY else None

    def stands_alone(self, request: WireRequest) -> bool:
        return self.query(request) is None

    def read_request(self, request: WireRequest) -> tuple[Operation, Prompt | None]:
        return fields.model_operation("embeddings", request.body, self.parameters), None

    def parse(self, data: bytes) -> Any:
        """Of a large reply, every vector but the first is emptied unparsed: they can be megabytes."""
        kept, start, at, seen = [], 0, 0, False
        while len(data) > LARGE and (found := _NUMBERS.search(data, at)) and (at := data.find(b"]", found.end())) > 0:
            if data.find(b'"', found.end(), at) < 0 and data.find(b"[", found.end(), at) < 0:
                if seen:
                    kept.append(data[start : found.start() + 1])
                    start = at
                seen = True
        return loads(b"".join([*kept, data[start:]]))


def read_dimensions(op: Operation, holder: Any) -> None:
    """From the first vector, however the lists and objects around it are nested."""
    while holder:
        if type(holder) is dict:
            holder = next(filter(None, map(holder.get, _HOLDERS)), None)
        elif type(holder) is list and type(holder[0]) in (list, dict):
            holder = holder[0]
        else:
            op.dimensions = len(holder) if type(holder) is list else op.dimensions
            return
