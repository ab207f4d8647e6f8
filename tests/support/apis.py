"""Requests and replies in each wire format: one conversation written for every API, and the calls that are none."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field

from support import provider, replies
from support.wire import send

GEMINI = "https://generativelanguage.googleapis.com/v1beta"
VERTEX = "https://us-east5-aiplatform.googleapis.com/v1/projects/example/locations/us-east5"
BEDROCK = "https://bedrock-runtime.us-east-1.amazonaws.com"
OLLAMA = "http://localhost:11434"
COHERE = "https://api.cohere.com"
DASHSCOPE = "https://dashscope.aliyuncs.com/api/v1/services"
MISTRAL = "https://api.mistral.ai/v1"
OPENAI = "https://api.openai.com/v1"
CLAUDE_ON_BEDROCK = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"
SYSTEM = "Be brief."
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
TOOLS = ("weather", "clock")


@dataclass(frozen=True)
class Api:
    """A history is a list of turns: a question, a list of `ToolCall`s, or a list of pairs of a call and its result."""

    provider: str
    model: str
    url: str
    body: Callable
    whole: Callable
    streamed: Callable
    stream_url: str | None = None
    stream_headers: dict = field(default_factory=dict)
    operation: str = "chat"

    def request(self, history, tools=(), stream=False):
        body = self.body(self.model, history, tools)
        return body if self.stream_url or self.stream_headers else {**body, "stream": stream}

    def send(self, body, reply, stream=False):
        url = (self.stream_url or self.url) if stream else self.url
        send(url.format(model=self.model), body, reply, headers=self.stream_headers if stream else None)

    def call(self, history, *said, tools=(), stream=False, **options):
        reply = (self.streamed if stream else self.whole)(*said, **options)
        self.send(self.request(history, tools, stream), reply, stream)


def _turns(history, question, calls, results):
    messages = []
    for turn in history:
        write = question if isinstance(turn, str) else results if isinstance(turn[0], tuple) else calls
        messages += made if isinstance(made := write(turn), list) else [made]
    return messages


def _gemini(model, history, tools):
    contents = _turns(
        history,
        lambda text: {"role": "user", "parts": [{"text": text}]},
        lambda calls: {
            "role": "model",
            "parts": [{"functionCall": {"name": c.name, "args": c.arguments}} for c in calls],
        },
        lambda pairs: {
            "role": "user",
            "parts": [{"functionResponse": {"name": call.name, "response": {"result": it}}} for call, it in pairs],
        },
    )
    declared = [{"functionDeclarations": [{"name": name, "parametersJsonSchema": SCHEMA} for name in tools]}]
    return {
        "contents": contents,
        "systemInstruction": {"parts": [{"text": SYSTEM}], "role": "user"},
        "generationConfig": {"temperature": 0.5, "maxOutputTokens": 64},
        **({"tools": declared} if tools else {}),
    }


def _interaction(model, history, tools):
    steps = _turns(
        history,
        lambda text: {"type": "user_input", "content": [{"type": "text", "text": text}]},
        lambda calls: [{"type": "function_call", "id": c.id, "name": c.name, "arguments": c.arguments} for c in calls],
        lambda pairs: [{"type": "function_result", "call_id": call.id, "result": it} for call, it in pairs],
    )
    return {
        "model": model,
        "input": steps,
        "system_instruction": SYSTEM,
        "generation_config": {"temperature": 0.5, "max_output_tokens": 64},
        "tools": [{"type": "function", "name": name, "parameters": SCHEMA} for name in tools],
    }


def _converse(model, history, tools):
    messages = _turns(
        history,
        lambda text: {"role": "user", "content": [{"text": text}]},
        lambda calls: {
            "role": "assistant",
            "content": [{"toolUse": {"toolUseId": c.id, "name": c.name, "input": c.arguments}} for c in calls],
        },
        lambda pairs: {
            "role": "user",
            "content": [{"toolResult": {"toolUseId": call.id, "content": [{"text": it}]}} for call, it in pairs],
        },
    )
    specs = [{"toolSpec": {"name": name, "inputSchema": {"json": SCHEMA}}} for name in tools]
    return {
        "messages": messages,
        "system": [{"text": SYSTEM}, {"cachePoint": {"type": "default"}}],
        "inferenceConfig": {"temperature": 0.5, "maxTokens": 64},
        **({"toolConfig": {"tools": specs}} if tools else {}),
    }


def _claude(model, history, tools):
    messages = _turns(
        history,
        lambda text: {"role": "user", "content": text},
        lambda calls: {
            "role": "assistant",
            "content": [{"type": "tool_use", "id": c.id, "name": c.name, "input": c.arguments} for c in calls],
        },
        lambda pairs: {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": call.id, "content": it} for call, it in pairs],
        },
    )
    tools = [{"name": name, "input_schema": SCHEMA} for name in tools]
    options = {"anthropic_version": "2023-05-31", "temperature": 0.5, "max_tokens": 64}
    return {"messages": messages, "system": SYSTEM, "tools": tools, **options}


def _functions(tools):
    return [{"type": "function", "function": {"name": name, "parameters": SCHEMA}} for name in tools]


def _chat(model, history, tools):
    messages = _turns(
        history,
        lambda text: {"role": "user", "content": text},
        lambda calls: {"role": "assistant", "tool_calls": replies.functions(calls)},
        lambda pairs: [{"role": "tool", "tool_call_id": call.id, "content": it} for call, it in pairs],
    )
    messages.insert(0, {"role": "system", "content": SYSTEM})
    return {"model": model, "messages": messages, "tools": _functions(tools), "temperature": 0.5, "max_tokens": 64}


def _ollama(model, history, tools):
    messages = _turns(
        history,
        lambda text: {"role": "user", "content": text},
        lambda calls: {
            "role": "assistant",
            "tool_calls": [{"function": {"name": c.name, "arguments": c.arguments}} for c in calls],
        },
        lambda pairs: [{"role": "tool", "tool_name": call.name, "content": it} for call, it in pairs],
    )
    messages.insert(0, {"role": "system", "content": SYSTEM})
    options = {"temperature": 0.5, "num_predict": 64}
    return {"model": model, "messages": messages, "tools": _functions(tools), "options": options}


def _cohere_v1(model, history, tools):
    def named(call):
        return {"name": call.name, "parameters": call.arguments}

    *earlier, last = _turns(
        history,
        lambda text: {"role": "USER", "message": text},
        lambda calls: {"role": "CHATBOT", "tool_calls": [named(call) for call in calls]},
        lambda pairs: {
            "role": "TOOL",
            "tool_results": [{"call": named(c), "outputs": [{"result": it}]} for c, it in pairs],
        },
    )
    return {
        "model": model,
        "message": last.get("message", ""),
        "tool_results": last.get("tool_results"),
        "chat_history": earlier,
        "preamble": SYSTEM,
        "tools": [{"name": name, "parameter_definitions": SCHEMA} for name in tools],
        "temperature": 0.5,
        "max_tokens": 64,
    }


def _dashscope(incremental):
    def body(model, history, tools):
        options = _chat(model, history, tools)
        given = {"model": options.pop("model"), "input": {"messages": options.pop("messages")}}
        return {**given, "parameters": {**options, "incremental_output": incremental}}

    return body


def _invoked(build):
    return lambda *said, **options: replies.invoke(build(*said, **options), options.get("usage", provider.USAGE))


def _invoked_stream(events):
    def reply(*said, **options):
        return replies.invoke_stream(events(*said, **options), options.get("usage", provider.USAGE))

    return reply


def _events_of(stream):
    def events(*said, **options):
        data = [piece.partition("data: ")[2].strip() for piece in stream(*said, **options).body]
        return [json.loads(each) for each in data if each != "[DONE]"]

    return events


def _nova_events(*said, **options):
    return [{name: payload} for name, payload in replies.converse_events(*said, **options)]


def _as_array(*said, **options):
    items = [json.dumps(event, indent=2) for event in replies.gemini_events(*said, **options)]
    return provider.Reply(["[" + items[0], *(f"\n,\r\n{item}" for item in items[1:]), "\n]"])


def _on_bedrock(model, body, whole, events):
    urls = f"{BEDROCK}/model/{{model}}/invoke", f"{BEDROCK}/model/{{model}}/invoke-with-response-stream"
    return Api("aws.bedrock", model, urls[0], body, _invoked(whole), _invoked_stream(events), urls[1])


def _on_google(name, base, streamed):
    urls = f"{base}/models/{{model}}:generateContent", f"{base}/models/{{model}}:streamGenerateContent"
    return Api(name, replies.GEMINI_MODEL, urls[0], _gemini, replies.gemini, streamed, urls[1], {}, "generate_content")


def _on_dashscope(incremental):
    def streamed(*said, **options):
        return replies.dashscope_stream(*said, incremental=incremental, **options)

    url, headers = f"{DASHSCOPE}/aigc/text-generation/generation", {"X-DashScope-SSE": "enable"}
    return Api("qwen", replies.QWEN_MODEL, url, _dashscope(incremental), replies.dashscope, streamed, None, headers)


# fmt: off
APIS = {
    "openai": Api("openai", "gpt-4o-mini", f"{OPENAI}/chat/completions", _chat, provider.chat, provider.chat_stream),
    "gemini": _on_google("gcp.gemini", GEMINI, replies.gemini_stream),
    "vertex": _on_google("gcp.vertex_ai", f"{VERTEX}/publishers/google", _as_array),
    "interactions": Api("gcp.gemini", replies.GEMINI_MODEL, f"{GEMINI}/interactions", _interaction,
                        replies.interaction, replies.interaction_stream, operation="generate_content"),
    "claude-on-vertex": Api("gcp.vertex_ai", "claude-sonnet-4-5@20250929",
                            f"{VERTEX}/publishers/anthropic/models/{{model}}:rawPredict", _claude,
                            provider.message, provider.message_stream),
    "converse": Api("aws.bedrock", replies.BEDROCK_MODEL, f"{BEDROCK}/model/{{model}}/converse", _converse,
                    lambda *said, **options: replies.invoke(replies.converse(*said, **options)),
                    replies.converse_stream, f"{BEDROCK}/model/{{model}}/converse-stream"),
    "claude-on-bedrock": _on_bedrock(CLAUDE_ON_BEDROCK, _claude, provider.message, _events_of(provider.message_stream)),
    "nova-on-bedrock": _on_bedrock(replies.BEDROCK_MODEL, _converse, replies.converse, _nova_events),
    "chat-on-bedrock": _on_bedrock("openai.gpt-oss-20b-1:0", lambda model, *rest: _chat(None, *rest), provider.chat,
                                   _events_of(provider.chat_stream)),
    "ollama": Api("ollama", replies.OLLAMA_MODEL, f"{OLLAMA}/api/chat", _ollama, replies.ollama, replies.ollama_stream),
    "cohere": Api("cohere", replies.COHERE_MODEL, f"{COHERE}/v2/chat", _chat, replies.cohere, replies.cohere_stream),
    "cohere-v1": Api("cohere", replies.COHERE_MODEL, f"{COHERE}/v1/chat", _cohere_v1, replies.cohere_v1,
                     replies.cohere_v1_stream),
    "dashscope": _on_dashscope(incremental=True),
    "dashscope-cumulative": _on_dashscope(incremental=False),
}
# fmt: on

VECTOR = [0.25, -0.5, 0.125]
PNG = "aGVsbG8h"  # six bytes
DOCUMENTS = ["Refunds take five working days to arrive.", "Shipping is free above fifty euros."]
_RANKED = [{"index": 1, "relevance_score": 0.75}, {"index": 0, "relevance_score": 0.25}]
_SOURCES = [{"type": "INLINE", "inlineDocumentSource": {"textDocument": {"text": text}}} for text in DOCUMENTS]
_RERANKER = {"modelConfiguration": {"modelArn": "arn:aws:bedrock:us-west-2::foundation-model/amazon.rerank-v1:0"}}
_BILLED = {"billed_units": {"input_tokens": 12, "output_tokens": 5}}
_IMAGE_USAGE = {"input_tokens": 12, "output_tokens": 1000, "input_tokens_details": {"text_tokens": 12}}
_AUDIO_USAGE = {"input_tokens": 120, "output_tokens": 5, "input_token_details": {"audio_tokens": 100}}
_UPLOAD = {"mime_type": "audio/wav", "size": 4000}


def _invoke(model, body, reply, usage=provider.USAGE):
    if isinstance(reply, list):
        return f"{BEDROCK}/model/{model}/invoke-with-response-stream", body, replies.invoke_stream(reply, usage)
    return f"{BEDROCK}/model/{model}/invoke", body, replies.invoke(reply, usage)


# The address, the request and the reply of each call that is no conversation. A text is "Hi there" to a prompt "Go".
# fmt: off
COMPLETIONS = {
    "llama": _invoke("meta.llama3-8b-instruct-v1:0", {"prompt": "Go", "max_gen_len": 64},
                     {"generation": "Hi there", "stop_reason": "stop"}),
    "llama-stream": _invoke("meta.llama3-8b-instruct-v1:0", {"prompt": "Go", "max_gen_len": 64},
                            [{"generation": "Hi", "stop_reason": None},
                             {"generation": " there", "stop_reason": "stop"}]),
    "titan": _invoke("amazon.titan-text-express-v1", {"inputText": "Go", "textGenerationConfig": {"maxTokenCount": 64}},
                     {"results": [{"outputText": "Hi there", "completionReason": "FINISH"}]}),
    "titan-stream": _invoke("amazon.titan-text-express-v1",
                            {"inputText": "Go", "textGenerationConfig": {"maxTokenCount": 64}},
                            [{"outputText": "Hi", "index": 0}, {"outputText": " there", "completionReason": "FINISH"}]),
    "mistral": _invoke("mistral.mistral-7b-instruct-v0:2", {"prompt": "Go", "max_tokens": 64},
                       {"outputs": [{"text": "Hi there", "stop_reason": "stop"}]}),
    "mistral-stream": _invoke("mistral.mistral-7b-instruct-v0:2", {"prompt": "Go", "max_tokens": 64},
                              [{"outputs": [{"text": "Hi"}]},
                               {"outputs": [{"text": " there", "stop_reason": "stop"}]}]),
    "mistral-chat-stream": _invoke("mistral.mistral-large-2407-v1:0",
                                   {"messages": [{"role": "user", "content": "Go"}], "max_tokens": 64},
                                   [{"choices": [{"index": 0, "message": {"content": "Hi"}, "stop_reason": None}]},
                                    {"choices": [{"message": {"content": " there"}, "stop_reason": "stop"}]}]),
    "command": _invoke("cohere.command-text-v14", {"prompt": "Go", "max_tokens": 64},
                       {"id": "1", "generations": [{"text": "Hi there", "finish_reason": "COMPLETE"}]}),
    "command-r": _invoke("cohere.command-r-v1:0", {"message": "Go", "max_tokens": 64},
                         {"response_id": "1", "text": "Hi there", "finish_reason": "COMPLETE"}),
    "jurassic": _invoke("ai21.j2-mid-v1", {"prompt": "Go", "maxTokens": 64},
                        {"completions": [{"data": {"text": "Hi there"}, "finishReason": {"reason": "endoftext"}}]}),
    "claude-2": _invoke("anthropic.claude-v2", {"prompt": "Go", "max_tokens_to_sample": 64},
                        {"completion": "Hi there", "stop_reason": "stop_sequence"}),
    "ollama": (f"{OLLAMA}/api/generate", {"model": "qwen3", "prompt": "Go", "options": {"num_predict": 64}},
               replies.json_lines([{"model": "qwen3", "response": "Hi", "done": False},
                                   {"model": "qwen3", "response": " there", "done": True, "done_reason": "stop",
                                    "context": [1, 2], "prompt_eval_count": 12, "eval_count": 5}])),
    "cohere": (f"{COHERE}/v1/generate", {"model": "command", "prompt": "Go", "max_tokens": 64},
               {"id": "1", "generations": [{"text": "Hi there", "finish_reason": "COMPLETE"}], "meta": _BILLED}),
    "cohere-stream": (f"{COHERE}/v1/generate", {"model": "command", "prompt": "Go", "max_tokens": 64, "stream": True},
                      replies.json_lines([{"text": "Hi"}, {"text": " there"},
                                          {"is_finished": True, "finish_reason": "COMPLETE",
                                           "response": {"id": "1", "generations": [], "meta": _BILLED}}])),
    "mistral-fim": (f"{MISTRAL}/fim/completions", {"model": "codestral-latest", "prompt": "Go", "max_tokens": 64},
                    provider.chat("Hi there")),
    "dashscope": (f"{DASHSCOPE}/aigc/text-generation/generation",
                  {"model": "qwen-turbo", "input": {"prompt": "Go"}, "parameters": {"max_tokens": 64}},
                  {"output": {"text": "Hi there", "finish_reason": "stop"},
                   "usage": {"input_tokens": 12, "output_tokens": 5}}),
}
EMBEDDINGS = {
    "gemini": (f"{GEMINI}/models/gemini-embedding-001:batchEmbedContents",
               {"requests": [{"model": "models/gemini-embedding-001", "content": {"parts": [{"text": "Go"}]}}]},
               {"embeddings": [{"values": VECTOR}], "usageMetadata": {"promptTokenCount": 12}}),
    "vertex": (f"{VERTEX}/publishers/google/models/gemini-embedding-001:predict", {"instances": [{"content": "Go"}]},
               {"predictions": [{"embeddings": {"values": VECTOR, "statistics": {"token_count": n}}} for n in (5, 7)]}),
    "titan": _invoke("amazon.titan-embed-text-v2:0", {"inputText": "Go"}, {"embedding": VECTOR}, provider.Usage(12, 0)),
    "cohere-on-bedrock": _invoke("cohere.embed-v4:0", {"texts": ["Go"]}, {"embeddings": {"float": [VECTOR]}},
                                 provider.Usage(12, 0)),
    "ollama": (f"{OLLAMA}/api/embed", {"model": "all-minilm", "input": ["Go"]},
               {"embeddings": [VECTOR], "prompt_eval_count": 12}),
    "cohere": (f"{COHERE}/v2/embed", {"model": "embed-v4.0", "texts": ["Go"]},
               {"embeddings": {"float": [VECTOR]}, "meta": {"billed_units": {"input_tokens": 12}}}),
    "dashscope": (f"{DASHSCOPE}/embeddings/text-embedding/text-embedding",
                  {"model": "text-embedding-v4", "input": {"texts": ["Go"]}},
                  {"output": {"embeddings": [{"embedding": VECTOR}]}, "usage": {"total_tokens": 12}}),
}
RERANKS = {
    "cohere": (f"{COHERE}/v2/rerank", {"model": "rerank-v3.5", "query": "Go", "documents": DOCUMENTS, "top_n": 2},
               {"id": "1", "results": _RANKED, "meta": {"billed_units": {"search_units": 1}}}),
    "voyage": ("https://api.voyageai.com/v1/rerank",
               {"model": "rerank-2", "query": "Go", "documents": DOCUMENTS, "top_k": 2},
               {"data": _RANKED, "usage": {"total_tokens": 12}}),
    "dashscope": (f"{DASHSCOPE}/rerank/text-rerank/text-rerank",
                  {"model": "gte-rerank", "input": {"query": "Go", "documents": DOCUMENTS}, "parameters": {"top_n": 2}},
                  {"output": {"results": _RANKED}, "usage": {"total_tokens": 12}}),
    "bedrock": ("https://bedrock-agent-runtime.us-west-2.amazonaws.com/rerank",
                {"queries": [{"textQuery": {"text": "Go"}}], "sources": _SOURCES,
                 "rerankingConfiguration": {"bedrockRerankingConfiguration": {**_RERANKER, "numberOfResults": 2}}},
                {"results": [{"index": it["index"], "relevanceScore": it["relevance_score"]} for it in _RANKED]}),
    "invoke": _invoke("cohere.rerank-v3-5:0",
                      {"query": "Go", "documents": [{"text": it} for it in DOCUMENTS], "top_n": 2},
                      {"results": _RANKED}, provider.Usage(0, 0)),
}
IMAGES = {
    "openai": (f"{OPENAI}/images/generations", {"model": "gpt-image-1", "prompt": "Go"},
               {"data": [{"b64_json": PNG}], "output_format": "png", "usage": _IMAGE_USAGE}),
    "openai-stream": (f"{OPENAI}/images/generations", {"model": "gpt-image-1", "prompt": "Go", "stream": True},
                      provider.sse([{"type": "image_generation.partial_image", "b64_json": "aGk="},
                                    {"type": "image_generation.completed", "b64_json": PNG, "usage": _IMAGE_USAGE}])),
    "imagen": (f"{GEMINI}/models/imagen-4.0-generate-001:predict", {"instances": [{"prompt": "Go"}]},
               {"predictions": [{"bytesBase64Encoded": PNG, "mimeType": "image/png"}]}),
    "stability": _invoke("stability.stable-diffusion-xl-v1", {"text_prompts": [{"text": "Go"}]},
                         {"artifacts": [{"base64": PNG}]}, provider.Usage(0, 0)),
    "nova-canvas": _invoke("amazon.nova-canvas-v1:0", {"taskType": "TEXT_IMAGE", "textToImageParams": {"text": "Go"}},
                           {"images": [PNG]}, provider.Usage(0, 0)),
}
AUDIO = {
    "mistral-speech": (f"{MISTRAL}/audio/speech", {"model": "voxtral-mini-tts", "input": "Go"}, {"audio_data": PNG}),
    "mistral-speech-stream": (f"{MISTRAL}/audio/speech", {"model": "voxtral-mini-tts", "input": "Go", "stream": True},
                              provider.sse([{"type": "speech.audio.delta", "audio_data": PNG},
                                            {"type": "speech.audio.done", "usage": {"prompt_tokens": 12}}])),
    "whisper": (f"{OPENAI}/audio/transcriptions", {"model": "whisper-1", "file": _UPLOAD},
                {"text": "Hi there", "usage": {"type": "duration", "seconds": 30}}),
    "transcribe-stream": (f"{OPENAI}/audio/transcriptions",
                          {"model": "gpt-4o-transcribe", "file": _UPLOAD, "stream": "true"},
                          provider.sse([{"type": "transcript.text.delta", "delta": "Hi"},
                                        {"type": "transcript.text.done", "text": "Hi there", "usage": _AUDIO_USAGE}])),
    "speech-stream": (f"{OPENAI}/audio/speech", {"model": "gpt-4o-mini-tts", "input": "Go", "stream_format": "sse"},
                      provider.sse([{"type": "speech.audio.delta", "audio": PNG},
                                    {"type": "speech.audio.done",
                                     "usage": {"input_tokens": 12, "output_tokens": 100}}])),
}
# fmt: on
_KINDS = {"completion": COMPLETIONS, "embeddings": EMBEDDINGS, "rerank": RERANKS, "image": IMAGES, "audio": AUDIO}
OTHER_CALLS = {f"{kind}-{name}": call for kind, calls in _KINDS.items() for name, call in calls.items()}
