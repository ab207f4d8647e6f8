"""Real traffic in the providers' own formats, replayed through their SDKs. tests/models has the rest."""

import asyncio
import json
import re
from base64 import b64decode
from urllib.parse import unquote

import pytest

from spanloom.semconv import attributes as A
from support import provider_sdks as sdks
from support.provider import Reply
from support.provider_sdks import items, result
from support.shared import DATA, needs_data

pytestmark = needs_data


async def gemini(provider, asynchronous, path, body):
    model, method = re.search(r"models/(.+):(\w+)", path).groups()
    async with sdks.gemini(provider, asynchronous, vertex="/projects/" in path) as client:
        models, config = client.models, {"http_options": {"extra_body": body}}
        call = {"generateContent": models.generate_content, "countTokens": models.count_tokens}.get(method)
        if method == "streamGenerateContent":
            await items(models.generate_content_stream(model=model, contents="-", config=config))
        else:
            await result((call or models.embed_content)(model=model, contents="-", config=config))


async def bedrock(provider, asynchronous, path, body):
    _, _, model, action = map(unquote, path.split("/"))
    async with sdks.bedrock(provider, asynchronous) as client:
        if action.startswith("converse"):
            reply = await result(getattr(client, action.replace("-", "_"))(modelId=model, **body))
            await items(reply.get("stream", ()))
        elif action == "invoke":
            await result((await result(client.invoke_model(modelId=model, body=json.dumps(body))))["body"].read())
        else:
            reply = await result(client.invoke_model_with_response_stream(modelId=model, body=json.dumps(body)))
            await items(reply["body"])


async def cohere(provider, asynchronous, path, body):
    async with sdks.cohere(provider, asynchronous) as client:
        if body.pop("stream", False):
            await items(client.chat_stream(**body))
        else:
            await result(getattr(client, path.rpartition("/")[2])(**body))


async def ollama(provider, asynchronous, path, body):
    async with sdks.ollama(provider, asynchronous) as client:
        reply = getattr(client, path.rpartition("/")[2])(**body)
        await (items if body.get("stream") else result)(reply)


async def mistral(provider, asynchronous, path, body):
    suffix = "_async" * asynchronous
    async with sdks.mistral(provider) as client:
        if "input" in body:
            await result(getattr(client.embeddings, f"create{suffix}")(model=body["model"], inputs=body["input"]))
        elif body.get("stream"):
            await items(getattr(client.chat, f"stream{suffix}")(**body))
        else:
            await result(getattr(client.chat, f"complete{suffix}")(**body))


REPLAY = {each.__name__: each for each in (gemini, bedrock, cohere, ollama, mistral)}
PROVIDERS = {"gemini": "gcp.gemini", "bedrock": "aws.bedrock", "mistral": "mistral_ai"}
# The names whose last values add up to the input, the output and the cache's reads. `a|b` are two names of one count.
_READ = "cacheReadInputTokens|cacheReadInputTokenCount|cache_read_input_tokens"
_WRITTEN = "cacheWriteInputTokens|cacheWriteInputTokenCount|cache_creation_input_tokens"
BILLED = {
    "gemini": (
        "promptTokenCount toolUsePromptTokenCount",
        "candidatesTokenCount thoughtsTokenCount",
        "cachedContentTokenCount",
    ),
    "bedrock": (
        f"inputTokens|inputTokenCount|input_tokens|prompt_token_count|inputTextTokenCount {_READ} {_WRITTEN}",
        "outputTokens|outputTokenCount|output_tokens|generation_token_count|tokenCount|totalOutputTextTokenCount",
        _READ,
    ),
    "cohere": ("input_tokens", "output_tokens", ""),
    "ollama": ("prompt_eval_count", "eval_count", ""),
    "mistral": ("prompt_tokens", "completion_tokens", "cached_tokens|num_cached_tokens"),
}


def billed(name, data):
    """The counts in a reply, found by a text search that shares nothing with the formats."""
    text = data.decode(errors="replace")
    text += "".join(b64decode(chunk).decode() for chunk in re.findall(r'"bytes":"([^"]+)"', text))
    if name == "cohere":
        text = "".join(re.findall(r'"billed_units":\s*\{.*?\}', text, re.S))

    def last(names):
        return int([0, *re.findall(rf'"(?:{names})":\s*(\d+)', text)][-1])

    return [sum(map(last, terms.split())) for terms in BILLED[name]]


@pytest.mark.parametrize("asynchronous", [False, True], ids=["sync", "async"])
@pytest.mark.parametrize(
    "path", sorted(DATA.glob("recordings/*/*/*.json")), ids=lambda path: "/".join(path.with_suffix("").parts[-3:])
)
def test_one_span_with_the_billed_tokens(spans, configure, provider, path, asynchronous):
    configure(snapshot_rate=1)
    name, recording = path.parts[-3], json.loads(path.read_text())
    sent, got = recording["request"], recording["response"]
    data = b64decode(got["body_base64"]) if "body_base64" in got else got["body"].encode()
    provider.queue(Reply(data, got["status"], got["content_type"]))
    replay = REPLAY[name](provider, asynchronous, sent["path"], sent["body"])
    if failed := got["status"] >= 400:
        with pytest.raises(Exception) as raised:
            asyncio.run(replay)
    else:
        asyncio.run(replay)

    assert len(provider.requests) == 1
    if path.stem == "count-tokens":  # no model runs, and nothing is billed
        assert spans.all() == []
        return
    (span,) = [each for each in spans.all() if A.REQUEST_MODEL in each.attributes]
    attributes = span.attributes
    status = "failed" if failed else "blocked" if re.search("block|guardrail", path.stem) else "success"
    assert (attributes[A.STATUS], span.status_code) == (status, 2 if failed else 0)
    assert attributes[A.PROVIDER] == ("gcp.vertex_ai" if "vertex" in path.stem else PROVIDERS.get(name, name))
    assert attributes[A.SPAN_TYPE] == ("rag_query" if path.stem == "rerank" else "llm_call")
    counts = [attributes.get(key, 0) for key in (A.INPUT_TOKENS, A.OUTPUT_TOKENS, A.CACHE_READ_TOKENS)]
    assert counts == billed(name, data)
    assert len(spans.named("security_event content_filter")) == (status == "blocked")
    if failed:
        assert attributes[A.HTTP_STATUS] == got["status"]
        assert attributes[A.ERROR_TYPE] == (str(got["status"]) if name == "cohere" else raised.typename)
    elif status == "success" and not re.search("embed|rerank", path.stem):
        (said,) = json.loads(attributes[A.OUTPUT_MESSAGES])
        assert said["parts"] or path.stem == "max-tokens-all-thinking"
        assert attributes[A.FINISH_REASONS] and json.loads(attributes[A.INPUT_MESSAGES])[-1]["parts"]
        assert (A.TIME_TO_FIRST_TOKEN in attributes) == ("stream" in f"{path.parent.name}/{path.stem}")
