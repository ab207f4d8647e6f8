"""Real provider traffic, replayed through the real SDKs."""

import asyncio
import gc
import json
import re

import anthropic
import openai
import pytest

from support.clients import anthropic_client, openai_client
from support.provider import Reply
from support.shared import DATA, needs_data

pytestmark = needs_data
BLOCKED = {"refusal", "azure-content-filter"}
FAILED_IN_200 = {"groq-stream-error-event", "openrouter-stream-error-chunk", "azure-prompt-filter-error-in-200"}


def billed(recording, is_anthropic):
    """The counts in a reply, found by a text search that shares nothing with the adapters."""
    body = re.sub(r'"iterations":\s*\[.*?\]\s*}', "}", recording["response"]["body"])
    body = re.sub(r'"tool_usage":\s*\{.*?"web_search"', "", body, flags=re.S)

    def last(*names):
        found = re.findall(rf'"(?:{"|".join(names)})":\s*(\d+)', body)
        return int(found[-1]) if found else None

    given, produced = last("prompt_tokens", "input_tokens"), last("completion_tokens", "output_tokens")
    if given and is_anthropic:
        given += (last("cache_read_input_tokens") or 0) + (last("cache_creation_input_tokens") or 0)
    elif produced:
        produced = last("total_tokens") - given
    return (given, produced) if given != 0 else (None, None)


@pytest.mark.parametrize("asynchronous", [False, True], ids=["sync", "async"])
@pytest.mark.parametrize("path", sorted(DATA.glob("recordings/*/*.json")), ids=lambda p: f"{p.parent.name}/{p.stem}")
def test_one_model_span_with_the_billed_tokens(spans, configure, provider, path, asynchronous):
    configure(snapshot_rate=1)
    recording = json.loads(path.read_text())
    sent, got = recording["request"], recording["response"]
    provider.queue(Reply(got["body"], got["status"], got["content_type"]))
    body = dict(sent["body"])
    is_anthropic = path.parent.name == "anthropic-messages"
    client = (anthropic_client if is_anthropic else openai_client)(provider, asynchronous, timeout=30)
    if is_anthropic:
        api, needed = (client.beta if "beta" in sent["path"] else client).messages, ("messages", "max_tokens")
    elif "embeddings" in sent["path"]:
        api, needed = client.embeddings, ("input", "encoding_format")
    else:
        api = client.responses if "responses" in sent["path"] else client.chat.completions
        needed = "messages", "input"
    arguments = {key: body.pop(key) for key in ("model", "stream", *needed) if key in body}

    async def replay():
        reply = api.create(**arguments, extra_body=body)
        reply = await reply if asynchronous else reply
        if arguments.get("stream"):
            assert [chunk async for chunk in reply] if asynchronous else list(reply)

    failed = got["status"] >= 400 or path.stem in FAILED_IN_200
    if failed and "in-200" not in path.stem:
        with pytest.raises((openai.APIError, anthropic.APIError)):
            asyncio.run(replay())
        gc.collect()  # openai 1 leaves a failed stream open
    else:
        asyncio.run(replay())

    (span,) = spans.of_type("llm_call")
    attributes = span.attributes
    status = (
        "failed" if failed else "blocked" if path.stem in BLOCKED else "pending" if "queued" in path.stem else "success"
    )
    assert (attributes["spanloom.status"], span.status_code) == (status, 2 if failed else 0)
    tokens = attributes.get("gen_ai.usage.input_tokens"), attributes.get("gen_ai.usage.output_tokens")
    assert tokens == billed(recording, is_anthropic)
    assert len([each for each in spans.all() if "gen_ai.request.model" in each.attributes]) == 1
    if status == "success" and "embeddings" not in sent["path"]:
        assert all(message["parts"] for message in json.loads(attributes["gen_ai.output.messages"]))
