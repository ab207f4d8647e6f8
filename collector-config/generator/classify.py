"""The SDK's classify stage in OTTL: the type, status and metadata of a span from an agent in another language."""

from collections.abc import Iterator
from typing import Any

from generator import content
from generator.ottl import (
    NOT_GATED,
    attribute,
    copy,
    default,
    delete,
    delete_matching,
    either,
    group,
    is_one_of,
    literal,
    lookup,
    matches,
    one_of,
    replace,
    where,
)
from spanloom.processors import failure_modes
from spanloom.processors.classify import tables as T
from spanloom.semconv import attributes as A
from spanloom.semconv import providers
from spanloom.semconv.types import SPAN_TYPES

_AGENT_FLAG = "spanloom.gateway.agent"  # carries a result from one group of statements to the next
_AGENT, _TYPE, _OPERATION, _STATUS, _ERROR = map(
    attribute, (_AGENT_FLAG, A.SPAN_TYPE, A.OPERATION, A.STATUS, A.ERROR_TYPE)
)
_DECLARED = 'span.cache["declared"]'
_IS_ERROR = "span.status.code == STATUS_CODE_ERROR"
_IS_MODEL_CALL = f'{_TYPE} == "llm_call"'
_COUNTS = (A.INPUT_TOKENS, A.OUTPUT_TOKENS, A.CACHE_READ_TOKENS, A.CACHE_WRITE_TOKENS, A.REASONING_TOKENS)


def _find_agent_spans() -> Iterator[str]:
    names = 'span.cache["names"]'
    yield delete(A.SPAN_TYPE, f"{_TYPE} != nil", f"not {is_one_of(_TYPE, SPAN_TYPES)}")
    yield from content.ai_names(names, "span")
    signs = [
        f"Len({names}) > 0",
        f'({_TYPE} != nil and {_TYPE} != "custom")',
        matches("scope.name", T.LIBRARIES),
    ]
    yield where(f"set({_AGENT}, true)", either(signs))
    yield where(f'set({_TYPE}, "custom")', f"{_AGENT} == nil")
    yield default(_STATUS, '"failed"', f"{_AGENT} == nil", _IS_ERROR)
    yield default(_STATUS, '"success"', f"{_AGENT} == nil")


def _error_type_from_event() -> Iterator[str]:
    raised = attribute(A.EXCEPTION_TYPE, "spanevent")
    yield where(f'set(spanevent.cache["class"], {raised})', f"{_ERROR} == nil")
    yield replace('spanevent.cache["class"]', r"^.*\.", "")
    yield copy(_ERROR, 'spanevent.cache["class"]')


def _bare_names() -> Iterator[str]:
    in_scope = matches("scope.name", "^" + one_of([T.CLAUDE_CODE]))
    for name, operation in T.CLAUDE_CODE_SPANS.items():
        yield default(_OPERATION, literal(operation), in_scope, f"span.name == {literal(name)}")
    applies = in_scope, is_one_of("span.name", T.CLAUDE_CODE_SPANS)
    given = attribute("input_tokens")
    for part in map(attribute, ("cache_read_tokens", "cache_creation_tokens")):
        yield where(f"set({given}, Int({given}) + Int({part}))", *applies, f"{given} != nil", f"{part} != nil")
    for theirs, ours in T.CLAUDE_CODE_NAMES.items():
        yield copy(attribute(ours), attribute(theirs), *applies)
    yield delete_matching("span.attributes", f"^{one_of(T.CLAUDE_CODE_NAMES)}$", *applies)


def _type() -> Iterator[str]:
    undecided = f"{_TYPE} == nil"
    yield where(f"set({_DECLARED}, true)", f"not {undecided}")
    for name, kinds in T.KINDS.items():
        yield where(f'set(span.cache["kind"], {attribute(name)})', undecided)
        for kind, operation in dict.fromkeys(kinds.values()):
            found = is_one_of('span.cache["kind"]', (value for value in kinds if kinds[value] == (kind, operation)))
            if operation:
                yield where(f"set({_OPERATION}, {literal(operation)})", undecided, found)
            yield where(f"set({_TYPE}, {literal(kind)})", undecided, found)
    # The first conventions had no operation name.
    is_old_call = [undecided, *(f"{attribute(name)} != nil" for name in (A.REQUEST_MODEL, "gen_ai.system"))]
    yield where(f'set({_OPERATION}, "chat")', *is_old_call, *(f"{attribute(name)} == nil" for name in T.KINDS))
    yield where(f'set({_TYPE}, "llm_call")', undecided, f'{_OPERATION} == "chat"')
    yield default(_TYPE, '"custom"')


def _status() -> Iterator[str]:
    yield default(_ERROR, '"_OTHER"', _IS_ERROR)
    for status in dict.fromkeys(T.NOT_FAILURES.values()):
        errors = one_of(name for name in T.NOT_FAILURES if T.NOT_FAILURES[name] == status)
        yield default(_STATUS, literal(status), f"{_ERROR} != nil", matches(_ERROR, rf"(?:^|\.){errors}$"))
    yield default(_STATUS, '"failed"', f"{_ERROR} != nil")
    yield default(_STATUS, '"pending"', f"{attribute(T.DEFERRAL)} != nil")
    yield default(_STATUS, '"success"')
    yield where("set(span.status.code, STATUS_CODE_ERROR)", f'{_STATUS} == "failed"')
    yield where("set(span.status.code, STATUS_CODE_UNSET)", f'{_STATUS} != "failed"')
    yield where('set(span.status.message, "")', f"not {_IS_ERROR}")
    yield delete(A.ERROR_TYPE, f"not {_IS_ERROR}")


def _names() -> Iterator[str]:
    for theirs, ours in T.RENAMES.items():
        source = attribute(theirs)
        yield default(attribute(ours), source, f"{source} != nil", f"not {is_one_of(source, ('', 'None'))}")
    yield delete_matching("span.attributes", f"^{one_of((*T.RENAMES, *T.TOTALS, *T.DISCARDED))}$")
    for name, fields in T.LIFTED.items():
        blob = f"span.cache[{literal(name)}]"
        yield where(f"set({blob}, ParseJSON({attribute(name)}))", f"{attribute(name)} != nil")
        for field, ours in fields.items():
            value = f"{blob}[{literal(field)}]"
            is_scalar = either(f"{test}({value})" for test in ("IsString", "IsDouble", "IsBool"))
            convert = "String" if ours in A.IDENTITIES else "Int" if ours in (A.MAX_TOKENS, A.SEED) else ""
            result = f"{convert}({value})" if convert else value
            yield default(attribute(ours), result, f"{blob} != nil", is_scalar, f'{value} != ""')
    session, conversation, provider = map(attribute, (A.SESSION_ID, A.CONVERSATION_ID, A.PROVIDER))
    yield copy(session, conversation)
    yield where(f"set({conversation}, {session})", f"{session} != nil")
    yield where(f"set({provider}, ToLowerCase({provider}))", f"IsString({provider})")
    yield replace(provider, T.API_SUFFIX, "")
    for theirs, ours in providers.ALIASES.items():
        yield where(f"set({provider}, {literal(ours)})", f"{provider} == {literal(theirs)}")


def _usage() -> Iterator[str]:
    for name, total in T.AGGREGATED.items():
        yield copy(attribute(total), attribute(name), f"not {_IS_MODEL_CALL}")
    yield delete_matching("span.attributes", "^" + one_of(T.USAGE_PREFIXES), f"not {_IS_MODEL_CALL}")
    yield copy(attribute(A.REQUEST_MODEL), attribute(A.RESPONSE_MODEL), _IS_MODEL_CALL)
    reasons = attribute(A.FINISH_REASONS)
    yield where(f"set({reasons}, [{reasons}])", _IS_MODEL_CALL, f"IsString({reasons})")
    for name in (*_COUNTS, A.COST):
        amount, convert = attribute(name), "Double" if name == A.COST else "Int"
        yield where(f"set({amount}, {convert}({amount}))", f"{amount} != nil")
        yield delete(name, f"{amount} != nil", f"not ({amount} >= 0)")
    no_input, no_output = (f"{attribute(name)} == nil" for name in _COUNTS[:2])
    missing = [
        f"({no_input} and not {_IS_ERROR})",
        f'(not {no_input} and {no_output} and {_OPERATION} != "embeddings")',
    ]
    yield where(f"set({attribute(A.USAGE_MISSING)}, true)", _IS_MODEL_CALL, either(missing))


def _description() -> Iterator[str]:
    entity, step, is_step = 'span.cache["entity"]', attribute(A.STEP_KIND), f'{_TYPE} == "agent_step"'
    yield copy(entity, attribute("traceloop.entity.name"))
    yield default(entity, "span.name")
    yield default(attribute(A.TOOL_NAME), f'TrimPrefix({entity}, "execute_tool ")', f'{_TYPE} == "tool_call"')
    yield from lookup(step, _OPERATION, dict(T.STEP_KINDS), is_step)
    yield default(step, '"step"', is_step)
    named_by_span = either(f"{attribute(name)} != nil" for name in (T.OPENINFERENCE_KIND, T.TRACELOOP_KIND))
    for kind, name in (("agent", A.AGENT_NAME), ("workflow", A.WORKFLOW_NAME)):
        yield default(attribute(name), entity, f"{step} == {literal(kind)}", named_by_span)
    yield default(attribute(A.TASK), "true", is_step, "IsRootSpan()", f"{_DECLARED} == nil")


def _failure_mode() -> Iterator[str]:
    mode, words = attribute(A.FAILURE_MODE), 'span.cache["words"]'
    applies = either([is_one_of(_TYPE, failure_modes.MODE_OF_TYPE), f"{attribute(A.TASK)} != nil"])
    yield where(f'set({words}, Concat([{_ERROR}, {attribute(A.ERROR_CODE)}], " "))', _IS_ERROR, applies)
    failed = f"{words} != nil"
    yield default(mode, '"permission"', failed, is_one_of(attribute(A.HTTP_STATUS), (401, 403)))
    for name, pattern in failure_modes.MODE_OF_ERROR:
        if name == "argument":  # outside a tool call, it was the reply that did not fit its schema
            yield default(mode, '"format"', failed, f'{_TYPE} != "tool_call"', matches(words, "Validation"))
        yield default(mode, literal(name), failed, matches(words, f"(?i){pattern.pattern}"))
    yield from lookup(mode, _TYPE, dict(failure_modes.MODE_OF_TYPE), failed)


def processor() -> dict[str, Any]:
    is_agent = f"{_AGENT} == true"
    adopt = [*_bare_names(), *_type(), *_status(), *_names(), *_usage(), *_description(), *_failure_mode()]
    return {
        "error_mode": "silent",  # an error's text may quote the value
        "trace_statements": [
            group("span", list(_find_agent_spans()), NOT_GATED),
            group("spanevent", list(_error_type_from_event()), is_agent, _IS_ERROR),
            group("span", adopt, is_agent),
            *content.of_spans(is_agent),
            group("span", [delete(_AGENT_FLAG)], NOT_GATED),
        ],
        "log_statements": content.of_logs(),
        "metric_statements": content.of_metrics(),
    }
