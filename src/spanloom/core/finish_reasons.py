"""What providers' finish reasons say about a reply, whichever words they use."""

# OpenAI and Azure, Gemini, Bedrock and Zhipu.
_FILTERED = (
    *("content_filter", "safety", "prohibited_content", "blocklist", "spii", "image_safety", "recitation"),
    *("content_filtered", "guardrail_intervened", "sensitive"),
)
BLOCKED = {"refusal": "refusal", **dict.fromkeys(_FILTERED, "content_filter")}
"""The kind of security event, by reason."""
# OpenRouter and Mistral, Zhipu, DeepSeek and Gemini.
FAILED = frozenset(
    ("error", "network_error", "insufficient_system_resource", "malformed_function_call", "function_call_filter")
)


def keyword(reason: str) -> str:
    """Gemini writes capitals, and may add a detail after a colon."""
    return reason.partition(":")[0].lower()
