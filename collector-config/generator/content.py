"""Takes content off telemetry that no Spanloom SDK has seen, unless SPANLOOM_GATEWAY_CONTENT is `true`."""

from collections.abc import Iterator
from typing import Any

from generator.ottl import (
    NOT_GATED,
    attribute,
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
from spanloom.processors.classify import tables as T
from spanloom.processors.logs.content import WITHHELD
from spanloom.semconv import attributes as A

KEPT = '"${env:SPANLOOM_GATEWAY_CONTENT:-false}" == "true"'
_WITHHOLDING = (f"not {KEPT}", NOT_GATED)

_CONTENT_NAMES = (
    f"^(?:{one_of((*A.CONTENT, *T.CONTENT_KEYS, *T.CONTENT_RENAMES, *T.DISCARDED))}$"
    rf"|{one_of(T.CONTENT_PREFIXES)}|{one_of(T.INDEXED)}\.\d)"
)
_KNOWN_NAMES = f"^(?:{one_of(A.REGISTRY)}$|{one_of([A.METADATA_PREFIX])})"
_TEXT = r'(?:[^"\\]|\\.)*'
# The first alternative that fits decides; the captured pairs are the private ones.
_PAIRS = "|".join(
    (
        rf'"{_TEXT}":"(?:-?\d[\d.e+-]*|true|false|)",',
        rf'("{_TEXT}":"\{{",)',
        rf'"{_TEXT}[._]{one_of(T.LABEL_SUFFIXES)}":"{_TEXT}",',
        rf'("{one_of(T.NAMESPACES)}{_TEXT}":"{_TEXT}",)',
        rf'"{_TEXT}":"{_TEXT}",',
    )
)
# JavaScript, Java, .NET, Python and Go. Every other line of a stack trace may be part of the message.
_FRAME = r'[ \t]+(?:at .*:(?:line )?\d+\)?|File ".*", line \d+, in [\w<>.]+|\S+\.go:\d+(?: \+0x\w+)?)\r?$'


def _unknown_text(context: str) -> list[str]:
    """The SDK's guess at which unknown attributes are content. OTTL cannot loop, so it sorts the pairs as JSON."""
    probe, text = f'{context}.cache["probe"]', f'{context}.cache["text"]'
    too_long = rf".{{{T.MAX_LABEL + 1},}}"
    found = f"{text} != nil"
    return [
        f"set({probe}, {context}.attributes)",
        delete_matching(probe, _KNOWN_NAMES),
        replace_values(probe, rf"(?s)^(?:[{{\[].*|.*\n.*|{too_long})$", "{"),
        f"stringify_all({probe})",
        replace_values(probe, rf"(?s)^(?:\{{.*|\[.*\{{.*|{too_long})$", "{"),
        where(f"set({text}, String({probe}))", f"Len({probe}) > 0"),
        replace(text, r"^\{(.*)\}$", "${1},"),
        replace(text, _PAIRS, "${1}${2}"),
        where(f'set({probe}, ParseJSON(Concat(["{{", TrimSuffix({text}, ","), "}}"], "")))', found),
        replace_values(probe, r"(?s)^.*$", WITHHELD),
        f'merge_maps({context}.attributes, {probe}, "update")',
    ]


def _without_exception_text(context: str) -> Iterator[str]:
    yield delete(A.EXCEPTION_MESSAGE, context=context)
    yield replace(attribute(A.EXCEPTION_STACKTRACE, context), rf"(?m)^(?:({_FRAME}\n?)|.*\n?)", "${1}")


def _without_content(context: str) -> list[str]:
    return [delete_matching(f"{context}.attributes", _CONTENT_NAMES), *_unknown_text(context)]


def of_spans(is_agent: str) -> list[dict[str, Any]]:
    is_content_event = is_one_of("spanevent.name", T.CONTENT_EVENTS)
    on_every_span = [
        # An agent's exception also escapes to the web request around it, and the gateway sees each span alone.
        'set(span.status.message, "")',
        *_without_exception_text("span"),
    ]
    on_every_event = [where("clear(spanevent.attributes)", is_content_event), *_without_exception_text("spanevent")]
    return [
        group("span", _without_content("span"), is_agent, *_WITHHOLDING),
        group("spanevent", _without_content("spanevent"), is_agent, *_WITHHOLDING),
        group("span", on_every_span, *_WITHHOLDING),
        group("spanevent", on_every_event, *_WITHHOLDING),
    ]


def of_logs() -> list[dict[str, Any]]:
    is_genai_event = either(matches(name, r"^gen_ai\.") for name in ("log.event_name", attribute("event.name", "log")))
    on_genai_events = [
        where(f"set(log.body, {literal(WITHHELD)})", "log.body != nil"),
        f"keep_matching_keys(log.attributes, {literal(f'{_KNOWN_NAMES}|^event.name$')})",
    ]
    on_every_record = [delete_matching("log.attributes", f"^{one_of(A.CONTENT)}$"), *_without_exception_text("log")]
    return [group("log", on_genai_events, *_WITHHOLDING, is_genai_event), group("log", on_every_record, *_WITHHOLDING)]
