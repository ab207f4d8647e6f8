"""Image generation: OpenAI's, which most gateways follow, and Google's Imagen. Images are recorded as type and size."""

from collections.abc import Iterable
from typing import Any, ClassVar

from spanloom.instrumentation.driver import Call
from spanloom.instrumentation.formats import fields
from spanloom.instrumentation.formats.base import Json, WireFormat, WireRequest, WireResponse
from spanloom.instrumentation.formats.fields import as_dict, dicts, nested
from spanloom.instrumentation.formats.google import read_platform
from spanloom.instrumentation.formats.openai_common import OpenAIFormat, content_parts, names_model, read_usage
from spanloom.instrumentation.formats.parts import upload_parts
from spanloom.instrumentation.messages import Prompt, Reply, media_part, output_message
from spanloom.semconv.operation import Operation


class ImageFormat(WireFormat):
    parameters: ClassVar[fields.Table] = {"model": ("request_model", str), "n": ("choice_count", int)}

    def description(self, body: Json) -> Any:
        raise NotImplementedError

    def images(self, body: Json) -> list[Json]:
        """Those of a reply, each as the keywords of `media_part`."""
        raise NotImplementedError

    def read_request(self, request: WireRequest) -> tuple[Operation, Prompt | None]:
        op = fields.model_operation("image_generation", request.body, self.parameters)
        op.output_type = "image"
        return op, None

    def keep_content(self, call: Call, request: WireRequest) -> None:
        parts = content_parts(self.description(request.body)) + upload_parts("image", request.body)
        call.op.input_messages = call.keep([{"role": "user", "parts": parts}])

    def read_reply(self, call: Call, request: WireRequest, response: WireResponse) -> Reply | None:
        images = self.images(response.body)
        call.op.images = len(images) or None
        if error := response.body.get("error"):
            fields.failed_in_body(call, error)
        if call.capture and images:
            call.op.output_messages = call.keep([output_message([media_part("image", **it) for it in images], "stop")])
        return None


class _Assembler:
    """Previews come first, and are not kept."""

    def __init__(self) -> None:
        self.has_output = self.complete = False
        self._last: Json = {}
        self._images: list[Json] = []

    def feed(self, events: Iterable[Json]) -> None:
        for event in events:
            self.has_output |= "b64_json" in event
            if str(event.get("type")).endswith(".completed") or event.get("error"):
                self._last, self.complete = event, True
                self._images += [event] if "b64_json" in event else []

    def body(self) -> Json:
        return {**self._last, "data": self._images}


class OpenAIImages(OpenAIFormat, ImageFormat):
    routes = tuple(
        f"POST {deployment}/images/{action}"
        for deployment in ("/deployments/{model}", "")
        for action in ("generations", "edits", "variations")
    )
    assembler = _Assembler

    def accepts(self, request: WireRequest) -> bool:
        return "prompt" in request.body or "image" in request.body

    def is_certain(self, request: WireRequest) -> bool:
        return names_model(request) or request.sent_by("openai", "litellm")

    def is_reply(self, response: WireResponse) -> bool:
        return any("url" in each or "b64_json" in each for each in dicts(response.body.get("data")))

    def streams(self, request: WireRequest) -> bool:
        return request.body.get("stream") in (True, "true")

    def description(self, body: Json) -> Any:
        return body.get("prompt")

    def images(self, body: Json) -> list[Json]:
        mime_type = f"image/{body['output_format']}" if body.get("output_format") else None
        return [
            {"url": it.get("url"), "data": it.get("b64_json"), "mime_type": mime_type} for it in dicts(body.get("data"))
        ]

    def read_reply(self, call: Call, request: WireRequest, response: WireResponse) -> Reply | None:
        op, usage = call.op, as_dict(response.body.get("usage"))
        fields.copy_fields(op, response.body, {"model": ("response_model", str)})
        read_usage(op, usage, "input_tokens", "output_tokens")
        if not usage.get("output_tokens_details"):
            op.image_output_tokens = op.output_tokens
        return super().read_reply(call, request, response)


class Imagen(ImageFormat):
    routes = ("POST /models/{model}:predict",)
    provider = "gcp.gemini"
    reply_keys = ()  # it answers `{}` where its filter has held back every image

    def accepts(self, request: WireRequest) -> bool:
        return request.named["model"].startswith(("imagen-", "imagegeneration@")) and "instances" in request.body

    def read_request(self, request: WireRequest) -> tuple[Operation, Prompt | None]:
        op, _ = super().read_request(request)
        read_platform(op, request)
        return op, None

    def description(self, body: Json) -> Any:
        return [nested(each, "prompt") for each in dicts(body.get("instances"))]

    def images(self, body: Json) -> list[Json]:
        return [
            {"url": each.get("gcsUri"), "data": each.get("bytesBase64Encoded"), "mime_type": each["mimeType"]}
            for each in dicts(body.get("predictions"))
            if "mimeType" in each
        ]

    def read_reply(self, call: Call, request: WireRequest, response: WireResponse) -> Reply | None:
        body = response.body
        if not self.images(body) and any("raiFilteredReason" in each for each in dicts(body.get("predictions"))):
            fields.finished(call.op, ["image_safety"])
        return super().read_reply(call, request, response)
