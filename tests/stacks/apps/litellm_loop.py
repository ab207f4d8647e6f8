"""A hand-written loop on LiteLLM, whole and then streamed, beside the instrumentor of each vendor that is named."""

import json
import pkgutil
import sys

import litellm
from shop import MODEL, QUESTION, look_up

TOOLS = [{"type": "function", "function": {"name": "look_up", "parameters": {"type": "object"}}}]


def answer(model, stream):
    messages = [{"role": "user", "content": QUESTION}]
    while True:
        reply = litellm.completion(model=model, messages=messages, tools=TOOLS, stream=stream)
        message = (litellm.stream_chunk_builder(list(reply)) if stream else reply).choices[0].message
        messages.append(message.model_dump())
        for call in message.tool_calls or ():
            try:
                result = look_up(**json.loads(call.function.arguments))
            except ValueError as error:
                result = str(error)
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
        if not message.tool_calls:
            return message.content


for vendor in sys.argv[1:]:
    instrumentor = pkgutil.resolve_name(f"{vendor}.instrumentation.litellm:LiteLLMInstrumentor")()
    instrumentor.instrument()
    print(answer(MODEL, stream=False), answer("anthropic/claude-sonnet-4-5", stream=True))
    instrumentor.uninstrument()
