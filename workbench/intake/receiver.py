"""OTLP over HTTP. A 200 means that the spans are on disk."""

import gzip
import io
import zlib
from threading import Lock

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from spanloom.core.errors import UserError
from spanloom.workbench.access.routes import Refusal, Route, WebRequest
from spanloom.workbench.intake.ingest import ingest
from spanloom.workbench.intake.otlp import decode_protobuf
from spanloom.workbench.intake.otlp_json import decode_json

MAX_BYTES = 20 * 2**20  # what the Collector takes
PROTOBUF, JSON = "application/x-protobuf", "application/json"
_turn = Lock()  # one request is unpacked at a time, which bounds memory and keeps threads off SQLite's polling lock


def media_type(request: Request) -> str:
    named = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    return PROTOBUF if named == "application/protobuf" else named


def _unpacked(body: bytes, encoding: str) -> bytes:
    try:
        if encoding == "gzip":
            body = gzip.GzipFile(fileobj=io.BytesIO(body)).read(MAX_BYTES + 1)
        elif encoding == "deflate":
            stream = zlib.decompressobj()
            body = stream.decompress(body, MAX_BYTES + 1)
            if len(body) <= MAX_BYTES and not stream.eof:
                raise EOFError
        elif encoding not in ("", "identity"):
            raise Refusal(415, "Content-Encoding must be gzip, deflate or absent")
    except (OSError, EOFError, zlib.error):
        raise UserError(f"the body is not valid {encoding}, or is cut short") from None
    if len(body) > MAX_BYTES:
        raise Refusal(413, f"the body unpacks to more than {MAX_BYTES // 2**20} MiB; send smaller batches")
    return body


def _traces(call: WebRequest) -> Response:
    if (kind := media_type(call.request)) not in (PROTOBUF, JSON):
        raise Refusal(415, f"Content-Type must be {PROTOBUF} or {JSON}")
    with _turn:
        call.body = _unpacked(call.body, call.request.headers.get("content-encoding", "").strip().lower())
        decoded = decode_protobuf(call.body) if kind == PROTOBUF else decode_json(call.json)
        receipt = ingest(call.store, decoded.records)
    receipt.refused += decoded.refused
    message = f"spans refused: {receipt.reasons}"
    if receipt.refused and not (receipt.stored or receipt.repeated):
        raise UserError(message)
    return _reply(call, receipt.refused.total(), message)


def _reply(call: WebRequest, refused: int = 0, message: str = "") -> Response:
    if media_type(call.request) == JSON:
        partial = {"partialSuccess": {"rejectedSpans": str(refused), "errorMessage": message}}
        return JSONResponse(partial if refused else {})
    reply = ExportTraceServiceResponse()
    if refused:
        reply.partial_success.rejected_spans, reply.partial_success.error_message = refused, message
    return Response(reply.SerializeToString(), media_type=PROTOBUF)


ROUTES = [
    Route("POST", "/v1/traces", "ingest", _traces, MAX_BYTES),
    # One endpoint variable sends all three signals here. The other two are acknowledged and not kept.
    Route("POST", "/v1/metrics", "ingest", _reply, MAX_BYTES),
    Route("POST", "/v1/logs", "ingest", _reply, MAX_BYTES),
]
