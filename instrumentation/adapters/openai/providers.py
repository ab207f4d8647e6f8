"""Which provider is behind an OpenAI-compatible address."""

from typing import Any

_OF_DOMAIN = {
    "api.openai.com": "openai",
    "openai.azure.com": "azure.ai.openai",
    "cognitiveservices.azure.com": "azure.ai.openai",
    "services.ai.azure.com": "azure.ai.inference",
    "anthropic.com": "anthropic",
    "amazonaws.com": "aws.bedrock",
    "api.aws": "aws.bedrock",
    "generativelanguage.googleapis.com": "gcp.gemini",
    "aiplatform.googleapis.com": "gcp.vertex_ai",
    "deepseek.com": "deepseek",
    "aliyuncs.com": "qwen",
    "groq.com": "groq",
    "openrouter.ai": "openrouter",
    "mistral.ai": "mistral_ai",
    "cohere.ai": "cohere",
    "cohere.com": "cohere",
    "perplexity.ai": "perplexity",
    "x.ai": "x_ai",
    "moonshot.cn": "moonshot_ai",
    "moonshot.ai": "moonshot_ai",
    "bigmodel.cn": "zhipuai",
    "z.ai": "zai",
    "minimax.io": "minimax",
    "minimaxi.com": "minimax",
    "volces.com": "volcengine",
    "siliconflow.cn": "siliconflow",
    "together.xyz": "together",
    "together.ai": "together",
    "fireworks.ai": "fireworks",
    "cerebras.ai": "cerebras",
    "snowflakecomputing.com": "snowflake",
    "ollama.com": "ollama",
}
_VLLM_KEYS = frozenset(("prompt_logprobs", "prompt_token_ids", "kv_transfer_params"))


def of_client(client: Any) -> str:
    url = client._base_url
    host = f".{url.host}".replace("-aiplatform.", ".aiplatform.")
    if "bedrock" in host or not host.endswith((".amazonaws.com", ".api.aws")):
        for domain, provider in _OF_DOMAIN.items():
            if host.endswith(f".{domain}"):
                return provider
    if any("Azure" in kind.__name__ for kind in type(client).__mro__):
        return "azure.ai.openai"
    if url.port == 11434 or "ollama" in host:
        return "ollama"
    return "vllm" if "vllm" in host else "openai"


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
