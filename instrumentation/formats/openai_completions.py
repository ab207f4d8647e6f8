"""Legacy completions."""

from typing import Any

from spanloom.instrumentation.driver import Call
from spanloom.instrumentation.formats import fields
from spanloom.instrumentation.formats import openai_chat as chat
from spanloom.instrumentation.formats.openai_common import PARAMETERS
from spanloom.instrumentation.http.received import Json
from spanloom.instrumentation.messages import Reply, text_part
from spanloom.semconv.operation import Operation


def _request(body: Json) -> tuple[Operation, None]:
    return fields.model_operation("text_completion", body, PARAMETERS), None


def _content(call: Call, body: Json) -> None:
    call.op.input_messages = call.keep(texts_of(body.get("prompt")), as_user_messages)


def texts_of(prompt: Any) -> list[str]:
    """Lists of token ids are left out: redaction could not read them."""
    return [text for text in (prompt if isinstance(prompt, list | tuple) else [prompt]) if isinstance(text, str)]


def as_user_messages(texts: list[str]) -> list[Json]:
    return [{"role": "user", "parts": [text_part(text)]} for text in texts]


def _reply(call: Call, body: Json) -> Reply | None:
    choices = [{**choice, "message": {"content": choice.get("text")}} for choice in fields.dicts(body.get("choices"))]
    return chat.ENDPOINT.reply(call, {**body, "choices": choices})


ENDPOINT = chat.ENDPOINT._replace(request=_request, stands_alone=lambda body: True, content=_content, reply=_reply)
