"""What became of each retrieved document."""

import json

import pytest
from opentelemetry import trace

import spanloom
from support.clients import MODEL, openai_client
from support.provider import chat

DOCUMENTS = [
    spanloom.Document("kb-1", 0.9, "help/refunds.md", 'A "damaged" item gets a full refund within thirty days.'),
    {"id": "kb-2", "score": 0.5, "text": "退货需要保留原始包装和购物凭证，否则无法办理。"},
    "Shipping to the islands takes a week.",
]
search = spanloom.retriever("kb")(lambda query: DOCUMENTS)


def answer(provider, prompt, reply):
    provider.queue(chat(reply))
    openai_client(provider).chat.completions.create(model=MODEL, messages=[{"role": "user", "content": prompt}])


def rows(spans):
    return json.loads(spans.of_type("rag_query")[0].attributes["spanloom.retrieval.documents"])


@pytest.mark.parametrize(
    ("reply", "cited"),
    [
        ("Yes [kb-1].", [True, False]),
        ("See refunds.md.", [True, False]),
        ("Keep the box [2].", [False, True]),
        ("请注意：退货需要保留原始包装和购物凭证，否则无法办理。", [False, True]),
        ("See kb-10, on refunds.", [False, False]),
    ],
)
@pytest.mark.parametrize("written_as", [str, json.dumps])
def test_in_prompt_and_cited_without_content(spans, provider, written_as, reply, cited):
    @spanloom.agent
    def rag():
        found = search("refund")
        answer(provider, written_as([found[0].text, found[1]["text"]]), reply)

    rag()
    first, second, third = rows(spans)
    assert first == {
        "id": "kb-1",
        "rank": 1,
        "score": 0.9,
        "source": "help/refunds.md",
        "in_prompt": True,
        "cited": cited[0],
    }
    assert (second["in_prompt"], second["cited"], third["in_prompt"], third["cited"]) == (True, cited[1], False, False)
    assert [link.span_id for link in spans.named("answer")[0].links] == [spans.of_type("rag_query")[0].span_id]
    assert "damaged" not in repr(spans.all())


def test_retrieve_then_ask_is_one_task(spans, provider):
    answer(provider, search("refund")[0].text, "Yes [kb-1].")
    assert spans.tree() == f"invoke_agent\n  retrieval kb\n  chat {MODEL}\n  answer"
    assert rows(spans)[0]["cited"] is True


def test_two_retrievals_under_a_web_request(spans, provider):
    with trace.get_tracer("web").start_as_current_span("POST /ask"):
        answer(provider, search("a")[0].text + search("b")[2], "Yes.")
    assert (
        spans.tree() == f"POST /ask\n  invoke_agent\n    retrieval kb\n    retrieval kb\n    chat {MODEL}\n    answer"
    )


def test_an_unrelated_call_takes_no_retrieval_and_use_stays_unknown(spans, provider):
    search("refund")
    answer(provider, "Tell me a joke", "No.")
    assert spans.tree() == f"retrieval kb\nchat {MODEL}"
    assert "in_prompt" not in rows(spans)[0]
