"""The gateway's redaction and content rule, on the cases that the SDK is held to."""

import json
import random
import re
from base64 import b64encode
from urllib.parse import quote, quote_plus, unquote, urlencode
from urllib.request import Request

import pytest
from collector.programs import Collector, get
from collector.traffic import CHAT, NODE, SPANLOOM, log, send, send_counter, send_logs, span

from spanloom.processors.redaction.redactor import Redactor
from support.personal_cases import KEYED
from support.receiver import Receiver
from support.redaction_cases import HARMLESS, PRIVATE, VALUES

MARKER = "MARKER-a-private-sentence"
EMAIL = "ann@example.com"
MESSAGES = "gen_ai.input.messages"
# The SDK spares these through checks that OTTL cannot run. docs/collector.md describes the difference.
REDACTED_ONLY_AT_THE_GATEWAY = (
    "order 112",
    "order number",
    "订单号",
    "$1,234",
    '{"input_tokens',
    '{"password',
    "gpt-4o",
    "version",
    "a task",
)


@pytest.fixture(scope="module")
def keeping(tmp_path_factory):
    """Sends one span through a Collector that keeps content, and returns what arrives."""
    with Receiver() as backend:
        env = {"SPANLOOM_OTLP_ENDPOINT": backend.url, "SPANLOOM_GATEWAY_CONTENT": "true"}
        with Collector(tmp_path_factory.mktemp("keeping"), "backends/otlp.yaml", **env) as collector:

            def through(*spans, **source):
                backend.requests.clear()
                send(collector, spans, **source)
                return backend.wait_for(len(spans))

            yield through


@pytest.mark.parametrize(("text", "value", "rule"), PRIVATE)
def test_what_the_sdk_redacts_the_gateway_redacts(keeping, text, value, rule):
    as_json = json.dumps([{"content": f"first line\n{text}"}], ensure_ascii=False)
    plain, encoded = keeping(
        span("chat", CHAT | {MESSAGES: text}, error=text), span("chat", CHAT | {MESSAGES: as_json})
    )
    reference = Redactor().text(text)
    assert f"[REDACTED:{rule}]" in reference
    pieces = [piece for start in range(len(value) - 3) if (piece := value[start : start + 4]) not in reference]
    for result in (
        plain.attributes[MESSAGES],
        plain.status_message,
        json.loads(encoded.attributes[MESSAGES])[0]["content"],
    ):
        assert "[REDACTED:" in result
        assert not [piece for piece in pieces if piece in result], result


def test_neighbouring_values_are_replaced_from_end_to_end_as_the_sdk_does(keeping):
    texts = [f"Here: {value}; {value}\t{value}\n(thanks)" for value, _ in VALUES]
    arrived = keeping(*(span("chat", CHAT | {MESSAGES: text}) for text in texts))
    for text, each in zip(texts, arrived, strict=True):
        assert re.sub(r":\w+\]", "]", each.attributes[MESSAGES]) == re.sub(r":\w+\]", "]", Redactor().text(text))


@pytest.mark.parametrize("text", HARMLESS)
def test_harmless_text_stays_bar_the_known_differences(keeping, text):
    [arrived] = keeping(span("chat", CHAT | {MESSAGES: text}))
    assert (arrived.attributes[MESSAGES] != text) == text.startswith(REDACTED_ONLY_AT_THE_GATEWAY), arrived.attributes[
        MESSAGES
    ]


@pytest.mark.parametrize("case", [*KEYED, "/find?first_name=«ann»&last_name=«van+Dijk»&zip=«19122»&page=2"])
def test_personal_data_under_telling_keys(keeping, case):
    text, expected = re.sub("[«»]", "", case), re.sub("«.*?»", "[REDACTED:personal_data]", case)
    as_json = json.dumps([{"content": text}], ensure_ascii=False)
    plain, encoded = keeping(span("chat", CHAT | {MESSAGES: text}), span("chat", CHAT | {MESSAGES: as_json}))
    assert plain.attributes[MESSAGES] == expected
    assert json.loads(encoded.attributes[MESSAGES]) == [{"content": expected}]


def test_products_tools_and_servers_stay_and_a_numeric_postcode_goes(keeping):
    kept = {"name": "Desk Lamp", "tool_name": "Search", "address": "db.internal:5432", "gzip": "12345", "price": 19122}
    [arrived] = keeping(span("chat", CHAT | {MESSAGES: json.dumps({"zip": 19122, **kept})}))
    assert json.loads(arrived.attributes[MESSAGES]) == {"zip": "[REDACTED:personal_data]", **kept}


@pytest.mark.parametrize("quote_via", [quote, quote_plus])
@pytest.mark.parametrize("form", ["{}", "it is {}, thanks"])
def test_numbers_and_e_mails_in_a_query(keeping, quote_via, form):
    wanted = ("card", "iban", "us_ssn", "cn_resident_id", "cn_mobile", "phone", "email")
    values = [value for value, rule in VALUES if rule in wanted]
    queries = [urlencode({"page": 2, "q": form.format(value), "n": 1}, quote_via=quote_via) for value in values]
    for value, arrived in zip(values, keeping(*(span("GET", {"url.query": each}) for each in queries)), strict=True):
        result = arrived.attributes["url.query"]
        assert result.startswith("page=2&q=") and result.endswith("&n=1") and "[REDACTED:" in result, value
        assert not re.search(r"\d{3}|example", unquote(result)), result


def test_media_in_kept_content(keeping):
    data = b64encode(random.Random(0).randbytes(3000)).decode()
    parts = [{"type": "image", "data": data}, {"url": f"data:image/png;base64,{data}"}, f"see iVBORw0KGgo{data} here"]
    [arrived] = keeping(span("chat", CHAT | {MESSAGES: json.dumps(parts)}))
    expected = [{"type": "image", "data": "[data]"}, {"url": "[image/png]"}, "see [data] here"]
    assert json.loads(arrived.attributes[MESSAGES]) == expected


def test_numbers_that_fail_luhn_stay_and_cards_among_them_go(keeping):
    orders = [f"411111111111111{digit}" for digit in range(2, 8)]
    texts = [f"{' and '.join(orders[:count])} and 4111111111111111" for count in range(len(orders))]
    arrived = [each.attributes[MESSAGES] for each in keeping(*(span("chat", {MESSAGES: text}) for text in texts))]
    assert arrived[:4] == [Redactor().text(text) for text in texts[:4]]
    assert all(text.endswith(" and [REDACTED:card]") for text in arrived)


@pytest.mark.parametrize("secret", ['a "quoted\\" one\\', ["one", "t]wo"], {"a": {"b": ["deep"]}}, 31337, True])
@pytest.mark.parametrize("encodings", [1, 2, 3])
def test_json_stays_valid_around_a_sensitive_key(keeping, secret, encodings):
    text = {"password": secret, "card": 4111111111111111, "cards": [4111111111111111], "after": "kept"}
    for _ in range(encodings):
        text = json.dumps(text)
    result = keeping(span("chat", CHAT | {MESSAGES: text}))[0].attributes[MESSAGES]
    for _ in range(encodings):
        result = json.loads(result)
    assert result.pop("cards") != [4111111111111111]
    assert result == {"password": "[REDACTED:sensitive_key]", "card": "[REDACTED:card]", "after": "kept"}


def test_every_place_on_a_span_is_redacted_and_counts_keep_their_type(keeping):
    attributes = {
        "list": ["one", EMAIL],
        "map": {"inner": {"to": EMAIL}},
        f"key {EMAIL}": "x",
        "http.request.header.authorization": ["opaque"],
        "number": 4111111111111111,
        "numbers": [1, 4111111111111111, 4111111111111111],
        "user.id": EMAIL,
    }
    sent = span(f"mail {EMAIL}", CHAT | attributes, error=EMAIL, events={f"sent to {EMAIL}": {"to": EMAIL}})
    [arrived] = keeping(sent, resource=NODE | {"owner": EMAIL}, scope=f"by {EMAIL}")
    assert not any(value in repr(arrived) for value in (EMAIL, "opaque", "411111", "user.id"))
    assert arrived.name == "mail [REDACTED:email]"
    assert arrived.attributes["list"] == ["one", "[REDACTED:email]"]
    assert arrived.attributes["map"] == {"inner": {"to": "[REDACTED:email]"}}
    assert repr({name: arrived.attributes[name] for name in CHAT}) == repr(CHAT)


def test_a_span_that_cannot_be_scanned_loses_its_text(keeping):
    [arrived] = keeping(span("chat", CHAT | {"score": float("nan"), "to": EMAIL}, error=EMAIL))
    assert EMAIL not in repr(arrived)
    assert arrived.attributes["gen_ai.usage.input_tokens"] == 100


@pytest.mark.parametrize("switch", [{}, {"SPANLOOM_GATEWAY_CONTENT": "ture"}])
def test_no_content_from_other_languages_leaves_by_default(pipe, switch):
    collector, backend = pipe(**switch)
    names = (
        *(MESSAGES, "gen_ai.output.messages", "gen_ai.tool.call.arguments", "gen_ai.prompt.0.content", "input.value"),
        *("llm.input_messages.0.message.content", "traceloop.entity.output", "ai.prompt.messages", "ai.response.text"),
        *("retrieval.documents.0.document.content", "gen_ai.something.new", "exception.message"),
    )
    unknown = {
        "app.long": MARKER * 9,
        "app.lines": f"a\n{MARKER}",
        "app.json": f'["{MARKER}"]',
        "app.map": {"q": MARKER},
    }
    labels = {"app.region": "eu", "gen_ai.vendor.tier": "flex", "llm.retries": 2, "app.tags": ["a", "b"]}
    frame = "    at ask (/srv/agent.js:10:5)\n"
    stack = f"Error: {MARKER}\n  at home {MARKER}\n{frame}Caused by: {MARKER}"
    events = {
        "exception": {"exception.type": "Error", "exception.message": MARKER, "exception.stacktrace": stack},
        "gen_ai.user.message": {"content": MARKER},
        "custom": {"gen_ai.note": MARKER},
    }
    attributes = CHAT | dict.fromkeys(names, MARKER) | unknown | labels
    send(collector, [span("chat", attributes, error=MARKER, events=events, links=[{"note": MARKER}])])
    send(
        collector, [span("POST /ask", {"http.route": "/ask"}, error=MARKER, events={"exception": events["exception"]})]
    )
    send_logs(
        collector,
        [
            log({"content": MARKER}, {"gen_ai.system": "openai", "text": MARKER}, "gen_ai.user.message"),
            log(MARKER, {"event.name": "gen_ai.choice"}),
            log(f"mailed {EMAIL}", {MESSAGES: MARKER, "exception.stacktrace": stack, "route": "/ask"}),
        ],
    )
    chat, request = sorted(backend.wait_for(2), key=lambda each: each.name.lower())
    assert backend.wait_for(3, "logs")[2].body == "mailed [REDACTED:email]"
    assert MARKER not in repr([*backend.spans, *backend.logs])
    assert MARKER.encode() not in backend.raw
    assert chat.attributes.items() >= CHAT.items() and {name: chat.attributes[name] for name in labels} == labels
    assert request.events[0].attributes == {"exception.type": "Error", "exception.stacktrace": frame}
    assert MARKER not in collector.log


def test_nothing_private_reaches_the_queue_on_disk(pipe):
    collector, backend = pipe()
    backend.status = 503
    send(collector, [span("chat queued", CHAT | {MESSAGES: MARKER, "to": EMAIL})])
    collector.kill()
    stored = b"".join(path.read_bytes() for path in (collector.folder / "spanloom-queue").iterdir())
    assert b"chat queued" in stored and MARKER.encode() not in stored and EMAIL.encode() not in stored


def test_metric_labels_and_exemplars_are_redacted(pipe):
    collector, _ = pipe()
    send_counter(collector, "orders", 3, {"customer": EMAIL}, NODE | {"owner": EMAIL})
    url = f"http://127.0.0.1:{collector.ports['METRICS']}/metrics"
    page = get(Request(url, headers={"Accept": "application/openmetrics-text"}))
    assert 'customer="[REDACTED:email]"' in page and "trace_id=" in page and EMAIL not in page


def test_spans_from_the_sdk_pass_as_they_are_with_their_snapshots(pipe):
    collector, backend = pipe()
    attributes = CHAT | {"spanloom.span.type": "llm_call", "spanloom.snapshot": "rate", MESSAGES: MARKER}
    send(collector, [span("chat", attributes, error=MARKER, links=[{}])], resource=SPANLOOM)
    [arrived] = backend.wait_for(1)
    assert (arrived.attributes, arrived.status_message, len(arrived.links)) == (attributes, MARKER, 1)


@pytest.mark.parametrize("ending", ["Enter your password:", "Enter your password: ", "token="])
def test_a_text_that_ends_in_a_key_keeps_what_follows(keeping, ending):
    messages = [{"content": ending}, {"content": f"Thanks, {EMAIL}"}]
    (got,) = keeping(span("chat", CHAT | {"a.note": ending, "b.note": "kept", MESSAGES: json.dumps(messages)}))
    assert (got.attributes["a.note"], got.attributes["b.note"]) == (ending, "kept")
    assert json.loads(got.attributes[MESSAGES]) == [{"content": ending}, {"content": "Thanks, [REDACTED:email]"}]
