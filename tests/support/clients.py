"""Real SDK clients that talk to a scripted provider."""

from importlib import import_module

import anthropic
import openai

# The HTTP library of the installed SDKs: older releases use httpx.
http = import_module("httpx2" if int(openai.__version__.split(".")[0]) >= 3 else "httpx")

HI = [{"role": "user", "content": "Hi"}]
MODEL = "gpt-4o-mini"
CLAUDE = "claude-sonnet-4-5"


def openai_client(provider, asynchronous=False, **options):
    kind = openai.AsyncOpenAI if asynchronous else openai.OpenAI
    return kind(
        **{"base_url": provider.url + "/v1", "api_key": "test", "max_retries": 0, **_http(asynchronous), **options}
    )


def anthropic_client(provider, asynchronous=False, **options):
    kind = anthropic.AsyncAnthropic if asynchronous else anthropic.Anthropic
    return kind(**{"base_url": provider.url, "api_key": "test", "max_retries": 0, **_http(asynchronous), **options})


def _http(asynchronous):
    """Loading certificates for each new client would take most of a test's time; loopback needs none."""
    return {"http_client": (http.AsyncClient if asynchronous else http.Client)(verify=False)}


def function_tools(*names):
    return [{"type": "function", "function": {"name": name, "parameters": {"type": "object"}}} for name in names]
