"""Every attribute name that Spanloom writes. The span reference and the Collector's rules are generated from here."""

from enum import Enum
from typing import NamedTuple


class Privacy(Enum):
    STRUCTURAL = "structural"  # numbers, enumerations and machine-made ids: never redacted
    METADATA = "metadata"  # always exported, after redaction
    IDENTITY = "identity"  # exported; becomes a keyed pseudonym if it is personal data
    INPUT = "input content"  # exported only in a snapshot, after redaction
    OUTPUT = "output content"


class Attribute(NamedTuple):
    name: str
    privacy: Privacy
    meaning: str


REGISTRY: dict[str, Attribute] = {}


def _define(name: str, privacy: Privacy, meaning: str) -> str:
    REGISTRY[name] = Attribute(name, privacy, meaning)
    return name


_S, _M, _ID, _IN, _OUT = Privacy

# Every span
SPAN_TYPE = _define("spanloom.span.type", _S, "One of the 12 span types")
STATUS = _define("spanloom.status", _S, "`success`, `failed`, `blocked`, `pending` or `cancelled`; absent if unknown")
INFERRED = _define("spanloom.inferred", _S, "True if the span was rebuilt from traffic, not measured")
DUPLICATE = _define("spanloom.duplicate", _S, "True on another layer's copy of a call; its counts are removed")
OPERATION = _define("gen_ai.operation.name", _M, "The GenAI operation, such as `chat` or `execute_tool`")
FINGERPRINT = _define("spanloom.fingerprint", _S, "Keyed hash of a tool's name and arguments, or of a query")
SNAPSHOT = _define(
    "spanloom.snapshot", _S, "Why content is here (`rate`, `policy`, `failure`) or is not (`dropped`, `declined`)"
)
TRUNCATED = _define("spanloom.truncated", _S, "True if a value was cut to fit a size limit")
OMITTED_MESSAGES = _define("spanloom.omitted_messages", _S, "How many old messages a prompt lost to that limit")
HIGH_RISK = _define("spanloom.high_risk", _S, "True if the policy marks the workflow or tool as high-risk")
INPUT = _define("spanloom.input", _IN, "Input of a span that has no more specific attribute")
OUTPUT = _define("spanloom.output", _OUT, "Output of a span that has no more specific attribute")

# Correlation
SESSION_ID = _define("session.id", _ID, "The conversation")
CONVERSATION_ID = _define("gen_ai.conversation.id", _ID, "The same value as `session.id`, unless that is inferred")
SESSION_INFERRED = _define("spanloom.session.inferred", _S, "True if the session was told from the history of requests")
USER_ID = _define("user.id", _ID, "The end user")
WORKFLOW_ID = _define("spanloom.workflow.id", _ID, "The kind of job, such as `refunds`")
TENANT_ID = _define("spanloom.tenant.id", _ID, "The customer or organisation")
PROMPT_VERSION = _define(
    "gen_ai.prompt.version", _M, "As declared, or else a hash of the system prompt without its dates, times and ids"
)
AGENT_VERSION = _define("gen_ai.agent.version", _M, "As declared")

# Failures
ERROR_TYPE = _define("error.type", _M, "The exception's class, or the kind of error that a reply reported")
ERROR_CODE = _define("spanloom.error.code", _M, "The provider's error code")
ERROR_FINGERPRINT = _define(
    "spanloom.error.fingerprint", _S, "Keyed hash of a failed call's message, without its numbers and ids"
)
ERROR_PARTY = _define("spanloom.error.party", _S, "`call` or `service`: which was at fault, inferred from the error")
HTTP_STATUS = _define("http.response.status_code", _S, "HTTP status of a failed call")
FAILURE_MODE = _define("spanloom.failure.mode", _S, "One of the eight failure modes")
EXCEPTION_TYPE = _define("exception.type", _M, "On the `exception` event")
EXCEPTION_STACKTRACE = _define("exception.stacktrace", _M, "On the `exception` event: frames, with no message")
EXCEPTION_MESSAGE = _define("exception.message", _OUT, "On the `exception` event, and as the status message")

# Model calls
PROVIDER = _define("gen_ai.provider.name", _M, "Who served the call, from the server's address")
SERVER_ADDRESS = _define("server.address", _S, "Host of the provider or store")
SERVER_PORT = _define("server.port", _S, "Its port")
API_TYPE = _define("openai.api.type", _S, "`chat_completions` or `responses`")
REQUEST_MODEL = _define("gen_ai.request.model", _M, "The model that was asked for")
MAX_TOKENS = _define("gen_ai.request.max_tokens", _S, "Sampling parameter")
TEMPERATURE = _define("gen_ai.request.temperature", _S, "Sampling parameter")
TOP_P = _define("gen_ai.request.top_p", _S, "Sampling parameter")
TOP_K = _define("gen_ai.request.top_k", _S, "Sampling parameter")
FREQUENCY_PENALTY = _define("gen_ai.request.frequency_penalty", _S, "Sampling parameter")
PRESENCE_PENALTY = _define("gen_ai.request.presence_penalty", _S, "Sampling parameter")
SEED = _define("gen_ai.request.seed", _S, "Sampling parameter")
STOP_SEQUENCES = _define("gen_ai.request.stop_sequences", _M, "Sampling parameter")
CHOICE_COUNT = _define("gen_ai.request.choice.count", _S, "Number of choices that were asked for")
STREAM = _define("gen_ai.request.stream", _S, "True for a streamed call")
REASONING_LEVEL = _define("gen_ai.request.reasoning.level", _M, "Reasoning effort that was asked for")
PREVIOUS_RESPONSE_ID = _define("gen_ai.request.previous_response.id", _M, "The response that this call continues")
ENCODING_FORMATS = _define("gen_ai.request.encoding_formats", _M, "Encoding of embeddings")
DIMENSIONS = _define("gen_ai.embeddings.dimension.count", _S, "Length of an embedding")
OUTPUT_TYPE = _define("gen_ai.output.type", _S, "`json` or `text`, where the request names a format")
OUTPUT_SCHEMA = _define(
    "spanloom.request.output_schema", _M, "Structured-output schema; without a snapshot, only its shape"
)
RETRIES = _define("spanloom.retries", _S, "Earlier attempts of this model or tool call")
RESPONSE_ID = _define("gen_ai.response.id", _S, "The provider's id of the reply")
RESPONSE_MODEL = _define("gen_ai.response.model", _M, "The model that answered")
RESPONSE_STATUS = _define("gen_ai.response.status", _M, "Responses API status, such as `incomplete`")
FINISH_REASONS = _define("gen_ai.response.finish_reasons", _M, "One for each choice, in the provider's words")
RESPONSE_CACHED = _define("spanloom.response.cached", _S, "True if a framework's cache answered, so nothing was billed")
SERVICE_TIER = _define("openai.response.service_tier", _M, "The tier or speed that served the call, such as `flex`")
SYSTEM_FINGERPRINT = _define("openai.response.system_fingerprint", _M, "The provider's backend configuration")
TIME_TO_FIRST_CHUNK = _define("gen_ai.response.time_to_first_chunk", _S, "Seconds to the first chunk")
TIME_TO_FIRST_TOKEN = _define("spanloom.response.time_to_first_token", _S, "Seconds to the first chunk with output")
TOKENS_PER_SECOND = _define("spanloom.response.tokens_per_second", _S, "Output tokens over generation time")
REQUESTED_TOOLS = _define("spanloom.response.tool_names", _M, "Tools that the reply asked for")
INPUT_TOKENS = _define("gen_ai.usage.input_tokens", _S, "Input tokens, cached ones included")
OUTPUT_TOKENS = _define("gen_ai.usage.output_tokens", _S, "Output tokens, reasoning included")
CACHE_READ_TOKENS = _define("gen_ai.usage.cache_read.input_tokens", _S, "Input tokens read from the cache")
CACHE_WRITE_TOKENS = _define("gen_ai.usage.cache_write.input_tokens", _S, "Input tokens written to the cache")
CACHE_WRITE_1H_TOKENS = _define("spanloom.usage.cache_write_1h_tokens", _S, "Those of them that are kept for an hour")
REASONING_TOKENS = _define("gen_ai.usage.reasoning.output_tokens", _S, "Output tokens spent on reasoning")
AUDIO_INPUT_TOKENS = _define("gen_ai.usage.audio.input_tokens", _S, "Input tokens that are audio")
AUDIO_OUTPUT_TOKENS = _define("gen_ai.usage.audio.output_tokens", _S, "Output tokens that are audio")
IMAGE_INPUT_TOKENS = _define("gen_ai.usage.image.input_tokens", _S, "Input tokens that are images")
IMAGE_OUTPUT_TOKENS = _define("gen_ai.usage.image.output_tokens", _S, "Output tokens that are images")
WEB_SEARCHES = _define("spanloom.usage.web_searches", _S, "Web searches that the provider ran and billed")
FILE_SEARCHES = _define("spanloom.usage.file_searches", _S, "File searches that the provider ran and billed")
AUDIO_SECONDS = _define("spanloom.usage.audio_seconds", _S, "Seconds of audio that were billed")
CHARACTERS = _define("spanloom.usage.characters", _S, "Characters that were turned into speech")
IMAGES = _define("spanloom.usage.images", _S, "Images that were generated")
SEARCH_UNITS = _define("spanloom.usage.search_units", _S, "What a rerank was billed in")
SIDE_CALLS = _define(
    "spanloom.usage.side_calls", _M, "Billed apart, and in the cost: JSON rows of model and token counts"
)
USAGE_MISSING = _define("spanloom.usage.missing", _S, "True if a call that did not fail reported no usage")
REQUEST_PARTS = _define(
    "spanloom.request.parts", _S, "Estimated input tokens of system prompt, tools, history, tool results and documents"
)
REQUEST_REPEATED = _define("spanloom.request.repeated", _S, "Estimated leading tokens that the request before had too")
PREFIX_BREAK = _define(
    "spanloom.request.prefix_break", _S, "What kept a cache from serving more: `tools`, `system`, `history` or `pause`"
)
PREFIX_LOST = _define("spanloom.request.prefix_lost", _S, "Estimated tokens that were sent again behind that break")
UNREAD = _define("spanloom.unread", _S, "`request` or `response`: a body that was too large, or out of sight")
COST = _define("spanloom.cost.usd", _S, "Cost in US dollars; absent if the price or usage is unknown")
COST_PARTIAL = _define("spanloom.cost.partial", _S, "True if the call was billed for more than its cost covers")
INPUT_MESSAGES = _define("gen_ai.input.messages", _IN, "The messages sent, as JSON")
OUTPUT_MESSAGES = _define("gen_ai.output.messages", _OUT, "One message for each choice, as JSON")
SYSTEM_INSTRUCTIONS = _define("gen_ai.system_instructions", _IN, "Instructions sent apart from the messages")
TOOL_DEFINITIONS = _define("gen_ai.tool.definitions", _IN, "The tools offered, as JSON")

# Agents and tasks
STEP_KIND = _define("spanloom.step.kind", _S, "`task`, `agent`, `workflow`, `node`, `step`, `plan` or `answer`")
AGENT_NAME = _define("gen_ai.agent.name", _M, "The agent")
WORKFLOW_NAME = _define("gen_ai.workflow.name", _M, "The graph, chain or crew")
TASK = _define("spanloom.task", _S, "True on the outermost agent span of a task")
TASK_STEPS = _define("spanloom.task.steps", _S, "Model calls made in the task")
TASK_OUTCOME = _define("spanloom.task.outcome", _M, "As declared; `abandoned` if a loop never came back")
CODE_FUNCTION = _define("code.function.name", _M, "On an inferred task, the function that runs the loop")
CODE_FILE = _define("code.file.path", _M, "That function's file")
CODE_LINE = _define("code.line.number", _S, "That function's first line")
INTENT = _define("spanloom.intent", _M, "The declared label of what the user wants")
QUEUE_TIME = _define("spanloom.queue_time", _S, "Seconds that the work waited in a thread pool")
LINK_KIND = _define("spanloom.link.kind", _S, "On a link: `previous_task`, `pause`, `write` or `evidence`")

# Tools
TOOL_NAME = _define("gen_ai.tool.name", _M, "The tool")
TOOL_TYPE = _define("gen_ai.tool.type", _M, "Such as `function`")
TOOL_CALL_ID = _define("gen_ai.tool.call.id", _M, "The model's id for the call")
TOOL_VERSION = _define("spanloom.tool.version", _M, "As declared, or else a hash of the definition")
TOOL_SIDE_EFFECT = _define("spanloom.tool.side_effect", _S, "Whether the tool changes the world; absent if unknown")
TOOL_APPROVAL = _define("spanloom.tool.approval", _M, "The approval decision that preceded the call")
TOOL_SHARED_WINDOW = _define("spanloom.tool.shared_window", _S, "True if the duration covers several parallel tools")
TOOL_ARGUMENTS = _define("gen_ai.tool.call.arguments", _IN, "The arguments, as JSON")
TOOL_RESULT = _define("gen_ai.tool.call.result", _OUT, "The result; a summary for high-risk tools")
RESULT_SIZE = _define("spanloom.result.size", _S, "On `tool_result`: bytes in the result")
RESULT_ITEMS = _define("spanloom.result.items", _S, "Items in a tool's result, or documents retrieved")

# Retrieval
DATA_SOURCE = _define("gen_ai.data_source.id", _M, "The retriever, store or collection")
RETRIEVAL_TOP_K = _define("gen_ai.retrieval.top_k", _S, "Documents that were asked for")
DOCUMENTS = _define(
    "spanloom.retrieval.documents", _M, "JSON list of `id`, `rank`, `score`, `source`, `in_prompt` and `cited`"
)
DOCUMENTS_IN_PROMPT = _define("spanloom.retrieval.in_prompt", _S, "Documents that reached a later prompt")
DOCUMENTS_CITED = _define("spanloom.retrieval.cited", _S, "Documents that the answer names or quotes")
QUERY = _define("gen_ai.retrieval.query.text", _IN, "The query")
DOCUMENT_TEXTS = _define("gen_ai.retrieval.documents", _OUT, "JSON list of `id`, `score` and `content`")

# Memory
MEMORY_STORE = _define("gen_ai.memory.store.id", _M, "The store or namespace")
MEMORY_RECORD_ID = _define("gen_ai.memory.record.id", _M, "The key")
MEMORY_COUNT = _define("gen_ai.memory.record.count", _S, "Records read or written")
MEMORY_SOURCE = _define("spanloom.memory.source", _M, "Where a written record came from")
MEMORY_REASON = _define("spanloom.memory.reason", _M, "Why it was written")
MEMORY_VERSIONS = _define("spanloom.memory.versions", _S, "Keyed hash of each record; equal on a write and its reads")
MEMORY_QUERY = _define("gen_ai.memory.query.text", _IN, "The query")
MEMORY_RECORDS = _define("gen_ai.memory.records", _OUT, "The records, as JSON")

# Approvals, checkpoints and handoffs
APPROVAL_ID = _define("spanloom.approval.id", _M, "Equal on the pause and its resume")
APPROVAL_DECISION = _define("spanloom.approval.decision", _M, "`approved`, `rejected`, `edited` or `answered`")
APPROVER = _define("spanloom.approval.approver", _ID, "Who decided")
APPROVAL_WAIT = _define("spanloom.approval.wait", _S, "Seconds from the pause to the decision")
CHECKPOINT_ID = _define("spanloom.checkpoint.id", _M, "Where the run is saved")
STAGE_FROM = _define("spanloom.stage.from", _M, "The agent or stage that hands off")
STAGE_TO = _define("spanloom.stage.to", _M, "The one that takes over")

# Security events
SECURITY_KIND = _define(
    "spanloom.security.kind", _M, "`guardrail`, `content_filter`, `refusal`, `secret` or `prompt_injection`"
)
SECURITY_RULE = _define("spanloom.security.rule", _M, "The guardrail, secret rule or kind of injection")
SECURITY_SOURCE = _define(
    "spanloom.security.source", _M, "`user_input`, `system`, `tool_result`, `document` or `output`"
)
SECURITY_SCORE = _define("spanloom.security.score", _S, "0 to 1; a heuristic where `spanloom.inferred` is true")

# Evaluations
EVALUATION_NAME = _define("gen_ai.evaluation.name", _M, "What was scored")
EVALUATION_SCORE = _define("gen_ai.evaluation.score.value", _S, "The score")
EVALUATION_LABEL = _define("gen_ai.evaluation.score.label", _M, "Such as `pass` or `fail`")
EVALUATION_SOURCE = _define("spanloom.evaluation.source", _M, "`code`, `model`, `human` or `application`")
EVALUATION_EXPLANATION = _define("gen_ai.evaluation.explanation", _OUT, "The reason for the score")

METADATA_PREFIX = "spanloom.metadata."
EXCEPTION_EVENT = "exception"
EVALUATION_EVENT = "gen_ai.evaluation.result"
DETAILS_EVENT = "gen_ai.client.inference.operation.details"


def with_privacy(*wanted: Privacy) -> frozenset[str]:
    return frozenset(name for name, attribute in REGISTRY.items() if attribute.privacy in wanted)


STRUCTURAL = with_privacy(Privacy.STRUCTURAL)
IDENTITIES = with_privacy(Privacy.IDENTITY)
CONTENT = with_privacy(Privacy.INPUT, Privacy.OUTPUT)
COUNTS = (
    *(INPUT_TOKENS, OUTPUT_TOKENS, CACHE_READ_TOKENS, CACHE_WRITE_TOKENS, REASONING_TOKENS, CACHE_WRITE_1H_TOKENS),
    *(AUDIO_INPUT_TOKENS, AUDIO_OUTPUT_TOKENS, IMAGE_INPUT_TOKENS, IMAGE_OUTPUT_TOKENS, WEB_SEARCHES, FILE_SEARCHES),
)
"""What a model call is billed by."""
CORRELATION = {
    "session_id": SESSION_ID,
    "user_id": USER_ID,
    "workflow_id": WORKFLOW_ID,
    "tenant_id": TENANT_ID,
    "prompt_version": PROMPT_VERSION,
    "agent_version": AGENT_VERSION,
}
"""The ids that every span of a task carries, by the name that users give them."""
