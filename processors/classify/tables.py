"""How other instrumentations' spans map to ours. Plain data: the Collector's rules are generated from it."""

from spanloom.semconv import attributes as A
from spanloom.semconv.types import TYPE_OF_OPERATION, SpanType, Status, StepKind

OPENINFERENCE_KIND = "openinference.span.kind"
TRACELOOP_KIND = "traceloop.span.kind"
REQUEST_TYPE = "llm.request.type"
VERCEL_OPERATION = "ai.operationId"
MCP_METHOD = "mcp.method.name"
MCP_SCOPE = "mcp-python-sdk"

# Which spans are an agent's

NAMESPACES = (
    *("gen_ai.", "llm.", "openinference.", "traceloop.", "pydantic_ai.", "mcp.", "anthropic.", "litellm."),
    *("embedding.", "reranker.", "retrieval.documents", "input.value", "output.value", "gcp.vertex.agent."),
    *("ai.prompt", "ai.response.", "ai.toolCall.", "langfuse.observation.", "spanloom.input", "spanloom.output"),
    VERCEL_OPERATION,
    *("db.chroma.", "db.milvus.", "db.marqo.", "db.vector.", "pinecone.", "qdrant."),
    *("haystack.", "mlflow.spanInputs", "mlflow.spanOutputs"),
)
"""An attribute that starts with one of these makes a span an agent span, unless it is in `AMBIENT`."""
AMBIENT = (
    *(A.CONVERSATION_ID, A.PROMPT_VERSION, A.AGENT_VERSION, A.AGENT_NAME, "gen_ai.agent.call.id"),
    *("traceloop.workflow.name", "traceloop.entity.path"),
)
"""Stamped on every span of a task, its HTTP and database spans too."""
LIBRARY_NAMES = (
    r"(?:openai|anthropic|com\.anthropic|langchain|langgraph|langsmith|langfuse|mcp|fastmcp|chromadb|litellm|crewai"
    r"|qdrant[_-]client|pydantic[_-]ai|llama[_-]?index|autogen|strands|agent[_-]framework|google[./_-](?:genai|adk)"
    r"|gcp\.vertex\.agent|groq|cohere|mistralai|ollama|instructor|haystack|mlflow|openinference|arizeai|traceloop"
    r"|smolagents|agno|dspy|mem0|claude[_-]agent[_-]sdk"
    r"|openlit|opentelemetry\.instrumentation\.genai|logfire\.(?:openai|anthropic))(?:$|[._ /-])"
)
LIBRARIES = f"(?i)^@?{LIBRARY_NAMES}"
"""Scopes, loggers and distributions that are an AI library's. Only over OTLP does much depend on this list."""
TRANSPORTS = r"^(?:aiosqlite|botocore|httpcore2?|hpack|websockets|sse_starlette|opentelemetry\.sdk)(?:$|[._ ])"
"""Model calls or their spans travel through these, whose debug logs quote what they carry."""
ABOUT_MODELS = (
    r"(?i)\b(?:ai|gen-?ai|llms?|llmops|gpt|rag|agents|agentic|multi-agent|chatbots?|(?:language|foundation) models?"
    r"|embeddings|vector (?:database|search|store)|tiktoken)\b"
)
"""A distribution is an AI library if its name, summary, keywords or requirements say this, or it requires one."""
GENERAL_PURPOSE = ("logfire", "sentry-sdk", "ddtrace", "structlog", "loguru")
"""Distributions that carry all of an application's telemetry, whatever they advertise."""
AGENT_SCOPE = r"(?i)(?:^|[^a-z])(?:ai|gen_?ai|llms?|rag)(?:$|[^a-z])|agent"
"""Over OTLP, a scope with such a name may be an AI library's."""
INSTRUMENTATION = "instrumentation"
"""Over OTLP, a scope with this in its name is not the application's."""
DECORATED = ("logfire.msg_template", "^Calling ")
"""Over OTLP, an attribute and its value that show a decorator at work, which records arguments and results."""
STOCK_INSTRUMENTATION = "opentelemetry.instrumentation."
ORDINARY = (
    *("http.request.method", "http.method", "http.route", "db.system", "db.system.name", "db.statement"),
    *("db.query.text", "rpc.system", "rpc.system.name", "messaging.system", "faas.trigger", "graphql.operation.type"),
)
"""One of these marks a span as a request, a query or a message."""
NAMED_BY_APPLICATION = ("langfuse", "mlflow", "logfire")
"""Scopes of tracing SDKs, whose users name the spans."""

# Types

KINDS: dict[str, dict[str, tuple[SpanType, str | None]]] = {
    A.TOOL_NAME: {"(merged tools)": ("custom", None)},  # ADK's summary of parallel calls, which have their own spans
    A.OPERATION: {
        **{operation: (kind, operation) for operation, kind in TYPE_OF_OPERATION.items()},
        "create_agent": ("custom", "create_agent"),  # no work is done in it, and often it is a trace of its own
        "completion": ("llm_call", "text_completion"),
        "embedding": ("llm_call", "embeddings"),
        "llm_request": ("llm_call", "chat"),
        "vector_db_retrieve": ("rag_query", "retrieval"),
        "execute_task": ("agent_step", None),
        **dict.fromkeys(("invoke_swarm", "invoke_graph"), ("agent_step", "invoke_workflow")),
        "memory.search": ("custom", "search_memory"),
        "memory.add": ("custom", "upsert_memory"),
        "handoff": ("stage_transition", None),
        "agent_handoff": ("stage_transition", None),
    },
    OPENINFERENCE_KIND: {
        "LLM": ("llm_call", "chat"),
        "EMBEDDING": ("llm_call", "embeddings"),
        "TOOL": ("tool_call", "execute_tool"),
        "RETRIEVER": ("rag_query", "retrieval"),
        "RERANKER": ("rag_query", "retrieval"),
        "AGENT": ("agent_step", "invoke_agent"),
        "CHAIN": ("agent_step", None),
        "EVALUATOR": ("evaluation", None),
    },
    REQUEST_TYPE: {
        "chat": ("llm_call", "chat"),
        "completion": ("llm_call", "text_completion"),
        "embedding": ("llm_call", "embeddings"),
        "rerank": ("rag_query", "retrieval"),
    },
    TRACELOOP_KIND: {
        "workflow": ("agent_step", "invoke_workflow"),
        "agent": ("agent_step", "invoke_agent"),
        "task": ("agent_step", None),
        "tool": ("tool_call", "execute_tool"),
        "handoff": ("stage_transition", None),
    },
    VERCEL_OPERATION: {
        **dict.fromkeys(
            ("ai.generateText", "ai.streamText", "ai.generateObject", "ai.streamObject"), ("agent_step", "invoke_agent")
        ),
        **dict.fromkeys(("ai.generateText.doGenerate", "ai.streamText.doStream"), ("llm_call", "chat")),
        **dict.fromkeys(("ai.generateObject.doGenerate", "ai.streamObject.doStream"), ("llm_call", "chat")),
        **dict.fromkeys(("ai.embed.doEmbed", "ai.embedMany.doEmbed"), ("llm_call", "embeddings")),
        "ai.toolCall": ("tool_call", "execute_tool"),
    },
}
"""By attribute and value: the type, and the operation to set if it has one. The first attribute that matches wins."""
STEP_KINDS: dict[str, StepKind] = {"invoke_agent": "agent", "invoke_workflow": "workflow", "plan": "plan"}
"""By operation. Any other `agent_step` is a `step`."""
NOT_FAILURES: dict[str, Status] = {
    **dict.fromkeys(("CancelledError", "GeneratorExit", "KeyboardInterrupt"), "cancelled"),
    **dict.fromkeys(("GraphInterrupt", "NodeInterrupt", "ApprovalRequired", "CallDeferred"), "pending"),
    "ParentCommand": "success",
}
"""Exceptions that are control flow, by class name."""
DEFERRAL = "pydantic_ai.tool.deferral.name"

# Metadata

RENAMES = {
    "llm.provider": A.PROVIDER,
    "llm.system": A.PROVIDER,
    "gen_ai.system": A.PROVIDER,
    "ai.model.provider": A.PROVIDER,
    "ai.model.id": A.REQUEST_MODEL,
    "ai.response.model": A.RESPONSE_MODEL,
    "ai.response.id": A.RESPONSE_ID,
    "ai.response.finishReason": A.FINISH_REASONS,
    **dict.fromkeys(("ai.usage.inputTokens", "ai.usage.promptTokens", "ai.usage.tokens"), A.INPUT_TOKENS),
    **dict.fromkeys(("ai.usage.outputTokens", "ai.usage.completionTokens"), A.OUTPUT_TOKENS),
    "ai.usage.cachedInputTokens": A.CACHE_READ_TOKENS,
    "ai.usage.inputTokenDetails.cacheReadTokens": A.CACHE_READ_TOKENS,
    "ai.usage.inputTokenDetails.cacheWriteTokens": A.CACHE_WRITE_TOKENS,
    "ai.usage.reasoningTokens": A.REASONING_TOKENS,
    "ai.toolCall.name": A.TOOL_NAME,
    "ai.toolCall.id": A.TOOL_CALL_ID,
    "ai.telemetry.functionId": A.AGENT_NAME,
    "ai.telemetry.metadata.sessionId": A.SESSION_ID,
    "ai.telemetry.metadata.userId": A.USER_ID,
    "llm.request.model_name": A.REQUEST_MODEL,
    "llm.response.model_name": A.RESPONSE_MODEL,
    "llm.model_name": A.RESPONSE_MODEL,
    "embedding.model_name": A.RESPONSE_MODEL,
    "gen_ai.usage.prompt_tokens": A.INPUT_TOKENS,
    "llm.token_count.prompt": A.INPUT_TOKENS,
    "gen_ai.usage.completion_tokens": A.OUTPUT_TOKENS,
    "llm.token_count.completion": A.OUTPUT_TOKENS,
    "gen_ai.usage.cache_read_input_tokens": A.CACHE_READ_TOKENS,
    "gen_ai.usage.details.cache_read_tokens": A.CACHE_READ_TOKENS,
    "llm.token_count.prompt_details.cache_read": A.CACHE_READ_TOKENS,
    "gen_ai.usage.cache_creation.input_tokens": A.CACHE_WRITE_TOKENS,
    "gen_ai.usage.cache_creation_input_tokens": A.CACHE_WRITE_TOKENS,
    "gen_ai.usage.details.cache_write_tokens": A.CACHE_WRITE_TOKENS,
    "llm.token_count.prompt_details.cache_write": A.CACHE_WRITE_TOKENS,
    "gen_ai.usage.reasoning_tokens": A.REASONING_TOKENS,
    "gen_ai.usage.details.reasoning_tokens": A.REASONING_TOKENS,
    "llm.usage.reasoning_tokens": A.REASONING_TOKENS,
    "llm.token_count.completion_details.reasoning": A.REASONING_TOKENS,
    "llm.token_count.prompt_details.audio": A.AUDIO_INPUT_TOKENS,
    "gen_ai.usage.details.input_audio_tokens": A.AUDIO_INPUT_TOKENS,
    "llm.token_count.completion_details.audio": A.AUDIO_OUTPUT_TOKENS,
    "gen_ai.usage.details.output_audio_tokens": A.AUDIO_OUTPUT_TOKENS,
    "anthropic.usage.cache_creation.ephemeral_1h_input_tokens": A.CACHE_WRITE_1H_TOKENS,
    "gen_ai.usage.details.web_search_requests": A.WEB_SEARCHES,
    "anthropic.response.service_tier": A.SERVICE_TIER,
    "gen_ai.usage.cost": A.COST,
    "llm.cost.total": A.COST,
    "operation.cost": A.COST,
    "llm.finish_reason": A.FINISH_REASONS,
    "gen_ai.response.finish_reason": A.FINISH_REASONS,
    "llm.response.finish_reason": A.FINISH_REASONS,
    "anthropic.message.stop_reason": A.FINISH_REASONS,
    "gen_ai.is_streaming": A.STREAM,
    "llm.is_streaming": A.STREAM,
    "gen_ai.client.operation.time_to_first_chunk": A.TIME_TO_FIRST_CHUNK,
    "gen_ai.openai.response.system_fingerprint": A.SYSTEM_FINGERPRINT,
    "gen_ai.openai.system_fingerprint": A.SYSTEM_FINGERPRINT,
    "gen_ai.openai.response.service_tier": A.SERVICE_TIER,
    "llm.prompt_template.version": A.PROMPT_VERSION,
    "tool.name": A.TOOL_NAME,
    "tool.id": A.TOOL_CALL_ID,
    "tool_call.id": A.TOOL_CALL_ID,
    "agent.name": A.AGENT_NAME,
    "agent_name": A.AGENT_NAME,
    "gen_ai.handoff.from_agent": A.STAGE_FROM,
    "gen_ai.handoff.to_agent": A.STAGE_TO,
    "db.vector.query.top_k": A.RETRIEVAL_TOP_K,
    "db.chroma.query.n_results": A.RETRIEVAL_TOP_K,
    "reranker.top_k": A.RETRIEVAL_TOP_K,
    "gen_ai.user": A.USER_ID,
    "llm.user": A.USER_ID,
    "pydantic_ai.run_user_id": A.USER_ID,
    **{f"traceloop.association.properties.{key}": name for key, name in A.CORRELATION.items()},
    "traceloop.association.properties.thread_id": A.SESSION_ID,
}
"""Their name to ours. Theirs is removed; a value that is already under our name wins, and then the first here."""
API_SUFFIX = r"\.(?:chat|responses|messages|completion|embeddings?|generative-ai)$"
"""Vercel's AI SDK puts the API after the provider's name."""
CLAUDE_CODE = "com.anthropic.claude_code"
"""The start of its scopes. Only there do the two tables below apply, since anybody may use such names."""
CLAUDE_CODE_SPANS = {
    "claude_code.interaction": "invoke_agent",
    "claude_code.llm_request": "chat",
    "claude_code.tool": "execute_tool",
}
CLAUDE_CODE_NAMES = {
    "model": A.REQUEST_MODEL,
    "input_tokens": A.INPUT_TOKENS,
    "output_tokens": A.OUTPUT_TOKENS,
    "cache_read_tokens": A.CACHE_READ_TOKENS,
    "cache_creation_tokens": A.CACHE_WRITE_TOKENS,
    "tool_name": A.TOOL_NAME,
    "tool_use_id": A.TOOL_CALL_ID,
}
"""Its `input_tokens` leave the cache out."""
_PARAMETERS = {
    "model": A.REQUEST_MODEL,
    "temperature": A.TEMPERATURE,
    "top_p": A.TOP_P,
    "max_tokens": A.MAX_TOKENS,
    "max_completion_tokens": A.MAX_TOKENS,
    "max_output_tokens": A.MAX_TOKENS,
    "seed": A.SEED,
    "stream": A.STREAM,
    "user": A.USER_ID,
}
LIFTED = {
    "llm.invocation_parameters": _PARAMETERS,
    "embedding.invocation_parameters": _PARAMETERS,
    "metadata": {**A.CORRELATION, "thread_id": A.SESSION_ID, "conversation_id": A.SESSION_ID},
}
"""JSON objects that are content, and the fields in them that are metadata."""
USAGE_PREFIXES = (
    *("gen_ai.usage.", "gen_ai.cost.", "llm.token_count.", "llm.usage.", "llm.cost."),
    *("spanloom.cost.", "spanloom.usage."),
)
TOTALS = ("gen_ai.usage.total_tokens", "llm.usage.total_tokens", "llm.token_count.total", "ai.usage.totalTokens")
"""Removed: a backend that adds up every count would take them for more tokens."""
AGGREGATED = {
    A.INPUT_TOKENS: "gen_ai.aggregated_usage.input_tokens",
    A.OUTPUT_TOKENS: "gen_ai.aggregated_usage.output_tokens",
}
"""On a span that is no model call, these counts are renamed and all other usage is removed."""

# Content

CONTENT_RENAMES = {
    "tool_arguments": A.TOOL_ARGUMENTS,
    "gen_ai.tool.arguments": A.TOOL_ARGUMENTS,
    "tool_response": A.TOOL_RESULT,
    "anthropic.tool_result.content": A.TOOL_RESULT,
    **dict.fromkeys(("ai.toolCall.args", "ai.toolCall.input", "gcp.vertex.agent.tool_call_args"), A.TOOL_ARGUMENTS),
    **dict.fromkeys(("ai.toolCall.result", "ai.toolCall.output", "gcp.vertex.agent.tool_response"), A.TOOL_RESULT),
    "pydantic_ai.all_messages": A.INPUT_MESSAGES,
    "reranker.query": A.QUERY,
    "db.marqo.search.query": A.QUERY,
    "input.value": A.INPUT,
    "traceloop.entity.input": A.INPUT,
    "gen_ai.task.input": A.INPUT,
    "gen_ai.prompt": A.INPUT,
    "llm.prompts": A.INPUT,
    "inputs": A.INPUT,
    "output.value": A.OUTPUT,
    "traceloop.entity.output": A.OUTPUT,
    "gen_ai.task.output": A.OUTPUT,
    "gen_ai.completion": A.OUTPUT,
    "final_result": A.OUTPUT,
}
"""Their name to ours. Of several copies, the one under our name is kept, or else the first here."""
SPECIFIC: dict[SpanType, dict[str, str]] = {
    "llm_call": {A.INPUT: A.INPUT_MESSAGES, A.OUTPUT: A.OUTPUT_MESSAGES},
    "tool_call": {A.INPUT: A.TOOL_ARGUMENTS, A.OUTPUT: A.TOOL_RESULT},
    "rag_query": {A.INPUT: A.QUERY, A.OUTPUT: A.DOCUMENT_TEXTS},
}
"""The attribute that makes a span's general input or output a second copy."""
ENVELOPES = {
    A.TOOL_ARGUMENTS: ("input_str", "inputs"),
    A.QUERY: ("tags", "query"),
}
"""OpenLLMetry wraps these in a JSON object with its run's metadata: the key that gives it away, and the one to keep."""
INDEXED = {
    "llm.input_messages": A.INPUT_MESSAGES,
    "gen_ai.prompt": A.INPUT_MESSAGES,
    "llm.prompts": A.INPUT_MESSAGES,
    "llm.output_messages": A.OUTPUT_MESSAGES,
    "gen_ai.completion": A.OUTPUT_MESSAGES,
    "llm.choices": A.OUTPUT_MESSAGES,
    "llm.tools": A.TOOL_DEFINITIONS,
    "llm.request.functions": A.TOOL_DEFINITIONS,
    "retrieval.documents": A.DOCUMENT_TEXTS,
    "reranker.output_documents": A.DOCUMENT_TEXTS,
    "embedding.embeddings": A.INPUT,
}
"""Lists that are spelled out as `{name}.0.field`, and the attribute that each is gathered into."""
CONTENT_KEYS = (
    *LIFTED,
    *("model_request_parameters", "embedding_settings", "all_messages_events", "events", "logfire.msg"),
    *("tool.description", "tool.parameters", "tool.json_schema", "system_prompt"),
)
WITHHELD_PREFIX = "spanloom.withheld."
"""In a snapshot, the text that stood in a name, a label or a link."""
WITHHELD_NAME = WITHHELD_PREFIX + "name"
CONTENT_PREFIXES = (
    WITHHELD_PREFIX,
    *("gen_ai.prompt.variable.", "llm.prompt_template.", "traceloop.prompt.template", "metadata."),
    *("traceloop.association.properties.", "pydantic_ai.run.metadata.", "mcp.request.argument", "mcp.response."),
    *("input.", "output.", "reranker.input_documents.", "ai.prompt", "ai.response.", "ai.toolCall.", "ai.value"),
    *("db.query.", "db.search.", "langfuse.observation.metadata", "langfuse.trace.metadata"),
)
"""With `CONTENT_KEYS`: content that keeps its own name, whatever its value."""
DISCARDED = (
    *("embeddings", "ai.embedding", "ai.embeddings", "db.query.embeddings.vector", "db.search.embeddings.vector"),
    *("gen_ai.headers", "llm.headers", "input.mime_type", "output.mime_type", "logfire.json_schema"),
)
"""Never exported: vectors, request headers, and descriptions of attributes that have moved."""
TRUSTED = (A.STOP_SEQUENCES, A.EXCEPTION_STACKTRACE, "traceloop.entity.path")
"""Metadata in any shape, like the ids and Spanloom's own names. A stack trace is cut down to its frames later."""

# Words in the names of unknown attributes

CONTAINER_WORDS = (
    *("arg", "argument", "kwarg", "param", "parameter", "input", "output", "result", "metadata", "payload", "state"),
    *("variable", "data"),
)
"""What stands under one of these is the conversation's, an id or a number too."""
CONTENT_WORDS = (
    *CONTAINER_WORDS,
    *("message", "msg", "prompt", "completion", "content", "text", "body", "query", "question", "answer", "reply"),
    *("request", "response", "return", "document", "instruction", "description", "goal", "task", "thought"),
    *("reasoning", "observation", "memory", "history", "summary", "transcript", "context", "chunk"),
)
OUTCOMES = (
    *("ok", "success", "succeeded", "error", "failed", "failure", "timeout", "cancelled", "pending", "running", "done"),
    *("completed", "hit", "miss"),
)
"""Values that say nothing private under any of these names."""
MEASURE_WORDS = ("usage", "token", "cost", "count", "size", "length", "duration")
LABEL_WORDS = (
    *("id", "uuid", "type", "kind", "class", "version", "status", "model", "provider", "system", "tier", "stage"),
    *("method", "effort", "level", "category", "decision", "cause", "api_base", "node", "mode", "role", "format"),
    *("operation", "finish_reason", "stop_reason", "environment", "release", "tag", "time", "fingerprint"),
    *("modality", "timestamp", "tool", "llm", "hash"),
)
BARE_LABELS = ("model", "provider", "role", "finish_reason", "stop_reason", "timestamp")
"""With no prefix, the other words may be the names of a tool's arguments."""
NAMED_THINGS = (
    *("agent", "tool", "function", "model", "component", "node", "step", "span", "trace", "run", "operation", "entity"),
    *("workflow", "flow", "pipeline", "graph", "chain", "crew", "team", "class", "event", "service", "server", "app"),
    *("provider", "collection", "index", "prompt", "template", "method", "deferral", "sdk"),
)
"""What a developer names. Any other `name` may be a person's."""
PROTOCOL_NAMESPACES = (
    *("http", "url", "server", "network", "net", "peer", "db", "rpc", "jsonrpc", "messaging", "code", "thread"),
    *("otel", "cloud", "deployment"),
)

# Names of spans

OPERATION_WORDS = (
    *("agent", "tool", "tools", "model", "task", "step", "graph", "chain", "workflow", "run", "call", "request"),
    *("create", "send", "receive", "process", "publish", "ack", "start", "end", "stream", "initialize", "ping"),
    *("function", "output", "completion", "response", "event", "turn", "iteration", "cycle"),
)
SUBJECTS: dict[str, str] = {
    "llm_call": A.REQUEST_MODEL,
    "tool_call": A.TOOL_NAME,
    "agent_step": A.AGENT_NAME,
    "rag_query": A.DATA_SOURCE,
}
"""By type: what follows the operation in the name that a span gets in place of one that may be content."""
GIVEN_NAMES = (A.AGENT_NAME, A.WORKFLOW_NAME)
"""Some libraries fill these with the task's text."""
FILLED_NAME = "logfire.msg"
"""A span's name with its blanks filled in. That it equals the name does not make the name content."""

# Events

MESSAGE_EVENTS = {
    "gen_ai.system.message": "system",
    "gen_ai.user.message": "user",
    "gen_ai.assistant.message": "assistant",
    "gen_ai.tool.message": "tool",
}
CHOICE_EVENT = "gen_ai.choice"
DOCUMENT_EVENTS = ("db.query.result", "db.search.result")
ATTRIBUTE_EVENTS = ("gen_ai.content.prompt", "gen_ai.content.completion", A.DETAILS_EVENT)
"""Their attributes are read as the span's own."""
DISCARDED_EVENTS = (
    *("gen_ai.content.completion.chunk", "llm.content.completion.chunk"),
    *("db.query.embeddings", "db.search.embeddings"),
)
CONTENT_EVENTS = (*MESSAGE_EVENTS, CHOICE_EVENT, *DOCUMENT_EVENTS, *ATTRIBUTE_EVENTS, *DISCARDED_EVENTS)
"""Every event that is taken off the span."""

# Counted once

COUNTED: tuple[SpanType, ...] = ("llm_call", "tool_call", "rag_query")
COUNTED_BY = (
    *(*KINDS, A.PROVIDER, A.REQUEST_MODEL, A.RESPONSE_MODEL, A.RESPONSE_ID, A.FINISH_REASONS, A.TIME_TO_FIRST_CHUNK),
    *(A.TOOL_NAME, A.TOOL_CALL_ID, A.FINGERPRINT, A.DOCUMENTS, A.RESULT_ITEMS, A.STEP_KIND, A.TASK),
    *(A.STAGE_FROM, A.STAGE_TO, *AGGREGATED.values()),
)
"""What a backend could count a span by. A duplicate loses these, its usage and its content."""
WITHOUT_MODEL_SPANS = (*("openai_agents", "crewai", "smolagents", "haystack", "agno", "dspy", "google_adk", "autogen"),)
"""These adapters leave model calls to the provider's SDK, so a rival's span of one may be the only one."""
_VENDORS = ("openinference.instrumentation", "opentelemetry.instrumentation", "opentelemetry.instrumentation.genai")
RIVAL_CLIENTS = {
    f"{vendor}.{client}": adapter
    for vendor in _VENDORS
    for client, adapter in (
        *(("openai", "openai"), ("openai.v1", "openai"), ("anthropic", "anthropic")),
        *((name, "clients") for name in ("litellm", "groq", "mistralai", "google_genai", "cohere", "ollama")),
    )
}
"""Instrumentations whose spans go around a call that we read on the wire, and the adapter that takes it over."""
RIVAL_SCOPES = {
    f"{vendor}.{suffix}": library
    for vendor in _VENDORS
    for suffix, library in (
        *((name, name) for name in ("langchain", *WITHOUT_MODEL_SPANS)),
        *((name, "llama_index") for name in ("llama_index", "llamaindex")),
        ("crewai.instrumentation", "crewai"),
        ("autogen_agentchat", "autogen"),
        ("claude_agent_sdk", "claude_agent_sdk"),
    )
}
"""Instrumentations that build a tree of their own beside ours, and the adapter that makes all of it a copy."""
