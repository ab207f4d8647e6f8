"""A hand-written loop, for the tracing SDKs to watch."""

import json

from shop import INSTRUCTIONS, MODEL

TOOLS = [{"type": "function", "function": {"name": "look_up", "description": "zebramanual"}}]


def answer(client, question, tool):
    messages = [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": question}]
    while True:
        said = client.chat.completions.create(model=MODEL, messages=messages, tools=TOOLS).choices[0].message
        if not said.tool_calls:
            return said.content
        messages.append(said)
        for call in said.tool_calls:
            try:
                result = tool(**json.loads(call.function.arguments))
            except ValueError as error:
                result = str(error)
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
