"""A model that calls its tool twice, once in vain, and then answers. Asked about `zebraboth`, it calls both at once."""

from support.provider import ToolCall, chat, chat_stream, message, message_stream, response, response_stream

ANSWER = "zebraanswer"
_APIS = {
    "completions": (chat, chat_stream),
    "responses": (response, response_stream),
    "messages": (message, message_stream),
}


def say(request, *args, **options):
    """A reply in the API and the manner that the request asks for."""
    whole, streamed = _APIS[request.path.partition("?")[0].rpartition("/")[2]]
    return (streamed if request.json.get("stream") else whole)(*args, **options)


def next_cities(request):
    if b"zebraresult" in request.body:
        return []
    if b"zebranowhere" in request.body:
        return ["zebracity"]
    return ["zebranowhere", "zebracity"] if b"zebraboth" in request.body else ["zebranowhere"]


def reply(request, asks=()):
    tools = [tool.get("function", tool).get("name") for tool in request.json.get("tools") or ()]
    if asks and asks[0][0] in tools:
        return say(request, tool_calls=[ToolCall(*asks.pop(0))])
    if "look_up" in tools and (cities := next_cities(request)):
        return say(request, tool_calls=[ToolCall("look_up", {"city": city}) for city in cities])
    if "final_answer" in tools:
        return say(request, tool_calls=[ToolCall("final_answer", {"answer": ANSWER})])
    return say(request, ANSWER)
