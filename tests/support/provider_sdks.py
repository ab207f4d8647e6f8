"""The other providers' SDKs, pointed at a scripted provider, and one way to call them sync or async."""

from contextlib import AsyncExitStack, asynccontextmanager
from functools import cache
from inspect import isawaitable

AWS = {"aws_access_key_id": "test", "aws_secret_access_key": "test", "region_name": "us-east-1"}


async def result(value):
    return await value if isawaitable(value) else value


async def items(stream):
    if hasattr(stream, "__next__"):  # LiteLLM's has both protocols, and only one works
        return list(stream)
    stream = await result(stream)
    return [each async for each in stream] if hasattr(stream, "__aiter__") else list(stream)


@asynccontextmanager
async def _closing(client):
    async with AsyncExitStack() as stack:
        if hasattr(client, "__aenter__") and not hasattr(client, "__enter__"):
            await stack.enter_async_context(client)
        yield client


def gemini(provider, asynchronous=False, vertex=False):
    from google import genai
    from google.oauth2.credentials import Credentials

    place = {"vertexai": True, "project": "example", "location": "global", "credentials": Credentials("test")}
    client = genai.Client(**place if vertex else {"api_key": "test"}, http_options={"base_url": provider.url})
    if asynchronous:
        client.aio.owner = client  # which closes both when it is collected
    return _closing(client.aio if asynchronous else client)


@cache
def _aws_session(asynchronous):
    if asynchronous:
        import aiobotocore.session

        return aiobotocore.session.get_session().create_client
    import boto3

    return boto3.Session().client


def bedrock(provider, asynchronous=False, service="bedrock-runtime"):
    client = _aws_session(asynchronous)(service, endpoint_url=provider.url, **AWS)
    return client if asynchronous else _closing(client)


def ollama(provider, asynchronous=False):
    from ollama import AsyncClient, Client

    return _closing((AsyncClient if asynchronous else Client)(provider.url, verify=False))


def groq(provider, asynchronous=False):
    from groq import AsyncGroq, Groq

    return _closing((AsyncGroq if asynchronous else Groq)(base_url=provider.url, api_key="test", max_retries=0))


def cohere(provider, asynchronous=False, version="V2"):
    import cohere

    return _closing(getattr(cohere, f"{'Async' * asynchronous}Client{version}")("test", base_url=provider.url))


def mistral(provider, asynchronous=False):
    from mistralai.client import Mistral

    return _closing(Mistral(api_key="test", server_url=provider.url))


def dashscope(provider, asynchronous=False, protocol="native"):
    from dashscope import AsyncClient, Client

    kind = AsyncClient if asynchronous else Client
    return _closing(kind(api_key="test", base_url=f"{provider.url}/api/v1", protocol=protocol, max_retries=0))
