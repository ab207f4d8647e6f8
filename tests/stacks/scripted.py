"""A model that calls its tool twice, once in vain, and then answers."""

from support.provider import ToolCall, chat, chat_stream

ANSWER = "zebraanswer"


def reply(request):
    asked = request.json
    build = chat_stream if asked.get("stream") else chat
    tools = [tool["function"]["name"] for tool in asked.get("tools") or ()]
    if "look_up" in tools and b"zebraresult" not in request.body:
        city = "zebracity" if b"zebranowhere" in request.body else "zebranowhere"
        return build(tool_calls=[ToolCall("look_up", {"city": city})])
    if "final_answer" in tools:
        return build(tool_calls=[ToolCall("final_answer", {"answer": ANSWER})])
    return build(ANSWER)
