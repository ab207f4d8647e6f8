"""Which provider is behind an address. Many serve both OpenAI's API and Anthropic's."""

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


def provider_at(url: Any) -> str | None:
    host = f".{url.host}".replace("-aiplatform.", ".aiplatform.")
    if "bedrock" in host or not host.endswith((".amazonaws.com", ".api.aws")):
        for domain, provider in _OF_DOMAIN.items():
            if host.endswith(f".{domain}"):
                return provider
    if url.port == 11434 or "ollama" in host:
        return "ollama"
    return "vllm" if "vllm" in host else None
