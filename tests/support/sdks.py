"""The providers' own SDKs, with dummy credentials, talking to a scripted provider."""

import asyncio
import inspect
import json
import re
import ssl
from base64 import b64decode
from functools import cache
from urllib.parse import unquote

import boto3
import cohere
import dashscope
import groq
import httpx
import httpx2
import ollama
from botocore.config import Config
from google import genai
from google.oauth2.credentials import Credentials
from mistralai.client import Mistral

# Loading certificates for each new client would take most of a test's time; loopback needs none.
_NO_CERTIFICATES = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def _http(asynchronous, library=httpx):
    return (library.AsyncClient if asynchronous else library.Client)(verify=_NO_CERTIFICATES)


def gemini_client(provider, vertex=False):
    """`client.aio` is its async form."""
    options = {
        "base_url": provider.url,
        "client_args": {"verify": _NO_CERTIFICATES},
        "async_client_args": {"verify": _NO_CERTIFICATES, "ssl": _NO_CERTIFICATES},
    }
    project = {"vertexai": True, "project": "example", "location": "global", "credentials": Credentials("test")}
    return genai.Client(**(project if vertex else {"api_key": "test"}), http_options=options)


@cache
def _aws():
    return boto3.Session("test", "test", region_name="us-east-1")


def bedrock_client(provider, service="bedrock-runtime", attempts=1):
    return _aws().client(service, endpoint_url=provider.url, config=Config(retries={"total_max_attempts": attempts}))


def ollama_client(provider, asynchronous=False):
    return (ollama.AsyncClient if asynchronous else ollama.Client)(provider.url, verify=_NO_CERTIFICATES)


def cohere_client(provider, asynchronous=False):
    """Its methods are those of v1, and `client.v2` has the others."""
    kind = cohere.AsyncClient if asynchronous else cohere.Client
    return kind("test", base_url=provider.url, max_retries=0, httpx_client=_http(asynchronous))


def mistral_client(provider):
    return Mistral("test", server_url=provider.url, client=_http(False, httpx2), async_client=_http(True, httpx2))


def groq_client(provider, asynchronous=False):
    kind = groq.AsyncGroq if asynchronous else groq.Groq
    return kind(api_key="test", base_url=provider.url, max_retries=0, http_client=_http(asynchronous))


def dashscope_options(provider):
    """For `dashscope.Generation.call` and its like."""
    return {"api_key": "test", "base_address": provider.url + "/api/v1"}


def send(provider, sdk, path, body, asynchronous=False):
    """Makes the named SDK send a request that is given as it goes over the wire, and returns all that it answers.

    boto3 has no async form, so there it runs in a thread.
    """

    async def run():
        reply = _SENDERS[sdk](provider, path, dict(body), asynchronous)
        reply = await reply if inspect.isawaitable(reply) else reply
        if hasattr(reply, "__anext__"):
            return [event async for event in reply]
        return list(reply) if hasattr(reply, "__next__") else reply

    return asyncio.run(run())


def _gemini(provider, path, body, asynchronous):
    provider.client = client = gemini_client(provider, vertex="/projects/" in path)  # it closes when it is collected
    client = client.aio if asynchronous else client
    if path.endswith("/interactions"):
        return client.interactions.create(**body)
    model, action = re.search(r"([^/]+):(\w+)", path).groups()
    config = {"http_options": {"extra_body": body}}
    if "mbed" in action or action == "predict":
        return client.models.embed_content(model=model, contents="replaced", config=config)
    method = re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", action)
    method = "generate_content_stream" if method.startswith("stream") else method
    return getattr(client.models, method)(model=model, contents="replaced", config=config)


def _with_bytes(value):
    if isinstance(value, dict):
        return {key: b64decode(item) if key == "bytes" else _with_bytes(item) for key, item in value.items()}
    return [_with_bytes(item) for item in value] if isinstance(value, list) else value


def _bedrock(provider, path, body, asynchronous):
    if asynchronous:
        return asyncio.to_thread(_bedrock, provider, path, body, False)
    if path == "/rerank":
        return bedrock_client(provider, "bedrock-agent-runtime").rerank(**body)
    _, _, model, action = path.split("/")
    method = getattr(bedrock_client(provider), action.replace("invoke", "invoke_model").replace("-", "_"))
    reply = method(modelId=unquote(model), **({"body": json.dumps(body)} if "invoke" in action else _with_bytes(body)))
    if action == "invoke":
        return json.loads(reply["body"].read())
    return list(reply.get("stream") or reply["body"]) if "stream" in action else reply


def _ollama(provider, path, body, asynchronous):
    return getattr(ollama_client(provider, asynchronous), path.rpartition("/")[2])(**body)


def _cohere(provider, path, body, asynchronous):
    _, version, method = path.split("/")
    client = cohere_client(provider, asynchronous)
    method += "_stream" if body.pop("stream", False) else ""
    return getattr(client.v2 if version == "v2" else client, method)(**body)


def _mistral(provider, path, body, asynchronous):
    client, suffix = mistral_client(provider), "_async" if asynchronous else ""
    if path.endswith("/embeddings"):
        return getattr(client.embeddings, f"create{suffix}")(inputs=body.pop("input"), **body)
    return getattr(client.chat, ("stream" if body.get("stream") else "complete") + suffix)(**body)


def _groq(provider, path, body, asynchronous):
    arguments = {key: body.pop(key) for key in ("model", "messages", "stream") if key in body}
    return groq_client(provider, asynchronous).chat.completions.create(**arguments, extra_body=body)


def _dashscope(provider, path, body, asynchronous):
    """`stream` stands in the body here, and the SDK turns it into a header."""
    task = path.split("/")[-2]
    name = {"text-generation": "Generation", "multimodal-generation": "MultiModalConversation"}.get(task)
    given = body.pop("input")
    arguments = {**body.pop("parameters", {}), **body, **dashscope_options(provider)}
    if task == "text-embedding":
        return dashscope.TextEmbedding.call(input=given["texts"], **arguments)
    return getattr(dashscope, ("Aio" if asynchronous else "") + (name or "TextReRank")).call(**given, **arguments)


_SENDERS = {
    "gemini": _gemini,
    "bedrock": _bedrock,
    "ollama": _ollama,
    "cohere": _cohere,
    "mistral": _mistral,
    "groq": _groq,
    "dashscope": _dashscope,
}
