"""OpenAI's speech and transcription, which Groq, Mistral and gateways follow. Audio is recorded as type and size."""

from collections.abc import Iterable
from typing import Any

from spanloom.instrumentation.driver import Call
from spanloom.instrumentation.formats import fields
from spanloom.instrumentation.formats.base import Json, WireRequest, WireResponse, loads
from spanloom.instrumentation.formats.fields import as_dict, count, first_of, nested
from spanloom.instrumentation.formats.openai_common import OpenAIFormat, content_parts, names_model
from spanloom.instrumentation.formats.parts import blob_part, upload_parts
from spanloom.instrumentation.messages import Prompt, media_part, output_message
from spanloom.semconv.operation import Operation

_MODEL: fields.Table = {"model": ("request_model", str)}
_LEAST_SECONDS = {"groq": 10.0}  # that a request is billed for


def _routes(*actions: str) -> tuple[str, ...]:
    return tuple(f"POST {prefix}/audio/{action}" for prefix in ("/deployments/{model}", "") for action in actions)


def _decoded_size(encoded: str) -> int:
    return int(media_part("audio", data=encoded)["size"])


class _Assembler:
    """The last event holds the usage, and a transcript whole."""

    def __init__(self) -> None:
        self.has_output = self.complete = False
        self._last: Json = {}
        self._pieces: list[str] = []
        self._audio_size = 0

    def feed(self, events: Iterable[Json]) -> None:
        for event in events:
            if str(event.get("type")).endswith(".done") or event.get("error"):
                self._last, self.complete = event, True
            elif type(audio := first_of(event, ("audio", "audio_data"))) is str:
                self._audio_size += _decoded_size(audio)
            else:
                self._pieces += fields.strings(first_of(event, ("delta", "text")))
        self.has_output = bool(self._pieces or self._audio_size)

    def body(self) -> Json:
        return {"text": "".join(self._pieces), **self._last, "audio_size": self._audio_size}


def _read_outcome(call: Call, body: Json) -> None:
    op, usage = call.op, as_dict(body.get("usage"))
    op.input_tokens = count(first_of(usage, ("input_tokens", "prompt_tokens")))
    op.output_tokens = count(usage.get("output_tokens", usage.get("completion_tokens")))
    if error := body.get("error"):
        fields.failed_in_body(call, error)


class OpenAISpeech(OpenAIFormat):
    routes = _routes("speech")
    reply_keys = ()
    assembler = _Assembler

    def accepts(self, request: WireRequest) -> bool:
        return names_model(request) and type(request.body.get("input")) is str

    def streams(self, request: WireRequest) -> bool:
        return request.body.get("stream_format") == "sse" or request.body.get("stream") is True

    def read_request(self, request: WireRequest) -> tuple[Operation, Prompt | None]:
        op = fields.model_operation("speech", request.body, _MODEL)
        op.output_type = "speech"
        return op, None

    def keep_content(self, call: Call, request: WireRequest) -> None:
        call.op.input_messages = call.keep([{"role": "user", "parts": content_parts(request.body.get("input"))}])
        call.op.system_instructions = call.keep(content_parts(request.body.get("instructions")) or None)

    def read_reply(self, call: Call, request: WireRequest, response: WireResponse) -> None:
        op, body = call.op, response.body
        _read_outcome(call, body)
        op.audio_output_tokens = op.output_tokens
        if type(text := request.body.get("input")) is str and not body.get("error"):
            op.characters = len(text)
        if call.capture:
            audio = blob_part("audio", response.headers.get("content-type"), response.size)
            if type(encoded := body.get("audio_data")) is str:  # Mistral wraps it in JSON
                audio = media_part("audio", data=encoded)
            elif "audio_size" in body:
                audio = blob_part("audio", None, body["audio_size"])
            op.output_messages = call.keep([output_message([audio], "stop")])


class OpenAITranscription(OpenAIFormat):
    routes = _routes("transcriptions", "translations")
    reply_keys = ("text",)
    assembler = _Assembler

    def accepts(self, request: WireRequest) -> bool:
        return names_model(request)

    def streams(self, request: WireRequest) -> bool:
        return request.body.get("stream") in (True, "true")

    def read_request(self, request: WireRequest) -> tuple[Operation, Prompt | None]:
        return fields.model_operation("transcription", request.body, _MODEL), None

    def keep_content(self, call: Call, request: WireRequest) -> None:
        parts = content_parts(request.body.get("prompt")) + upload_parts("audio", request.body)
        call.op.input_messages = call.keep([{"role": "user", "parts": parts}])

    def parse(self, data: bytes) -> Any:
        """Plain text and subtitles come bare. A gateway's page is neither."""
        if type(body := loads(data)) is dict or data.lstrip()[:1] == b"<":
            return body
        return {"text": data.decode(errors="replace")}

    def read_reply(self, call: Call, request: WireRequest, response: WireResponse) -> None:
        op, body = call.op, response.body
        _read_outcome(call, body)
        op.audio_input_tokens = count(nested(body, "usage", "input_token_details", "audio_tokens"))
        seconds = first_of(as_dict(body.get("usage")), ("seconds", "prompt_audio_seconds")) or body.get("duration")
        if isinstance(seconds, int | float):
            op.audio_seconds = max(float(seconds), _LEAST_SECONDS.get(op.provider or "", 0))
            op.cost_partial = bool(op.input_tokens) or None  # Mistral bills both
        if call.capture and (parts := content_parts(body.get("text"))):
            op.output_messages = call.keep([output_message(parts, "stop")])
