"""Which provider is behind an OpenAI-compatible address."""

from typing import Any

from spanloom.semconv.providers import provider_at

_VLLM_KEYS = frozenset(("prompt_logprobs", "prompt_token_ids", "kv_transfer_params"))


def of_client(client: Any) -> str:
    is_azure = any("Azure" in kind.__name__ for kind in type(client).__mro__)
    return provider_at(client._base_url.host, client._base_url.port) or ("azure.ai.openai" if is_azure else "openai")


def of_reply(body: dict[str, Any], choice: dict[str, Any]) -> str:
    """For a server on an address of the user's own: the marks that it leaves on its replies."""
    fingerprint = body.get("system_fingerprint")
    if fingerprint == "fp_ollama":
        return "ollama"
    if "stop_reason" in choice or not _VLLM_KEYS.isdisjoint(body) or str(fingerprint).startswith("vllm"):
        return "vllm"
    if "x_groq" in body:
        return "groq"
    if "native_finish_reason" in choice:
        return "openrouter"
    if "prompt_filter_results" in body:
        return "azure.ai.openai"
    if "prompt_cache_hit_tokens" in (body.get("usage") or ()):
        return "deepseek"
    return "gcp.gemini" if "extra_content" in (choice.get("message") or ()) else "openai"
