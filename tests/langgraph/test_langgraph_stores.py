import asyncio

import pytest
from langgraph.graph import START, StateGraph
from langgraph.store.base import GetOp, InvalidNamespaceError, ListNamespacesOp, PutOp
from langgraph.store.base.batch import AsyncBatchedBaseStore
from langgraph.store.memory import InMemoryStore

from spanloom.semconv import attributes as A
from support.runnables import every_style, loaded, outline, statuses

SHELF = ("users", "u1")


def summary(spans):
    return [(span.name, span.attributes[A.MEMORY_COUNT]) for span in spans.all()]


@every_style
def test_a_read_links_to_the_write_it_saw_in_another_trace(spans, run):
    def remember(state, *, store):
        store.put(SHELF, "drink", {"likes": "marker-text"})

    def recall(state, *, store):
        store.get(SHELF, "drink")

    store = InMemoryStore()
    for node in (remember, recall):
        run(StateGraph(dict).add_node(node).add_edge(START, node.__name__).compile(store=store, name="g"), {})
    assert spans.tree() == outline(
        "invoke_workflow g", "  remember", "    upsert_memory", "invoke_workflow g", "  recall", "    search_memory"
    )
    write, read = spans.of_type("custom")
    assert [link.span_id for link in read.links] == [write.span_id]
    assert [write.attributes[name] for name in (A.MEMORY_STORE, A.MEMORY_RECORD_ID, A.MEMORY_SOURCE)] == [
        "users/u1",
        "drink",
        "remember",
    ]
    assert "marker-text" not in repr(spans.all())


def test_each_method_is_one_span(spans, configure):
    configure(snapshot_rate=1)
    store = InMemoryStore()
    store.batch([PutOp(SHELF, "a", {"n": 1}), ListNamespacesOp(), PutOp(SHELF, "b", {"n": 2})])
    store.search(("users",), query="numbers")
    store.delete(SHELF, "a")
    store.batch([GetOp(SHELF, "a"), GetOp(SHELF, "b")])
    store.list_namespaces()
    names = ["upsert_memory"] * 2 + ["search_memory", "delete_memory"] + ["search_memory"] * 2
    assert summary(spans) == list(zip(names, [1, 1, 2, 1, 0, 1], strict=True))
    search = spans.all()[2]
    assert (search.attributes[A.MEMORY_QUERY], len(search.links)) == ("numbers", 2)
    assert loaded(search, A.MEMORY_RECORDS)[0] == {"id": "a", "content": {"n": 1}}


def test_a_store_that_gathers_requests_counts_each_once(spans):
    backing = InMemoryStore()

    class Gathering(AsyncBatchedBaseStore):
        async def abatch(self, ops):
            return await asyncio.to_thread(backing.batch, ops)

    async def main():
        store = Gathering()
        await asyncio.gather(store.aput(SHELF, "a", {"n": 1}), store.aput(SHELF, "b", {"n": 2}))
        await asyncio.to_thread(store.get, SHELF, "a")

    asyncio.run(main())
    assert summary(spans) == [("upsert_memory", 1), ("upsert_memory", 1), ("search_memory", 1)]


@pytest.mark.parametrize("personal", ["Some Name", "某人", "someone@example", "4242424242424242"])
def test_a_personal_namespace_or_key_does_not_leave(spans, personal):
    InMemoryStore().put(("users", personal), personal, {"n": 1})
    assert spans.all()[0].attributes[A.MEMORY_STORE].startswith("users/")
    assert personal not in repr(spans.all())


def test_a_refused_write_is_failed(spans):
    with pytest.raises(InvalidNamespaceError):
        InMemoryStore().put((), "a", {"n": 1})
    assert statuses(spans) == {"upsert_memory": "failed"}
