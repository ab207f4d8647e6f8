"""mem0 on its embedded Qdrant with a scripted model, and its platform's client against a scripted server."""

import asyncio
import json
import os
import tempfile

import pytest

import spanloom
from spanloom.semconv import attributes as A
from support.clients import MODEL, openai_client
from support.provider import Provider, chat, embeddings

os.environ.update(MEM0_TELEMETRY="False", MEM0_DIR=tempfile.mkdtemp(), HF_HUB_OFFLINE="1")

import mem0

FACT = "Keeps a zebra"


def reply(request):
    if request.path.endswith("/embeddings"):
        texts = request.json["input"]
        return embeddings(len(texts), dimensions=8)
    return chat(json.dumps({"memory": [{"id": "0", "text": FACT}]}))


@pytest.fixture(params=["Memory", "AsyncMemory"])
def use(request, tmp_path, spans):
    """Calls a method of the memory, and gives its result."""
    with Provider(default=reply) as model:
        at = {"api_key": "key", "openai_base_url": f"{model.url}/v1"}
        memory = getattr(mem0, request.param).from_config(
            {
                "llm": {"provider": "openai", "config": at},
                "embedder": {"provider": "openai", "config": at},
                "vector_store": {"provider": "qdrant", "config": {"path": str(tmp_path), "embedding_model_dims": 8}},
                "history_db_path": ":memory:",
            }
        )

        def call(method, *args, **options):
            result = getattr(memory, method)(*args, **options)
            return asyncio.run(result) if asyncio.iscoroutine(result) else result

        yield call


def accesses(spans):
    return [span for span in spans.all() if A.MEMORY_STORE in span.attributes]


def test_each_access_is_one_span_and_a_read_links_to_its_write(use, spans):
    ann = {"user_id": "ann"}
    key = use("add", "I keep a zebra", **ann)["results"][0]["id"]
    assert use("search", "zebra", filters=ann)["results"][0]["memory"] == FACT
    use("update", key, "Keeps two zebras")
    use("get", key)
    use("delete", key)
    use("get_all", filters=ann)
    use("delete_all", **ann)
    found = accesses(spans)
    assert [(span.name.partition("_")[0], span.attributes.get(A.MEMORY_COUNT)) for span in found] == [
        *(("create", 1), ("search", 1), ("update", 1), ("search", 1), ("delete", 1), ("search", 0), ("delete", None))
    ]
    for write, read in (found[:2], found[2:4]):
        assert [link.span_id for link in read.links] == [write.span_id]
    assert not spans.of_type("rag_query") and "zebra" not in repr(spans.all())
    assert {span.parent_id for span in spans.of_type("llm_call")} <= {span.span_id for span in found}


def test_its_own_model_call_is_not_the_agents_answer(use, spans, configure, provider):
    configure(snapshot_rate=1)
    provider.queue(chat("How nice."))

    @spanloom.agent("clerk")
    def answer(said):
        openai_client(provider).chat.completions.create(model=MODEL, messages=[{"role": "user", "content": said}])
        use("add", said, user_id="ann")

    answer("I keep a zebra")
    assert spans.named("answer")[0].attributes[A.OUTPUT] == "How nice."
    assert FACT in accesses(spans)[0].attributes[A.MEMORY_RECORDS]


def test_an_access_that_fails(use, spans):
    with pytest.raises(ValueError, match="not found"):
        use("update", "00000000-0000-0000-0000-000000000001", "zebra")
    assert [span.attributes[A.STATUS] for span in accesses(spans)] == ["failed"]


def test_the_platforms_client(spans, provider):
    provider.queue({"org_id": "o", "project_id": "p"}, {"status": "PENDING", "event_id": "e"})
    provider.queue({"results": [{"id": "m1", "memory": FACT}]})
    client = mem0.MemoryClient("key", provider.url)
    client.add("I keep a zebra", user_id="ann")
    client.search("zebra", filters={"user_id": "ann"})
    counts = [(span.name, span.attributes.get(A.MEMORY_COUNT)) for span in spans.all()]
    assert counts == [("create_memory", None), ("search_memory", 1)] and "zebra" not in repr(spans.all())
