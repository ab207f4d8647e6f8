import asyncio

import pytest
from langchain_core.documents import Document
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.retrievers import BaseRetriever
from langchain_core.vectorstores import InMemoryVectorStore, VectorStore

from spanloom.semconv import attributes as A
from support.runnables import ChatScripted, every_style, loaded, outline, statuses, sync_and_async

TEXTS = {"kb-refunds": "Refunds take five days.", "kb-shipping": "Shipping is free.", "kb-warranty": "Two years."}
EMBEDDING = "embeddings DeterministicFakeEmbedding"


@pytest.fixture
def store(spans):
    documents = [Document(text, id=key, metadata={"source": f"{key}.md"}) for key, text in TEXTS.items()]
    store = InMemoryVectorStore.from_documents(documents, DeterministicFakeEmbedding(size=16))
    spans.clear()
    return store


class Steps(BaseRetriever):
    search: object

    def _get_relevant_documents(self, query, *, run_manager):
        return [found for hop in query.split("|") for found in self.search(hop, run_manager.get_child())]


@every_style
def test_a_stores_retriever_is_one_span_with_scores_and_no_text(spans, store, run):
    run(store.as_retriever(search_kwargs={"k": 2}), TEXTS["kb-refunds"])
    assert spans.tree() == outline("retrieval InMemoryVectorStore", f"  {EMBEDDING}")
    span = spans.all()[0]
    first, second = loaded(span, A.DOCUMENTS)
    assert first == {"id": "kb-refunds", "rank": 1, "score": pytest.approx(1), "source": "kb-refunds.md"}
    assert second["score"] < 1
    assert span.attributes[A.RETRIEVAL_TOP_K] == 2
    assert "five days" not in repr(spans.all())


@pytest.mark.parametrize(
    "search",
    [
        lambda store, query: store.similarity_search(query, 1),
        lambda store, query: store.similarity_search_with_score(query=query, k=1),
        lambda store, query: store.search(query, "similarity", k=1),
        lambda store, query: asyncio.run(store.asimilarity_search(query, k=1)),
    ],
)
def test_a_store_called_directly_is_one_span(spans, configure, store, search):
    configure(snapshot_rate=1)
    search(store, TEXTS["kb-shipping"])
    (span,) = spans.of_type("rag_query")
    assert (span.attributes[A.QUERY], span.attributes[A.RETRIEVAL_TOP_K]) == ("Shipping is free.", 1)
    assert loaded(span, A.DOCUMENT_TEXTS) == [
        {"id": "kb-shipping", "score": pytest.approx(1), "content": "Shipping is free."}
    ]


def test_a_store_class_that_is_defined_later_is_traced(spans):
    class Own(InMemoryVectorStore):
        def __init__(self):
            self.collection_name = "manuals"

        def similarity_search(self, query, k=4):
            return [Document("text", metadata={"id": 3, "score": 0.25})]

    Own().similarity_search("q")
    assert loaded(spans.named("retrieval manuals")[0], A.DOCUMENTS) == [{"id": "3", "rank": 1, "score": 0.25}]


@sync_and_async
def test_a_retriever_that_searches_once_is_one_span(spans, store, run):
    run(Steps(search=lambda query, _: store.similarity_search(query, 1)), "Two years.")
    (span,) = spans.of_type("rag_query")
    assert span.name == "retrieval Steps"
    assert loaded(span, A.DOCUMENTS)[0]["score"] == pytest.approx(1)


@sync_and_async
@pytest.mark.parametrize("through", ["store", "retriever"])
def test_each_hop_of_a_retriever_has_its_own_documents(spans, store, run, through):
    searches = {
        "store": lambda query, _: store.similarity_search(query, 1),
        "retriever": lambda query, callbacks: store.as_retriever().invoke(query, {"callbacks": callbacks}, k=1),
    }
    run(Steps(search=searches[through]), "Two years.|Shipping is free.")
    whole, *hops = spans.of_type("rag_query")
    assert [hop.parent_id for hop in hops] == [whole.span_id] * 2
    assert [[(each["id"], round(each["score"])) for each in loaded(hop, A.DOCUMENTS)] for hop in hops] == [
        [("kb-warranty", 1)],
        [("kb-shipping", 1)],
    ]
    assert whole.start_ns <= hops[0].start_ns < hops[0].end_ns <= hops[1].start_ns < hops[1].end_ns <= whole.end_ns
    assert whole.attributes[A.RESULT_ITEMS] == 2


@every_style
def test_documents_are_followed_into_the_prompt_and_the_answer(spans, store, run):
    chain = (
        {"context": store.as_retriever() | (lambda found: [each.page_content for each in found[:2]])}
        | ChatPromptTemplate.from_template("Use {context}")
        | ChatScripted(replies=["Five days [kb-refunds]."])
    )
    run(chain, TEXTS["kb-refunds"])
    (span,) = spans.of_type("rag_query")
    found = [(each["in_prompt"], each["cited"]) for each in loaded(span, A.DOCUMENTS)]
    assert found == [(True, True), (True, False), (False, False)]
    assert [link.span_id for link in spans.named("answer")[0].links] == [span.span_id]


@sync_and_async
def test_a_failed_retrieval(spans, run):
    with pytest.raises(ZeroDivisionError):
        run(Steps(search=lambda *_: 1 / 0), "q")
    assert statuses(spans) == {"retrieval Steps": "failed"}


def test_a_store_on_a_traced_database_is_counted_once(spans):
    chromadb = pytest.importorskip("chromadb")
    collection = chromadb.EphemeralClient().get_or_create_collection("langchain-once", embedding_function=None)
    collection.upsert(ids=["a", "b"], embeddings=[[1, 0], [0, 1]], documents=["First", "Second"])

    class OnChroma(VectorStore):
        from_texts = None

        def similarity_search(self, query, k=1):
            return [Document(text) for text in collection.query([[0, 1]], n_results=k)["documents"][0]]

    OnChroma().as_retriever().invoke("q")
    (span,) = spans.of_type("rag_query")
    (found,) = loaded(span, A.DOCUMENTS)
    assert (span.name, found["id"], "score" in found) == ("retrieval OnChroma", "b", True)
