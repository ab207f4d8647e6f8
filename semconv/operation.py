"""The record that an adapter fills, and the one place that maps its fields to attribute names."""

from typing import Annotated, Any, dataclass_transform

from spanloom.semconv import attributes as A
from spanloom.semconv.types import FailureMode, SpanType, Status, StepKind


@dataclass_transform(kw_only_default=True)
class _Sparse:
    """Stores only the fields that were set, so that an operation costs what it uses."""

    def __init__(self, **fields: Any) -> None:
        self.__dict__ = fields


class Operation(_Sparse):
    """One thing that an agent did. None means unknown, and is left off the span.

    Content fields take text, plain data that nobody will change, or a `Frozen` value.
    """

    type: Annotated[SpanType, A.SPAN_TYPE]
    name: str
    client: bool = False  # a call to another process
    lender: str | None = None  # the scope of a library that may have started a span for it already
    extra: dict[str, Any] | None = None  # further metadata, by attribute name
    request: Any = None  # a `PromptView`, for the gate to measure
    inferred_session: str | None = None  # for the gate to use where nobody has given one
    status: Annotated[Status, A.STATUS] = "success"
    operation: Annotated[str | None, A.OPERATION] = None
    inferred: Annotated[bool | None, A.INFERRED] = None
    fingerprint: Annotated[str | None, A.FINGERPRINT] = None
    retries: Annotated[int | None, A.RETRIES] = None
    input: Annotated[Any, A.INPUT] = None
    output: Annotated[Any, A.OUTPUT] = None

    error_type: Annotated[str | None, A.ERROR_TYPE] = None
    error_code: Annotated[str | None, A.ERROR_CODE] = None
    error_message: Annotated[str | None, A.EXCEPTION_MESSAGE] = None
    http_status: Annotated[int | None, A.HTTP_STATUS] = None
    failure_mode: Annotated[FailureMode | None, A.FAILURE_MODE] = None

    provider: Annotated[str | None, A.PROVIDER] = None
    server_address: Annotated[str | None, A.SERVER_ADDRESS] = None
    server_port: Annotated[int | None, A.SERVER_PORT] = None
    api_type: Annotated[str | None, A.API_TYPE] = None
    request_model: Annotated[str | None, A.REQUEST_MODEL] = None
    max_tokens: Annotated[int | None, A.MAX_TOKENS] = None
    temperature: Annotated[float | None, A.TEMPERATURE] = None
    top_p: Annotated[float | None, A.TOP_P] = None
    top_k: Annotated[int | None, A.TOP_K] = None
    frequency_penalty: Annotated[float | None, A.FREQUENCY_PENALTY] = None
    presence_penalty: Annotated[float | None, A.PRESENCE_PENALTY] = None
    seed: Annotated[int | None, A.SEED] = None
    stop_sequences: Annotated[tuple[str, ...] | None, A.STOP_SEQUENCES] = None
    choice_count: Annotated[int | None, A.CHOICE_COUNT] = None
    stream: Annotated[bool | None, A.STREAM] = None
    reasoning_level: Annotated[str | None, A.REASONING_LEVEL] = None
    previous_response_id: Annotated[str | None, A.PREVIOUS_RESPONSE_ID] = None
    encoding_formats: Annotated[tuple[str, ...] | None, A.ENCODING_FORMATS] = None
    dimensions: Annotated[int | None, A.DIMENSIONS] = None
    output_type: Annotated[str | None, A.OUTPUT_TYPE] = None
    output_schema: Annotated[str | None, A.OUTPUT_SCHEMA] = None
    full_output_schema: Annotated[Any, A.OUTPUT_SCHEMA, "content"] = None
    prompt_version: Annotated[str | None, A.PROMPT_VERSION] = None  # the hash; a declared version wins
    response_id: Annotated[str | None, A.RESPONSE_ID] = None
    response_model: Annotated[str | None, A.RESPONSE_MODEL] = None
    response_status: Annotated[str | None, A.RESPONSE_STATUS] = None
    finish_reasons: Annotated[tuple[str, ...] | None, A.FINISH_REASONS] = None
    response_cached: Annotated[bool | None, A.RESPONSE_CACHED] = None
    service_tier: Annotated[str | None, A.SERVICE_TIER] = None
    system_fingerprint: Annotated[str | None, A.SYSTEM_FINGERPRINT] = None
    time_to_first_chunk: Annotated[float | None, A.TIME_TO_FIRST_CHUNK] = None
    time_to_first_token: Annotated[float | None, A.TIME_TO_FIRST_TOKEN] = None
    requested_tools: Annotated[tuple[str, ...] | None, A.REQUESTED_TOOLS] = None
    input_tokens: Annotated[int | None, A.INPUT_TOKENS] = None
    output_tokens: Annotated[int | None, A.OUTPUT_TOKENS] = None
    cache_read_tokens: Annotated[int | None, A.CACHE_READ_TOKENS] = None
    cache_write_tokens: Annotated[int | None, A.CACHE_WRITE_TOKENS] = None
    cache_write_1h_tokens: Annotated[int | None, A.CACHE_WRITE_1H_TOKENS] = None
    reasoning_tokens: Annotated[int | None, A.REASONING_TOKENS] = None
    audio_input_tokens: Annotated[int | None, A.AUDIO_INPUT_TOKENS] = None
    audio_output_tokens: Annotated[int | None, A.AUDIO_OUTPUT_TOKENS] = None
    image_input_tokens: Annotated[int | None, A.IMAGE_INPUT_TOKENS] = None
    image_output_tokens: Annotated[int | None, A.IMAGE_OUTPUT_TOKENS] = None
    web_searches: Annotated[int | None, A.WEB_SEARCHES] = None
    file_searches: Annotated[int | None, A.FILE_SEARCHES] = None
    audio_seconds: Annotated[float | None, A.AUDIO_SECONDS] = None
    characters: Annotated[int | None, A.CHARACTERS] = None
    images: Annotated[int | None, A.IMAGES] = None
    search_units: Annotated[int | None, A.SEARCH_UNITS] = None
    unread: Annotated[tuple[str, ...] | None, A.UNREAD] = None
    side_calls: Annotated[str | None, A.SIDE_CALLS] = None
    cost: Annotated[float | None, A.COST] = None  # only where the provider states it
    cost_partial: Annotated[bool | None, A.COST_PARTIAL] = None
    input_messages: Annotated[Any, A.INPUT_MESSAGES] = None
    output_messages: Annotated[Any, A.OUTPUT_MESSAGES] = None
    system_instructions: Annotated[Any, A.SYSTEM_INSTRUCTIONS] = None
    tool_definitions: Annotated[Any, A.TOOL_DEFINITIONS] = None

    step_kind: Annotated[StepKind | None, A.STEP_KIND] = None
    agent_name: Annotated[str | None, A.AGENT_NAME] = None
    workflow_name: Annotated[str | None, A.WORKFLOW_NAME] = None
    task: Annotated[bool | None, A.TASK] = None
    task_steps: Annotated[int | None, A.TASK_STEPS] = None
    task_outcome: Annotated[str | None, A.TASK_OUTCOME] = None
    intent: Annotated[str | None, A.INTENT] = None
    queue_time: Annotated[float | None, A.QUEUE_TIME] = None

    tool_name: Annotated[str | None, A.TOOL_NAME] = None
    tool_type: Annotated[str | None, A.TOOL_TYPE] = None
    tool_call_id: Annotated[str | None, A.TOOL_CALL_ID] = None
    tool_version: Annotated[str | None, A.TOOL_VERSION] = None
    side_effect: Annotated[bool | None, A.TOOL_SIDE_EFFECT] = None
    tool_approval: Annotated[str | None, A.TOOL_APPROVAL] = None
    shared_window: Annotated[bool | None, A.TOOL_SHARED_WINDOW] = None
    tool_arguments: Annotated[Any, A.TOOL_ARGUMENTS] = None
    tool_result: Annotated[Any, A.TOOL_RESULT] = None
    result_size: Annotated[int | None, A.RESULT_SIZE] = None
    result_items: Annotated[int | None, A.RESULT_ITEMS] = None

    data_source: Annotated[str | None, A.DATA_SOURCE] = None
    retrieval_top_k: Annotated[int | None, A.RETRIEVAL_TOP_K] = None
    documents: Annotated[str | None, A.DOCUMENTS] = None
    documents_in_prompt: Annotated[int | None, A.DOCUMENTS_IN_PROMPT] = None
    documents_cited: Annotated[int | None, A.DOCUMENTS_CITED] = None
    query: Annotated[Any, A.QUERY] = None
    document_texts: Annotated[Any, A.DOCUMENT_TEXTS] = None

    memory_store: Annotated[str | None, A.MEMORY_STORE] = None
    memory_record_id: Annotated[str | None, A.MEMORY_RECORD_ID] = None
    memory_count: Annotated[int | None, A.MEMORY_COUNT] = None
    memory_source: Annotated[str | None, A.MEMORY_SOURCE] = None
    memory_reason: Annotated[str | None, A.MEMORY_REASON] = None
    memory_versions: Annotated[tuple[str, ...] | None, A.MEMORY_VERSIONS] = None
    memory_query: Annotated[Any, A.MEMORY_QUERY] = None
    memory_records: Annotated[Any, A.MEMORY_RECORDS] = None

    approval_id: Annotated[str | None, A.APPROVAL_ID] = None
    approval_decision: Annotated[str | None, A.APPROVAL_DECISION] = None
    approver: Annotated[str | None, A.APPROVER] = None
    approval_wait: Annotated[float | None, A.APPROVAL_WAIT] = None
    checkpoint_id: Annotated[str | None, A.CHECKPOINT_ID] = None
    stage_from: Annotated[str | None, A.STAGE_FROM] = None
    stage_to: Annotated[str | None, A.STAGE_TO] = None

    security_kind: Annotated[str | None, A.SECURITY_KIND] = None
    security_rule: Annotated[str | None, A.SECURITY_RULE] = None
    security_source: Annotated[str | None, A.SECURITY_SOURCE] = None
    security_score: Annotated[float | None, A.SECURITY_SCORE] = None

    evaluation_name: Annotated[str | None, A.EVALUATION_NAME] = None
    evaluation_score: Annotated[float | None, A.EVALUATION_SCORE] = None
    evaluation_label: Annotated[str | None, A.EVALUATION_LABEL] = None
    evaluation_source: Annotated[str | None, A.EVALUATION_SOURCE] = None
    evaluation_explanation: Annotated[Any, A.EVALUATION_EXPLANATION] = None


_NAMED = {
    field: hint.__metadata__ for field, hint in Operation.__annotations__.items() if hasattr(hint, "__metadata__")
}
_CONTENT = {field: marks[0] for field, marks in _NAMED.items() if marks[0] in A.CONTENT or "content" in marks}
_METADATA = {field: marks[0] for field, marks in _NAMED.items() if field not in _CONTENT}


def encode(op: Operation) -> tuple[dict[str, Any], dict[str, Any]]:
    """An operation's metadata and its content, each by attribute name."""
    metadata: dict[str, Any] = {A.STATUS: "success"}
    content = {}
    for field, value in op.__dict__.items():
        if value is not None:
            if field in _METADATA:
                metadata[_METADATA[field]] = value
            elif field in _CONTENT:
                content[_CONTENT[field]] = value
    if op.status == "unknown":
        del metadata[A.STATUS]
    if op.extra:
        metadata.update(op.extra)
    return metadata, content
