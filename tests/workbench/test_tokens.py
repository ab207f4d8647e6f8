"""`spanloom tokens` and its page."""

import json
import re

import pytest

from spanloom.semconv import attributes as A
from spanloom.workbench.intake.ingest import ingest
from support.workbench import span

SONNET = {"provider": "anthropic", "request_model": "claude-sonnet-4-5"}  # $3 a million; $0.30 read, $3.75 written
GPT = {"provider": "openai", "request_model": "gpt-4o"}  # $2.50; $1.25 read


def call(model, parts=None, repeated=None, cause=None, lost=None, **fields):
    sizes = {A.REQUEST_PARTS: parts, A.REQUEST_REPEATED: repeated, A.PREFIX_BREAK: cause, A.PREFIX_LOST: lost}
    extra = {name: value for name, value in sizes.items() if value is not None}
    fields = {"input_tokens": 10_000, "output_tokens": 10, "operation": "chat"} | model | fields
    return span("llm_call", "chat", extra=extra, **fields)


PARTS = (4000, 1000, 3000, 1500, 500)


@pytest.mark.parametrize(
    ("given", "saving"),
    [
        (call(GPT, PARTS, 8000), 8000 * 1.25e-6),
        (call(GPT, PARTS, 8000, cache_read_tokens=2000), 6000 * 1.25e-6),
        (call(GPT, PARTS, 8000, cache_read_tokens=7936), 0),
        (call(GPT, PARTS, 1000), 0),
        (call(GPT, PARTS, 8000, "pause", 8000), 0),
        (call(SONNET, PARTS, 8000), 8000 * 2.7e-6 - 2000 * 0.75e-6),
        (call(SONNET, PARTS, 5000), 5000 * 2.7e-6),
        (call({"request_model": "our-own"}, PARTS, 8000), None),
        (call(GPT), None),
        (call(GPT, (1, "x", -3)), None),
    ],
)
def test_what_caching_would_save(store, cli, given, saving):
    store.add([given])
    total = cli("tokens", "--json").json["total"]
    assert total["saving_usd"] == (saving and pytest.approx(saving))
    assert sum(total["parts"].values()) == total["input_tokens"] == 10_000


def test_parts_models_and_breaks(store, cli, client):
    store.add([call(GPT, PARTS, 1000, "system", 7000) for _ in range(2)])
    store.add(
        [
            call(SONNET, PARTS, 8000, cache_read_tokens=8000),
            call(GPT, (50, 0, 50, 0, 0), 0, "system", 80, input_tokens=100),
        ]
    )
    report = cli("tokens", "--json").json
    assert list(report["total"]["parts"].values()) == [12_050, 3000, 9050, 4500, 1500, 0]
    assert [(each["model"], each["repeated_tokens"], each["cached_tokens"]) for each in report["models"]] == [
        ("gpt-4o", 2000, 0),
        ("claude-sonnet-4-5", 8000, 8000),
    ]
    (broken,) = report["breaks"]
    assert (broken["cause"], broken["tasks"], broken["lost_tokens"]) == ("system", 2, 14_000)
    assert broken["saving_usd"] == pytest.approx(2 * 8000 * 1.25e-6)
    assert len(cli("traces", "--prefix-break", "system", "--json").json) == 2
    assert cli("tokens", "--model", "claude-sonnet-4-5", "--json").json["total"]["calls"] == 1
    assert re.search(r"system prompt +~12,050 +40%", cli("tokens").out)
    assert re.search(r'href="/tasks\?prefix_break=system"[^>]*>2<', client.get("/tokens").text)
    assert "No task matches" in client.get("/tokens?workflow=other").text


def test_another_library_is_measured_by_its_content(store, cli):
    def text(role, content):
        return {"role": role, "parts": [{"type": "text", "content": content}]}

    document = "Refunds take five days. " * 94
    history = [text("system", "Be kind. " * 1000), text("user", f"{document} Why?")]
    root = span("agent_step", "invoke_agent shop", end=2000, task=True)
    spans = [root, span("rag_query", "search", root, document_texts=json.dumps([{"content": document}]))]
    for start, tokens in ((1, 2500), (1000, 2600)):
        spans.append(call(GPT, parent=root, start=start, end=start + 1, input_tokens=tokens))
        spans[-1].attributes[A.INPUT_MESSAGES] = json.dumps(history)
        history += [text("assistant", "Because. " * 25), text("user", "Why? " * 45)]
    ingest(store, spans)
    report = cli("tokens", "--json").json
    assert list(report["total"]["parts"].values()) == pytest.approx([4000, 0, 110, 0, 1000, 0], abs=40)
    assert report["total"]["repeated_tokens"] == 2500
    assert [each["cause"] for each in report["breaks"]] == ["pause"]
