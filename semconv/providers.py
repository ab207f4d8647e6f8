"""What Spanloom knows of each model provider, in one row, and the look-ups that follow from the rows."""

from collections.abc import Iterable, Mapping
from typing import Final, Literal, NamedTuple

from spanloom.semconv.types import Status

Ending = Literal["stop", "tool_call", "length", "content_filter", "refusal", "error", "other"]
"""What a finish reason says about a reply. `other` is neither a whole answer nor a fault, such as a pause."""


class Provider(NamedTuple):
    name: str
    """As in `gen_ai.provider.name`."""
    hosts: tuple[str, ...] = ()
    """Domains, each with its subdomains."""
    aliases: tuple[str, ...] = ()
    """What frameworks, routers and older conventions call it, in lower case."""
    price_id: str | None = None
    """Its id in the price list. Without one, only the user's table prices its calls."""
    assumed: bool = False
    """True if it is named wherever its SDK or API is used, so that a gateway or another maker may be behind it."""
    finish_reasons: Mapping[Ending, tuple[str, ...]] = {}
    """Its words in lower case, apart from those that an earlier row has."""
    filter_codes: tuple[str, ...] = ()
    """Its error codes, in lower case, for a prompt that a content filter refused."""


# fmt: off
PROVIDERS: Final = (
    Provider("openai", ("api.openai.com",), (), "openai", assumed=True,
             finish_reasons={
                 "stop": ("stop",),
                 "tool_call": ("tool_calls", "function_call"),
                 "length": ("length", "max_output_tokens", "max_messages", "reasoning_deadline_exceeded"),
                 "content_filter": ("content_filter",),
                 "other": ("steered",),
             },
             filter_codes=("content_policy_violation", "moderation_blocked")),
    Provider("azure.ai.openai", ("openai.azure.com", "cognitiveservices.azure.com"),
             ("azure", "az.ai.openai", "azure_openai", "azure-openai", "azureopenai"), "azure",
             filter_codes=("content_filter", "responsibleaipolicyviolation")),
    Provider("azure.ai.inference", ("services.ai.azure.com",), ("az.ai.inference", "azure_ai"), "azure"),
    Provider("anthropic", ("anthropic.com",), (), "anthropic", assumed=True,
             finish_reasons={
                 "stop": ("end_turn", "stop_sequence"),
                 "tool_call": ("tool_use",),
                 "length": ("max_tokens", "model_context_window_exceeded"),
                 "refusal": ("refusal",),
                 "error": ("schema_enforcement_failed", "server_timeout"),
                 "other": ("pause_turn", "compaction"),
             }),
    Provider("aws.bedrock", ("amazonaws.com", "api.aws"),
             ("aws", "bedrock", "aws_bedrock", "amazon_bedrock", "amazon-bedrock", "bedrock_converse"), "aws",
             finish_reasons={
                 "stop": ("finish", "stop_criteria_met", "endoftext"),
                 "content_filter": ("content_filtered", "guardrail_intervened"),
                 "error": ("malformed_model_output", "malformed_tool_use"),
             }),
    Provider("gcp.gemini", ("generativelanguage.googleapis.com",),
             ("gemini", "google-gla", "google_genai", "googlegenerativeai"), "google", assumed=True,
             finish_reasons={
                 "length": ("continuation",),
                 "content_filter": (
                     "safety", "recitation", "language", "blocklist", "prohibited_content", "spii", "image_safety",
                     "image_prohibited_content", "image_recitation", "escalation", "model_armor", "jailbreak",
                 ),
                 "error": (
                     "malformed_function_call", "function_call_filter", "unexpected_tool_call", "too_many_tool_calls",
                     "missing_thought_signature", "malformed_response", "no_image", "image_other",
                     "pup_limited_disabled",
                 ),
                 "other": ("other", "finish_reason_unspecified", "blocked_reason_unspecified"),
             },
             filter_codes=("safety", "blocklist", "prohibited_content", "image_safety", "model_armor", "jailbreak",
                           "prompt_blocked")),
    Provider("gcp.gen_ai", (), ("google",), "google", assumed=True),
    Provider("gcp.vertex_ai", ("aiplatform.googleapis.com",),
             ("vertexai", "vertex_ai", "google-vertex", "google_vertexai"), "google"),
    Provider("mistral_ai", ("mistral.ai",), ("mistral", "mistralai"), "mistral",
             finish_reasons={"length": ("model_length",), "error": ("error",)}),
    Provider("cohere", ("cohere.ai", "cohere.com"), ("cohere_chat",), "cohere",
             finish_reasons={
                 "stop": ("complete",),
                 "tool_call": ("tool_call",),
                 "content_filter": ("error_toxic",),
                 "error": ("timeout", "error_limit"),
                 "other": ("user_cancel",),
             }),
    Provider("deepseek", ("deepseek.com",), (), "deepseek",
             finish_reasons={"error": ("insufficient_system_resource",)}),
    Provider("zhipuai", ("bigmodel.cn",), (), "zhipuai",
             finish_reasons={"content_filter": ("sensitive",), "error": ("network_error",)}),
    Provider("zai", ("z.ai",), (), "zai"),
    Provider("qwen", ("aliyuncs.com",), ("dashscope",),
             filter_codes=("data_inspection_failed", "datainspectionfailed")),
    Provider("groq", ("groq.com",), (), "groq"),
    Provider("openrouter", ("openrouter.ai",), (), "openrouter"),
    Provider("perplexity", ("perplexity.ai",), (), "perplexity"),
    Provider("x_ai", ("x.ai",), ("xai",), "x-ai"),
    Provider("moonshot_ai", ("moonshot.cn", "moonshot.ai"), ("moonshot",), "moonshotai"),
    Provider("minimax", ("minimax.io", "minimaxi.com"), (), "minimax"),
    Provider("together", ("together.xyz", "together.ai"), ("together_ai",), "together"),
    Provider("fireworks", ("fireworks.ai",), ("fireworks_ai",), "fireworks"),
    Provider("cerebras", ("cerebras.ai",), (), "cerebras"),
    Provider("voyage", ("voyageai.com",), ("voyageai",), "voyageai"),
    Provider("jina", ("jina.ai",), ("jina_ai",)),
    Provider("volcengine", ("volces.com",)),
    Provider("siliconflow", ("siliconflow.cn",)),
    Provider("snowflake", ("snowflakecomputing.com",)),
    Provider("ibm.watsonx.ai", (), ("ibm", "watsonx")),
    Provider("ollama", ("ollama.com",), ("ollama_chat",)),
    Provider("vllm", (), ("hosted_vllm",)),
)
# fmt: on

BY_NAME: Final = {name: row for row in PROVIDERS for name in (row.name, *row.aliases)}
ALIASES: Final = {alias: row.name for row in PROVIDERS for alias in row.aliases}
FILTER_CODES: Final = frozenset(code for row in PROVIDERS for code in row.filter_codes)
# Gateways pass one provider's words on in another's format, so a word means the same whoever is named.
ENDINGS: Final = {word: end for row in PROVIDERS for end, words in row.finish_reasons.items() for word in words}
BLOCKING: Final[tuple[Ending, ...]] = ("content_filter", "refusal")
"""These are also the kinds of security event."""


def canonical(name: str) -> str:
    """A provider's name in the conventions, from any of its aliases."""
    return ALIASES.get(name.lower(), name)


def provider_at(host: str, port: int | None) -> str | None:
    dotted = f".{host}".replace("-aiplatform.", ".aiplatform.")
    if "bedrock" in host or not dotted.endswith((".amazonaws.com", ".api.aws")):
        for row in PROVIDERS:
            if any(dotted.endswith(f".{domain}") for domain in row.hosts):
                return row.name
    if port == 11434 or "ollama" in host:
        return "ollama"
    return "vllm" if "vllm" in host else None


def keyword(reason: str) -> str:
    """Gemini writes capitals, and may add a detail after a colon. Some libraries print its enumeration's name too."""
    return reason.partition(":")[0].rpartition(".")[2].lower()


def ending(reason: str) -> Ending:
    return ENDINGS.get(reason) or ENDINGS.get(keyword(reason), "other")


def status_of(reasons: Iterable[str]) -> Status:
    """A call is blocked if any of its choices is, and has failed only if all have."""
    endings = set(map(ending, reasons))
    return "failed" if endings == {"error"} else "success" if endings.isdisjoint(BLOCKING) else "blocked"
