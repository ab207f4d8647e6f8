"""One two-tool loop, written as each library's own guide writes it, gives one tree."""

import asyncio
import json
import re
from functools import partial

import httpx
import pytest
import requests

from spanloom.semconv import attributes as A
from support import provider as scripted
from support import provider_sdks as sdks
from support import replies
from support.provider import ToolCall, Usage
from support.provider_sdks import items, result

QUESTION, ANSWER = "What is it like in Oslo?", "It is sunny in Oslo, and ten past nine."
TREE = """\
invoke_agent
  step 1: weather
    model
    execute_tool weather
      tool_result weather
  step 2: clock
    model
    execute_tool clock
      tool_result clock
  model
  answer"""
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}


def weather(city: str) -> str:
    """The weather in a city."""
    return f"sunny in {city}"


def clock(city: str) -> str:
    """The time in a city."""
    return f"9:10 in {city}"


TOOLS = {"weather": weather, "clock": clock}
FUNCTIONS = [{"type": "function", "function": {"name": name, "parameters": SCHEMA}} for name in TOOLS]


async def chat_loop(ask):
    """`ask` gives the assistant's message, in OpenAI's shape."""
    messages = [{"role": "user", "content": QUESTION}]
    while (message := await ask(messages)).get("tool_calls"):
        messages.append(message)
        for call in message["tool_calls"]:
            output = TOOLS[call["function"]["name"]](**json.loads(call["function"]["arguments"]))
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": output})
    return message["content"]


def from_deltas(deltas):
    text, calls = "", []
    for delta in deltas:
        text += delta.get("content") or ""
        for piece in delta.get("tool_calls") or ():
            function = piece["function"]
            if function.get("name"):
                calls.append({"id": piece["id"], "type": "function", "function": {**function, "arguments": ""}})
            calls[-1]["function"]["arguments"] += function.get("arguments") or ""
    return {"role": "assistant", "content": text, "tool_calls": calls}


def plain(model):
    return model.model_dump(exclude_none=True)


async def message_of(reply, stream):
    if not stream:
        return plain((await result(reply)).choices[0].message)
    return from_deltas(plain(chunk.choices[0].delta) for chunk in await items(reply) if chunk.choices)


async def on_litellm(model, routed, provider, asynchronous, stream):
    import litellm

    place = {"model": model, "api_base": provider.url, "api_key": "test"}
    if model.startswith("bedrock"):
        keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test", "aws_region_name": "us-east-1"}
        place = {"model": model, "api_base": provider.url, **keys}
    caller = litellm
    if routed:
        caller, place = litellm.Router([{"model_name": "main", "litellm_params": place}]), {"model": "main"}
    create = partial(caller.acompletion if asynchronous else caller.completion, **place, tools=FUNCTIONS, stream=stream)
    return await chat_loop(lambda messages: message_of(create(messages=messages), stream))


async def on_groq(provider, asynchronous, stream):
    async with sdks.groq(provider, asynchronous) as client:
        create = partial(client.chat.completions.create, model="openai/gpt-oss-20b", tools=FUNCTIONS, stream=stream)
        return await chat_loop(lambda messages: message_of(create(messages=messages), stream))


async def on_mistral(provider, asynchronous, stream):
    async def ask(messages):
        create = getattr(client.chat, ("stream" if stream else "complete") + "_async" * asynchronous)
        reply = create(model="mistral-small-latest", messages=messages, tools=FUNCTIONS)
        return await message_of([event.data for event in await items(reply)] if stream else reply, stream)

    async with sdks.mistral(provider) as client:
        return await chat_loop(ask)


async def on_cohere(provider, asynchronous, stream):
    async def ask(messages):
        options = {"model": replies.COHERE_MODEL, "messages": messages, "tools": FUNCTIONS}
        if not stream:
            message = plain((await result(client.chat(**options))).message)
            return {**message, "content": "".join(block["text"] for block in message.get("content", ()))}
        events = [plain(each) for each in await items(client.chat_stream(**options)) if each.type != "message-start"]
        changes = [event.get("delta", {}).get("message", {}) for event in events]
        return from_deltas(
            {"content": it.get("content", {}).get("text"), "tool_calls": "tool_calls" in it and [it["tool_calls"]]}
            for it in changes
        )

    async with sdks.cohere(provider, asynchronous) as client:
        return await chat_loop(ask)


async def on_dashscope(provider, asynchronous, stream):
    async with sdks.dashscope(provider, asynchronous) as client:
        create = partial(client.chat.completions.create, model=replies.QWEN_MODEL, tools=FUNCTIONS, stream=stream)
        return await chat_loop(lambda messages: message_of(create(messages=messages), stream))


async def on_dashscope_generation(provider, asynchronous, stream):
    import dashscope

    async def ask(messages):
        reply = (dashscope.AioGeneration if asynchronous else dashscope.Generation).call(
            replies.QWEN_MODEL,
            messages=messages,
            tools=FUNCTIONS,
            result_format="message",
            api_key="test",
            base_address=f"{provider.url}/api/v1",
            **{"stream": True, "incremental_output": True} if stream else {},
        )
        return from_deltas(
            it.output.choices[0].message for it in (await items(reply) if stream else [await result(reply)])
        )

    try:
        return await chat_loop(ask)
    finally:
        await dashscope.close_shared_aio_session()


def from_lines(lines):
    chunks = [json.loads(line[6:]) for line in lines if line.startswith("data: {")]
    return from_deltas(chunk["choices"][0]["delta"] for chunk in chunks if chunk["choices"])


async def on_httpx(provider, asynchronous, stream):
    async def ask(messages):
        body = {"model": "gpt-4o-mini", "messages": messages, "tools": FUNCTIONS, "stream": stream}
        request = client.build_request("POST", f"{provider.url}/v1/chat/completions", json=body)
        response = await result(client.send(request, stream=stream))
        if stream:
            return from_lines(await items(response.aiter_lines() if asynchronous else response.iter_lines()))
        return response.json()["choices"][0]["message"]

    client = (httpx.AsyncClient if asynchronous else httpx.Client)(verify=False)
    return await chat_loop(ask)


async def on_requests(provider, asynchronous, stream):
    def post(messages):
        body = {"model": "gpt-4o-mini", "messages": messages, "tools": FUNCTIONS, "stream": stream}
        response = requests.post(f"{provider.url}/v1/chat/completions", json=body, stream=stream)
        if stream:
            return from_lines(response.iter_lines(decode_unicode=True))
        return response.json()["choices"][0]["message"]

    return await chat_loop(
        lambda messages: asyncio.to_thread(post, messages) if asynchronous else result(post(messages))
    )


async def on_ollama(provider, asynchronous, stream):
    messages = [{"role": "user", "content": QUESTION}]
    async with sdks.ollama(provider, asynchronous) as client:
        while True:
            reply = client.chat(replies.OLLAMA_MODEL, messages, tools=[weather, clock], stream=stream)
            pieces = [each.message for each in (await items(reply) if stream else [await result(reply)])]
            text, calls = "".join(it.content for it in pieces), [call for it in pieces for call in it.tool_calls or ()]
            if not calls:
                return text
            messages.append({"role": "assistant", "content": text, "tool_calls": calls})
            for tool in (call.function for call in calls):
                messages.append({"role": "tool", "tool_name": tool.name, "content": TOOLS[tool.name](**tool.arguments)})


async def on_gemini(vertex, provider, asynchronous, stream):
    from google.genai.types import Content, Part

    contents = [Content(role="user", parts=[Part(text=QUESTION)])]
    config = {"tools": [{"function_declarations": [{"name": it, "parameters_json_schema": SCHEMA} for it in TOOLS]}]}
    async with sdks.gemini(provider, asynchronous, vertex) as client:
        while True:
            create = client.models.generate_content_stream if stream else client.models.generate_content
            reply = create(model=replies.GEMINI_MODEL, contents=contents, config=config)
            chunks = await items(reply) if stream else [await result(reply)]
            if not (calls := [call for chunk in chunks for call in chunk.function_calls or ()]):
                return "".join(chunk.text for chunk in chunks)
            outputs = [
                Part.from_function_response(name=it.name, response={"result": TOOLS[it.name](**it.args)})
                for it in calls
            ]
            contents += [*(chunk.candidates[0].content for chunk in chunks), Content(role="user", parts=outputs)]


async def on_gemini_chat(provider, asynchronous, stream):
    """The SDK runs the functions itself."""
    async with sdks.gemini(provider, asynchronous) as client:
        chat = client.chats.create(model=replies.GEMINI_MODEL, config={"tools": [weather, clock]})
        chunks = (
            await items(chat.send_message_stream(QUESTION)) if stream else [await result(chat.send_message(QUESTION))]
        )
        return "".join(part.text or "" for chunk in chunks for part in chunk.parts)


async def on_interactions(provider, asynchronous, stream):
    """Google keeps the history."""
    tools, turn = [{"type": "function", "name": it, "parameters": SCHEMA} for it in TOOLS], {"input": QUESTION}
    async with sdks.gemini(provider, asynchronous) as client:
        while True:
            reply = client.interactions.create(model=replies.GEMINI_MODEL, tools=tools, stream=stream, **turn)
            if stream:
                events = await items(reply)
                key, (step,) = events[0].interaction.id, [it.step for it in events if it.event_type == "step.start"]
                deltas = [it.delta for it in events if it.event_type == "step.delta"]
                text = "".join(it.text if it.type == "text" else it.arguments for it in deltas)
            else:
                reply = await result(reply)
                key, (step,) = reply.id, reply.steps
                text = reply.output_text or json.dumps(step.arguments)
            if step.type != "function_call":
                return text
            output = {"type": "function_result", "call_id": step.id, "result": TOOLS[step.name](**json.loads(text))}
            turn = {"input": [output], "previous_interaction_id": key}


async def on_bedrock(provider, asynchronous, stream):
    async def ask():
        if not stream:
            return (await result(client.converse(**options)))["output"]["message"]["content"][0]
        events = await items((await result(client.converse_stream(**options)))["stream"])
        deltas = [it["contentBlockDelta"]["delta"] for it in events if "contentBlockDelta" in it]
        text = "".join(it.get("text") or it["toolUse"]["input"] for it in deltas)
        starts = [it["contentBlockStart"]["start"]["toolUse"] for it in events if "contentBlockStart" in it]
        return {"toolUse": {**starts[0], "input": json.loads(text)}} if starts else {"text": text}

    messages = [{"role": "user", "content": [{"text": QUESTION}]}]
    config = {"tools": [{"toolSpec": {"name": it, "inputSchema": {"json": SCHEMA}}} for it in TOOLS]}
    options = {"modelId": replies.BEDROCK_MODEL, "messages": messages, "toolConfig": config}
    async with sdks.bedrock(provider, asynchronous) as client:
        while call := (block := await ask()).get("toolUse"):
            output = {"toolUseId": call["toolUseId"], "content": [{"text": TOOLS[call["name"]](**call["input"])}]}
            messages += {"role": "assistant", "content": [block]}, {"role": "user", "content": [{"toolResult": output}]}
    return block["text"]


def mistral_stream(*said, **options):
    """Mistral streams a tool call whole, and counts in the last chunk."""
    whole = scripted.chat(*said, **options)
    (choice,) = whole["choices"]
    return scripted.sse([{**whole, "choices": [{**choice, "delta": choice.pop("message")}]}, "[DONE]"])


CHAT, GEMINI = (scripted.chat, scripted.chat_stream), (replies.gemini, replies.gemini_stream)
CONVERSE, QWEN = (replies.converse, replies.converse_stream), (replies.dashscope, replies.dashscope_stream)
ROUTES = {
    "openai/gpt-4o-mini": ("openai", CHAT),
    "anthropic/claude-sonnet-4-5": ("anthropic", (scripted.message, scripted.message_stream)),
    f"gemini/{replies.GEMINI_MODEL}": ("gcp.gemini", GEMINI),
    f"bedrock/{replies.BEDROCK_MODEL}": ("aws.bedrock", CONVERSE),
}
LOOPS = {
    **{
        f"litellm-{model.partition('/')[0]}{'-router' * routed}": (partial(on_litellm, model, routed), *rest)
        for model, rest in ROUTES.items()
        for routed in (False, True)
    },
    "google-genai": (partial(on_gemini, False), "gcp.gemini", GEMINI),
    "google-genai-vertex": (partial(on_gemini, True), "gcp.vertex_ai", GEMINI),
    "google-genai-chat": (on_gemini_chat, "gcp.gemini", GEMINI),
    "google-genai-interactions": (on_interactions, "gcp.gemini", (replies.interaction, replies.interaction_stream)),
    "boto3": (on_bedrock, "aws.bedrock", CONVERSE),
    "ollama": (on_ollama, "ollama", (replies.ollama, replies.ollama_stream)),
    "groq": (on_groq, "groq", CHAT),
    "cohere": (on_cohere, "cohere", (replies.cohere, replies.cohere_stream)),
    "mistralai": (on_mistral, "mistral_ai", (scripted.chat, mistral_stream)),
    "dashscope": (on_dashscope, "qwen", QWEN),
    "dashscope-generation": (on_dashscope_generation, "qwen", QWEN),
    "httpx": (on_httpx, "openai", CHAT),
    "requests": (on_requests, "openai", CHAT),
}


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("asynchronous", [False, True], ids=["sync", "async"])
@pytest.mark.parametrize("library", LOOPS)
def test_the_same_tree(spans, configure, provider, library, asynchronous, stream):
    configure(snapshot_rate=1)
    loop, name, builders = LOOPS[library]
    for turn, tool in enumerate(TOOLS, 1):
        provider.queue(builders[stream](tool_calls=[ToolCall(tool, {"city": "Oslo"})], usage=Usage(100 * turn, 10)))
    provider.queue(builders[stream](ANSWER, usage=Usage(300, 20)))

    assert asyncio.run(loop(provider, asynchronous, stream)) == ANSWER

    assert re.sub(r"(chat|generate_content) \S+", "model", spans.tree()) == TREE
    assert {span.attributes[A.STATUS] for span in spans.all()} == {"success"}
    calls = [span.attributes for span in spans.of_type("llm_call")]
    assert [(it[A.INPUT_TOKENS], it[A.OUTPUT_TOKENS]) for it in calls] == [(100, 10), (200, 10), (300, 20)]
    assert {(it[A.PROVIDER], A.TIME_TO_FIRST_TOKEN in it) for it in calls} == {(name, stream)}
    for span, tool in zip(spans.of_type("tool_call"), TOOLS.values(), strict=True):
        assert json.loads(span.attributes[A.TOOL_ARGUMENTS]) == {"city": "Oslo"}
        assert tool("Oslo") in span.attributes[A.TOOL_RESULT]
    assert spans.named("answer")[0].attributes[A.OUTPUT] == ANSWER
