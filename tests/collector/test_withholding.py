"""From an AI library, the gateway lets only metadata pass, as the SDK does."""

import pytest
from collector.programs import until
from collector.traffic import CHAT, log, send, send_counter, send_logs, span

from spanloom.processors.classify.labels import WITHHELD
from support.withholding_cases import CONTENT, METADATA, PLAIN_NAMES, TELLING_NAMES

ACME = "@acme/instrumentation-agents"


def test_only_metadata_passes(pipe):
    collector, backend = pipe()
    fields = METADATA | CONTENT
    for scope in ("@langchain/core", ACME):
        send(collector, [span("chat", CHAT | fields, events={"turn": fields, "A zebra came": {}})], scope=scope)
    send_logs(collector, [log("a zebra", fields)], scope="langchain.agents")
    spans, [record] = backend.wait_for(2), backend.wait_for(1, "logs")
    for each in (*spans, *(each.events[0] for each in spans), record):
        assert {name: each.attributes.get(name) for name in METADATA} == METADATA
        assert {each.attributes[name] for name in CONTENT.keys() & each.attributes} == {WITHHELD}
    assert b"zebra" not in backend.raw.lower() and b"spanloom.gateway" not in backend.raw


def test_a_name_passes_if_it_is_made_of_identifiers(pipe):
    collector, backend = pipe()
    tool = span("Looking for a zebra", {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "look_up"})
    send(collector, [*map(span, (*PLAIN_NAMES, *TELLING_NAMES)), tool], scope="crewai")
    task = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "zebra.task", "acme.description": "zebra"}
    send(collector, [span("zebra.task", task)], scope="crewai")
    expected = [*PLAIN_NAMES, *[WITHHELD] * len(TELLING_NAMES), "execute_tool look_up", "invoke_agent"]
    assert sorted(each.name for each in backend.wait_for(len(expected))) == sorted(expected)
    assert b"zebra" not in backend.raw


def test_a_log_is_known_by_its_file_and_quotes_no_exception(pipe):
    collector, backend = pipe()
    theirs = log("a zebra", {"code.file.path": "/srv/node_modules/@langchain/core/dist/run.js"})
    own = log(
        "gave up: no zebra here, sorry", {"exception.message": "no zebra here", "code.file.path": "/srv/openai.js"}
    )
    send_logs(collector, [theirs, own], scope="root")
    assert [each.body for each in backend.wait_for(2, "logs")] == [WITHHELD, f"gave up: {WITHHELD}, sorry"]


def test_an_unknown_scope_is_doubted_by_its_name_or_its_other_spans(pipe):
    collector, backend = pipe()
    said = {"message": "zebra", "note": "a zebra"}
    query = {"db.system.name": "sqlite", "db.query.text": "SELECT 1 FROM stock"}
    send(collector, [span("turn", said)], scope="acme.agents")
    send(collector, [span("turn", said), span("chat", CHAT), span("SELECT", query)], scope="acme")
    send(collector, [span("check the stock", {"message": "two are left"})], scope="shop")
    arrived = {each.name: each.attributes for each in backend.wait_for(5)}
    assert b"zebra" not in backend.raw
    assert arrived["SELECT"].items() >= query.items() and arrived["check the stock"]["message"] == "two are left"


@pytest.mark.parametrize("content", ["false", "true"])
def test_labels_never_hold_content_and_spans_do_on_request(pipe, content):
    collector, backend = pipe(SPANLOOM_GATEWAY_CONTENT=content)
    send(collector, [span("turn", {"message": "for ann@example.com"})], scope="crewai")
    send_counter(collector, "turns", 1, {"gen_ai.agent.name": "Find the zebra for me", "acme.model": "small"})
    send_counter(collector, "visits", 1, {"said": "good day"})
    kept = backend.wait_for(1)[0].attributes["message"]
    assert kept == ("for [REDACTED:email]" if content == "true" else WITHHELD)
    until(lambda: collector.total("turns_total", 'acme_model="small"') and collector.total("visits_total", "good day"))
    assert "zebra" not in collector.scrape()
