"""What intake remembers of one tenant's spans: it touches no other's, and is bounded."""

import gc
import json
import tracemalloc
from dataclasses import replace

import pytest

from spanloom.processors.redaction import active
from spanloom.semconv import attributes as A
from spanloom.semconv.record import Scope
from spanloom.workbench.access import tokens
from spanloom.workbench.access.erasure import erase
from spanloom.workbench.intake.ingest import ingest
from spanloom.workbench.intake.stages import Stages
from spanloom.workbench.store.search import Filter
from support.stores import rows_of
from support.workbench import send, span


@pytest.fixture
def arrives(client, store):
    """Sends a tenant's span to the server, and gives its attributes as they were stored."""
    secrets = {tenant: tokens.create(store, "ingest", tenant)[1] for tenant in ("acme", "bolt")}

    def attributes(tenant, record):
        assert send(client, [record], secrets[tenant]).status_code == 200
        (stored,) = store.task(store.locate(f"{record.trace_id:032x}").id, content=True).spans
        return stored.record.attributes

    return attributes


@pytest.fixture
def scanned():
    """The strings that the rules have been run on."""
    texts = []
    active.add_redactor(lambda text: texts.append(text) or text)
    yield texts
    active.reset()


def chat(name, *texts):
    items = [{"type": "text", "content": text} for text in texts]
    return span("llm_call", "chat", operation="chat", extra={name: json.dumps(items)})


def refund(**extra):
    return span("tool_call", "refund", tool_name="refund", extra={A.TOOL_RESULT: "refunded in full", **extra})


def is_summarised(stages, tenant):
    return "spanloom.summary" in stages.run(tenant, [refund()])[0].attributes[A.TOOL_RESULT]


def test_a_side_effect_hides_only_that_tenants_results(arrives):
    arrives("acme", refund(**{A.TOOL_SIDE_EFFECT: True}))
    assert arrives("bolt", refund())[A.TOOL_RESULT] == "refunded in full"
    assert "spanloom.summary" in arrives("acme", refund())[A.TOOL_RESULT]


def test_a_side_effect_holds_on_every_server_until_its_last_task_goes(arrives, store):
    arrives("acme", refund(**{A.TOOL_SIDE_EFFECT: True, A.USER_ID: "mei"}))
    for tenant in ("acme", "bolt"):
        ingest(store, [refund(**{A.USER_ID: "mei"})], tenant, Stages())
    assert [task.owner for task in store.find(Filter(text="refunded full"))] == ["bolt"]
    erase(store, "user", "mei", "acme")
    assert not any(rows for table, rows in rows_of(store, "acme").items() if table != "audit")


def test_a_response_id_takes_no_other_tenants_tokens():
    def tokens_of(tenant, library):
        call = span("llm_call", "chat", operation="chat", response_id="chatcmpl-1", input_tokens=100, output_tokens=1)
        del call.attributes[A.SPAN_TYPE]
        return stages.run(tenant, [replace(call, scope=Scope(library))])[0].attributes.get(A.INPUT_TOKENS)

    stages = Stages()
    assert [tokens_of("acme", "one"), tokens_of("bolt", "other"), tokens_of("acme", "other")] == [100, 100, None]


@pytest.mark.parametrize("name", [A.INPUT_MESSAGES, A.SYSTEM_INSTRUCTIONS, A.TOOL_DEFINITIONS, A.DOCUMENT_TEXTS])
def test_what_a_tenant_repeats_is_redacted_once_until_the_rules_change(arrives, scanned, name):
    def stored(tenant):
        return json.loads(arrives(tenant, chat(name, "Ask mei@example.com for Bluebird"))[name])[0]["content"]

    assert stored("acme") == "Ask [REDACTED:email] for Bluebird"
    once = sum("Bluebird" in text for text in scanned)
    assert stored("acme") == stored("acme") == stored("bolt") == "Ask [REDACTED:email] for Bluebird"
    assert sum("Bluebird" in text for text in scanned) == 2 * once > 0
    active.add_rule("project", "Bluebird")
    assert stored("acme") == "Ask [REDACTED:email] for [REDACTED:project]"


def test_only_the_new_messages_of_a_history_are_redacted(arrives, scanned):
    arrives("acme", chat(A.INPUT_MESSAGES, "first", "second"))
    scanned.clear()
    longer = chat(A.INPUT_MESSAGES, "second", "first", "third")
    assert arrives("acme", longer)[A.INPUT_MESSAGES] == longer.attributes[A.INPUT_MESSAGES]
    assert {"first", "second", "third"}.intersection(scanned) == {"third"}


def test_the_tenant_that_has_been_silent_longest_is_forgotten_first():
    stages = Stages(max_bytes=2**20)
    for tenant in ("silent", "busy"):
        stages.run(tenant, [refund(**{A.TOOL_SIDE_EFFECT: True})])
    for number in range(100):
        stages.run(f"tenant-{number}", [refund()])
        assert is_summarised(stages, "busy")
    assert not is_summarised(stages, "silent")


@pytest.mark.parametrize("place", ["nowhere", "addresses", A.INPUT_MESSAGES, A.TOOL_NAME, A.TOOL_CALL_ID, "resource"])
def test_what_is_remembered_of_all_tenants_is_bounded_in_bytes(place):
    def batch(number):
        text, record = f"word{number} " * 4000, refund(**{A.TOOL_SIDE_EFFECT: True})
        if place == "resource":
            record.resource = {"note": text}
        elif place == "addresses":  # each is remembered in several spellings
            record.attributes[A.TOOL_ARGUMENTS] = json.dumps([{"street": f"{n}1 Oak Street"} for n in range(30)])
        elif place != "nowhere":
            record.attributes[place] = f'[{{"role":"user","content":"{text}"}}]'
        return [record]

    Stages().run("loads the rules", batch(0))
    tracemalloc.start()
    try:
        stages = Stages(max_bytes=2**19)
        for number in range(100):
            stages.run(f"tenant-{number // 2}", batch(number))
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < 2**19
    finally:
        tracemalloc.stop()
