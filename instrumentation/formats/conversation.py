"""What every format for conversations does alike. Each says only where its API keeps things."""

from collections.abc import Sequence
from typing import Any, ClassVar

from spanloom.instrumentation.driver import Call
from spanloom.instrumentation.formats import fields
from spanloom.instrumentation.formats.base import Json, WireFormat, WireRequest
from spanloom.instrumentation.messages import Part, Prompt, Reply, output_message, text_in, tool_definitions
from spanloom.instrumentation.versions import prompt_version
from spanloom.semconv.operation import Operation

Choice = tuple[list[Part], Any]
"""The parts of one reply, and its finish reason."""


class ConversationFormat(WireFormat):
    operation: ClassVar[str] = "chat"
    parameters: ClassVar[fields.Table] = {}
    """Those at the top of the body."""

    def prompt(self, body: Json) -> Prompt:
        """Instructions that are sent apart are given as one message of the dialect."""
        raise NotImplementedError

    def output_format(self, body: Json) -> tuple[Any, Any]:
        """The kind of output that is asked for, in OpenAI's words, and its schema."""
        return None, None

    def read_options(self, op: Operation, request: WireRequest) -> None:
        """Whatever else of a request is metadata."""

    def stands_alone(self, request: WireRequest) -> bool:
        prompt = self.prompt(request.body)
        return not prompt.tools and prompt.dialect.ends_in_question(prompt.messages)

    def read_request(self, request: WireRequest) -> tuple[Operation, Prompt | None]:
        op = fields.model_operation(self.operation, request.body, self.parameters)
        fields.structured_output(op, *self.output_format(request.body))
        prompt = self.prompt(request.body)
        messages, (role, parts) = prompt.messages, prompt.dialect
        system = prompt.system or (messages and role(messages[0]) == "system" and messages[0])
        if system and (text := text_in(parts(system))):
            op.prompt_version = prompt_version(text)
        self.read_options(op, request)
        return op, prompt if messages or prompt.system or prompt.previous else None

    def keep_content(self, call: Call, request: WireRequest) -> None:
        op, prompt = call.op, self.prompt(request.body)
        if prompt.messages:
            op.input_messages = prompt.dialect.keep(call, prompt.messages)
        if prompt.system:
            op.system_instructions = call.keep(prompt.dialect.parts(prompt.system))
        if prompt.tools:
            op.tool_definitions = call.keep(prompt.tools, tool_definitions)
        if op.output_schema:
            op.full_output_schema = call.keep(self.output_format(request.body)[1])


def as_message(content: Any, role: str = "system") -> Json | None:
    return {"role": role, "content": content} if content else None


def answered(call: Call, choices: Sequence[Choice]) -> Reply:
    """Record how each choice ended and what it said, and give the first."""
    fields.finished(call.op, [reason for _, reason in choices])
    if call.capture and (said := [_output(parts, reason) for parts, reason in choices if parts or reason]):
        call.op.output_messages = call.keep(said)
    return Reply.of(choices[0][0] if choices else [])


def _output(parts: list[Part], reason: Any) -> Json:
    message = output_message(parts, reason)
    if message["finish_reason"] == "stop" and any(part["type"] == "tool_call" for part in parts):
        message["finish_reason"] = "tool_call"  # Gemini and Ollama have no word for it
    return message
