"""Takes content off telemetry that no Spanloom SDK has seen, unless SPANLOOM_GATEWAY_CONTENT is `true`."""

from collections.abc import Iterator
from typing import Any

from generator.ottl import (
    NOT_GATED,
    attribute,
    default,
    delete,
    delete_matching,
    either,
    group,
    is_one_of,
    literal,
    matches,
    one_of,
    replace,
    replace_values,
    where,
)
from spanloom.processors.classify import labels
from spanloom.processors.classify import tables as T
from spanloom.processors.classify.labels import WITHHELD, Writer
from spanloom.processors.exceptions import OLDER_ERROR_KEYS
from spanloom.semconv import attributes as A
from spanloom.semconv.shapes import MAX_LABEL

KEPT = '"${env:SPANLOOM_GATEWAY_CONTENT:-false}" == "true"'
_WITHHOLDING = (f"not {KEPT}", NOT_GATED)
_IS_LIBRARY = matches("scope.name", T.LIBRARIES)
# These two carry a result from one group of statements to the next.
_WRITER, _HAS_AGENT_SPANS = "spanloom.gateway.writer", "spanloom.gateway.agent"
_MARK = "\t"  # before a shape's letter, so that no later pattern takes the letter for a word
# JavaScript, Java, .NET, Python and Go. Every other line of a stack trace may be part of the message.
_FRAME = r'[ \t]+(?:at .*:(?:line )?\d+\)?|File ".*", line \d+, in [\w<>.]+|\S+\.go:\d+(?: \+0x\w+)?)\r?$'


def ai_names(target: str, context: str) -> Iterator[str]:
    """Sets `target` to the attributes that only agent work has."""
    yield f"set({target}, {context}.attributes)"
    yield f"keep_matching_keys({target}, {literal('^' + one_of(T.NAMESPACES))})"
    yield delete_matching(target, f"^{one_of(T.AMBIENT)}$")


def _without_content(context: str, writer: Writer) -> Iterator[str]:
    """The SDK's rules. OTTL cannot loop, so each value becomes its shape's letter, and the pairs are sorted as JSON."""
    attributes, probe, text = f"{context}.attributes", f'{context}.cache["probe"]', f'{context}.cache["text"]'
    yield delete_matching(attributes, f"(?s)^(?:{labels.CONTENT_NAME})$")
    yield f"keep_matching_keys({attributes}, {literal(f'^{labels.KEY}$')})"
    yield f"set({probe}, {attributes})"
    yield delete_matching(probe, f"^(?:{labels.TRUSTED_NAME})$")
    yield f"stringify_all({probe})"
    yield replace_values(probe, f"(?s)^(?:.{{{MAX_LABEL + 1},}}|{_MARK}.*)$", "?")
    for letter, pattern in labels.SHAPES.items():
        yield replace_values(probe, f"^(?:{pattern})$", _MARK + letter)
    yield replace_values(probe, f"(?s)^[^{_MARK}].*$", labels.TEXT)
    yield replace_values(probe, f"^{_MARK}", "")
    yield where(f"set({text}, String({probe}))", f"Len({probe}) > 0")
    yield replace(text, r"^\{(.*)\}$", "${1},")
    for rule in labels.RULES[writer]:  # a pair that passes is removed, and one that does not is marked
        yield replace(text, f'"({rule.name})":"[{rule.shapes}]",', '"${1}":"!",' if rule.private else "")
    yield where(f'set({probe}, ParseJSON(Concat(["{{", TrimSuffix({text}, ","), "}}"], "")))', f"{text} != nil")
    yield replace_values(probe, r"(?s)^.*$", WITHHELD)
    yield f'merge_maps({attributes}, {probe}, "update")'


def _is_unfit(name: str, writer: Writer) -> str:
    return f"(Len({name}) > {MAX_LABEL} or not {matches(name, f'^(?:{labels.NAMES[writer]})$')})"


def _without_quoted_names() -> Iterator[str]:
    """A prompt of one word has the shape of a name. It gives itself away by standing among the content too."""
    said, word = 'span.cache["said"]', 'span.cache["word"]'
    yield f"set({said}, span.attributes)"
    yield f"keep_matching_keys({said}, {literal(f'^(?:{labels.CONTENT_NAME}|{labels.SAYS_CONTENT})$')})"
    yield f"delete_key({said}, {literal(T.FILLED_NAME)})"
    yield f"set({said}, Values({said}))"
    for name in ("span.name", *map(attribute, T.GIVEN_NAMES)):
        yield where(f"set({word}, {name})", f"IsString({name})")
        yield replace(word, r"\.\w+$", "")
        is_quoted = (f"IsString({name})", f"Len({word}) >= {labels.SHORTEST_QUOTE}", f"ContainsValue({said}, {word})")
        yield where(f"set({name}, {literal(WITHHELD)})", *is_quoted)


def _plain_name(writer: Writer) -> Iterator[str]:
    name, subject, operation = 'span.cache["name"]', 'span.cache["subject"]', attribute(A.OPERATION)
    is_unfit = _is_unfit("span.name", writer)
    if writer is Writer.LIBRARY:
        is_given = matches("scope.name", f"^{one_of(T.NAMED_BY_APPLICATION)}")
        is_unfit = f"{is_unfit} and (not {is_given} or {_is_unfit('span.name', Writer.UNKNOWN)})"
    yield where(f"set({name}, {literal(WITHHELD)})", is_unfit)
    has_operation = (f"{name} != nil", f"IsString({operation})", f"{operation} != {literal(WITHHELD)}")
    yield where(f"set({name}, {operation})", *has_operation)
    for kind, key in T.SUBJECTS.items():
        is_kind = f"{attribute(A.SPAN_TYPE)} == {literal(kind)}"
        yield where(f"set({subject}, {attribute(key)})", *has_operation, is_kind, f"{attribute(key)} != nil")
    has_subject = (f"{subject} != nil", f"{subject} != {literal(WITHHELD)}")
    yield where(f'set({name}, Concat([{name}, {subject}], " "))', *has_subject)
    yield where(f"set(span.name, {name})", f"{name} != nil")


def _without_exception_text(context: str) -> Iterator[str]:
    for name in (A.EXCEPTION_MESSAGE, *OLDER_ERROR_KEYS):
        yield delete(name, context=context)
    yield replace(attribute(A.EXCEPTION_STACKTRACE, context), rf"(?m)^(?:({_FRAME}\n?)|.*\n?)", "${1}")


def _find_writers(is_agent: str) -> list[dict[str, Any]]:
    """As the SDK decides for a span of unknown authorship. A scope's agent spans are remembered for one request."""
    writer, has_agent_spans = attribute(_WRITER), attribute(_HAS_AGENT_SPANS, "scope")
    library, unknown = literal(Writer.LIBRARY.name), literal(Writer.UNKNOWN.name)
    is_unusual = " and ".join(f"{attribute(name)} == nil" for name in T.ORDINARY)
    is_suspect = either([f"{has_agent_spans} == true", matches("scope.name", T.AGENT_SCOPE)])
    statements = [
        delete(_WRITER),
        default(writer, library, _IS_LIBRARY),
        default(writer, library, is_agent, is_unusual, matches("scope.name", T.INSTRUMENTATION)),
        default(writer, library, matches(attribute(T.DECORATED[0]), T.DECORATED[1])),
        default(writer, unknown, is_agent),
        default(writer, unknown, is_unusual, is_suspect),
    ]
    return [
        group("span", [f"set({has_agent_spans}, true)"], *_WITHHOLDING, is_agent, is_unusual),
        group("span", statements, *_WITHHOLDING),
    ]


def of_spans(is_agent: str) -> list[dict[str, Any]]:
    groups = _find_writers(is_agent)
    for writer in labels.NAMES:
        applies = (*_WITHHOLDING, f"{attribute(_WRITER)} == {literal(writer.name)}")
        rename = where(f"set(spanevent.name, {literal(WITHHELD)})", _is_unfit("spanevent.name", writer))
        on_span = [*_without_quoted_names(), *_without_content("span", writer), *_plain_name(writer)]
        groups.append(group("span", on_span, *applies))
        groups.append(group("spanevent", [*_without_content("spanevent", writer), rename], *applies))
    is_content_event = is_one_of("spanevent.name", T.CONTENT_EVENTS)
    on_every_span = [
        # An agent's exception also escapes to the web request around it, and the gateway sees each span alone.
        'set(span.status.message, "")',
        *_without_exception_text("span"),
        delete(_WRITER),
    ]
    on_every_event = [where("clear(spanevent.attributes)", is_content_event), *_without_exception_text("spanevent")]
    has_agent_spans = f"{attribute(_HAS_AGENT_SPANS, 'scope')} == true"
    on_scopes = [*_without_content("scope", Writer.UNKNOWN), delete(_HAS_AGENT_SPANS, context="scope")]
    return [
        *groups,
        group("span", on_every_span, *_WITHHOLDING),
        group("spanevent", on_every_event, *_WITHHOLDING),
        group("scope", on_scopes, *_WITHHOLDING, either([has_agent_spans, _IS_LIBRARY])),
    ]


def of_logs() -> list[dict[str, Any]]:
    is_genai_event = (matches(name, r"^gen_ai\.") for name in ("log.event_name", attribute("event.name", "log")))
    installed = f"/(?:site-packages|dist-packages|node_modules)/@?{T.LIBRARY_NAMES}"
    is_from_its_file = (matches(attribute(name, "log"), installed) for name in ("code.file.path", "code.filepath"))
    is_from_library = either([_IS_LIBRARY, matches("scope.name", T.TRANSPORTS), *is_from_its_file, *is_genai_event])
    from_libraries = [
        where(f"set(log.body, {literal(WITHHELD)})", "log.body != nil"),
        where(f"set(log.event_name, {literal(WITHHELD)})", _is_unfit("log.event_name", Writer.LIBRARY)),
        *_without_content("log", Writer.LIBRARY),
    ]
    message = attribute(A.EXCEPTION_MESSAGE, "log")
    unquoted = f"set(log.body, Concat(Split(log.body, {message}), {literal(WITHHELD)}))"
    on_every_record = [
        where(unquoted, "IsString(log.body)", f"IsString({message})", f"Len({message}) >= {labels.SHORTEST_QUOTE}"),
        delete_matching("log.attributes", f"^{one_of(A.CONTENT)}$"),
        *_without_exception_text("log"),
    ]
    return [
        group("log", from_libraries, *_WITHHOLDING, is_from_library),
        group("log", on_every_record, *_WITHHOLDING),
        group("scope", list(_without_content("scope", Writer.UNKNOWN)), *_WITHHOLDING, _IS_LIBRARY),
    ]


def of_metrics() -> list[dict[str, Any]]:
    """Labels are no place for content, so this holds whatever SPANLOOM_GATEWAY_CONTENT says."""
    names, writer = 'datapoint.cache["names"]', attribute(_WRITER, "datapoint")
    has_agent_name = f"{attribute(A.AGENT_NAME, 'datapoint')} != nil"
    is_agent = either([f"Len({names}) > 0", has_agent_name, matches("metric.name", "^" + one_of(T.NAMESPACES))])
    find_writer = [
        *ai_names(names, "datapoint"),
        default(writer, literal(Writer.LIBRARY.name), _IS_LIBRARY),
        default(writer, literal(Writer.UNKNOWN.name), is_agent),
    ]
    return [
        group("datapoint", find_writer, NOT_GATED),
        *(
            group("datapoint", list(_without_content("datapoint", each)), f"{writer} == {literal(each.name)}")
            for each in labels.NAMES
        ),
        group("datapoint", [delete(_WRITER, context="datapoint")], NOT_GATED),
        group("scope", list(_without_content("scope", Writer.UNKNOWN)), NOT_GATED, _IS_LIBRARY),
    ]
