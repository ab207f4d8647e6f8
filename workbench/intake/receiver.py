"""OTLP over HTTP. A 200 means that the spans are on disk."""

import gzip
import io
import zlib
from dataclasses import dataclass, field
from threading import Lock

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from spanloom.core.errors import UserError
from spanloom.workbench.access.routes import Refusal, Route, WebRequest
from spanloom.workbench.intake.decoded import Decoded
from spanloom.workbench.intake.ingest import ingest
from spanloom.workbench.intake.limits import MAX_BYTES, TooLarge, check_body
from spanloom.workbench.intake.otlp import decode_protobuf
from spanloom.workbench.intake.otlp_json import decode_request
from spanloom.workbench.intake.stages import Stages

PROTOBUF, JSON = "application/x-protobuf", "application/json"


@dataclass
class Intake:
    """What a server keeps between requests."""

    stages: Stages = field(default_factory=Stages)
    turn: Lock = field(default_factory=Lock)
    """One request is unpacked at a time, which bounds memory."""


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
        raise TooLarge(f"unpacks to more than {MAX_BYTES // 2**20} MiB")
    return body


def _decoded(call: WebRequest) -> Decoded:
    call.body = _unpacked(call.body, call.request.headers.get("content-encoding", "").strip().lower())
    try:
        check_body(call.body, is_protobuf := media_type(call.request) == PROTOBUF)
        return decode_protobuf(call.body) if is_protobuf else decode_request(call.json)
    finally:
        call.body = b""


def _traces(call: WebRequest) -> Response:
    if media_type(call.request) not in (PROTOBUF, JSON):
        raise Refusal(415, f"Content-Type must be {PROTOBUF} or {JSON}")
    intake: Intake = call.request.app.state.intake
    try:
        with intake.turn:
            decoded = _decoded(call)
            receipt = ingest(call.store, decoded.records, stages=intake.stages)
    except TooLarge as error:
        raise Refusal(413, str(error)) from None
    refused, message = (
        decoded.refused.counts.total() + receipt.refused.total(),
        decoded.refused.message(receipt.refused),
    )
    if refused and not (receipt.stored or receipt.repeated):
        raise UserError(message)
    return _reply(call, refused, message)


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
