import asyncio
import json
import socket
import subprocess
import sys
import time
from pathlib import Path

import chromadb
import numpy
import openai
import pytest
from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever
from opentelemetry import trace
from qdrant_client import AsyncQdrantClient, QdrantClient, models

import spanloom
from spanloom.semconv import attributes as A
from support.provider import Provider, chat, embeddings

TEXTS = ["Refunds take five zebra days.", "Shipping is free for a zebra."]
SOURCES = ["refunds.md", "shipping.md"]
QUIET = {"anonymized_telemetry": False}


def embed(text):
    return [float("efund" in text), float("hipping" in text), 0.5]


class Keywords(chromadb.EmbeddingFunction):
    def __init__(self):
        pass

    def __call__(self, input):
        return [embed(text) for text in input]

    @staticmethod
    def name():
        return "keywords"

    def get_config(self):
        return {}

    @staticmethod
    def build_from_config(config):
        return Keywords()


ROWS = {"ids": ["r", "s"], "documents": TEXTS, "metadatas": [{"source": each, "by": "zebra"} for each in SOURCES]}
POINTS = [
    models.PointStruct(id=n, vector=embed(text), payload={"text": text, "source": SOURCES[n]})
    for n, text in enumerate(TEXTS)
]
VECTORS = models.VectorParams(size=3, distance=models.Distance.COSINE)


@pytest.fixture
def chroma(tmp_path, spans):
    client = chromadb.PersistentClient(tmp_path, chromadb.Settings(**QUIET))
    collection = client.create_collection("policies", embedding_function=Keywords())
    collection.add(**ROWS)
    return collection


@pytest.fixture
def qdrant(spans):
    client = QdrantClient(":memory:")
    client.create_collection("policies", VECTORS)
    client.upsert("policies", POINTS)
    return client


def ranking(span):
    return [
        (row["id"], row["rank"], row.get("score"), row.get("source"))
        for row in json.loads(span.attributes[A.DOCUMENTS])
    ]


def test_chroma_query_keeps_the_evidence_and_no_text(chroma, spans):
    result = chroma.query(query_texts=["zebra refund"], n_results=2)
    (span,) = spans.all()
    assert (span.name, span.attributes[A.SPAN_TYPE]) == ("retrieval policies", "rag_query")
    assert span.attributes[A.RETRIEVAL_TOP_K] == 2
    assert ranking(span) == list(zip(["r", "s"], [1, 2], result["distances"][0], SOURCES, strict=True))
    assert "zebra" not in repr(span)


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ({"query_texts": "refund"}, ["r"]),
        ({"query_texts": ["refund", "shipping"]}, ["r", "s"]),
        ({"query_embeddings": embed("shipping")}, ["s"]),
        ({"query_embeddings": numpy.array(embed("shipping"))}, ["s"]),
        ({"query_embeddings": numpy.array([embed("shipping"), embed("refund")])}, ["s", "r"]),
        ({"query_texts": ["refund"], "include": []}, ["r"]),
    ],
)
def test_chroma_gives_each_query_its_own_ranking(chroma, spans, query, found):
    chroma.query(**query, n_results=1)
    by_start = sorted(spans.of_type("rag_query"), key=lambda span: span.start_ns)
    assert [row[:2] for span in by_start for row in ranking(span)] == [(key, 1) for key in found]


def test_chroma_snapshot(chroma, spans, configure):
    configure(snapshot_rate=1)
    chroma.query(query_texts=["refund"], n_results=1)
    (span,) = spans.all()
    assert span.attributes[A.QUERY] == "refund" and TEXTS[0] in span.attributes[A.DOCUMENT_TEXTS]


def test_a_failed_search_raises_as_ever(chroma, qdrant, spans):
    with pytest.raises(chromadb.errors.InvalidArgumentError):
        chroma.query(query_embeddings=[[1.0]])
    with pytest.raises(ValueError, match="not found"):
        qdrant.query_points("missing", embed(""))
    assert [span.attributes[A.FAILURE_MODE] for span in spans.all()][1:] == ["retrieval"]
    assert [span.attributes[A.STATUS] for span in spans.all()] == ["failed", "failed"]


@pytest.fixture
def chroma_port(tmp_path):
    """Chroma's async client has no embedded mode."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [Path(sys.executable).with_name("chroma"), "run", "--path", tmp_path, "--host", "127.0.0.1"]
    server = subprocess.Popen([*command, "--port", str(port)], stdout=subprocess.DEVNULL)
    try:
        while server.poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.05)
        yield port
    finally:
        server.kill()
        server.wait()


def test_async_chroma(chroma_port, spans):
    async def main():
        client = await chromadb.AsyncHttpClient("127.0.0.1", chroma_port, settings=chromadb.Settings(**QUIET))
        collection = await client.create_collection("policies", embedding_function=Keywords())
        await collection.add(**ROWS)
        await collection.query(query_texts=["shipping"], n_results=1)

    asyncio.run(main())
    assert [ranking(span) for span in spans.all()] == [[("s", 1, 0.0, "shipping.md")]]


def test_qdrant_query_keeps_the_evidence_and_no_text(qdrant, spans):
    points = qdrant.query_points("policies", embed("shipping"), limit=2).points
    (span,) = spans.all()
    assert ranking(span) == [("1", 1, points[0].score, "shipping.md"), ("0", 2, points[1].score, "refunds.md")]
    assert span.attributes[A.RETRIEVAL_TOP_K] == 2 and "zebra" not in repr(span)


def test_qdrant_batches_and_groups(qdrant, spans):
    qdrant.query_batch_points("policies", [models.QueryRequest(query=embed(text), limit=1) for text in TEXTS])
    qdrant.query_points_groups("policies", "source", embed("shipping"), limit=1)
    by_start = sorted(spans.all(), key=lambda span: span.start_ns)
    assert [[row[0] for row in ranking(span)] for span in by_start] == [["0"], ["1"], ["1"]]


def test_async_qdrant(spans):
    async def main():
        client = AsyncQdrantClient(":memory:")
        await client.create_collection("policies", VECTORS)
        await client.upsert("policies", POINTS)
        await client.query_points(collection_name="policies", query=embed("refund"), limit=1)

    asyncio.run(main())
    assert [ranking(span) for span in spans.all()] == [[("0", 1, pytest.approx(1), "refunds.md")]]


@pytest.mark.parametrize("store", ["chroma", "qdrant"])
def test_a_store_under_a_langchain_retriever_lends_its_ids_and_scores(store, request, spans):
    client = request.getfixturevalue(store)

    class Policies(BaseRetriever):
        def _get_relevant_documents(self, query, *, run_manager):
            if store == "chroma":
                return [Document(client.query(query_texts=[query], n_results=1)["documents"][0][0])]
            return [Document(client.query_points("policies", embed(query), limit=1).points[0].payload["text"])]

    Policies().invoke("refund")
    (span,) = spans.all()
    expected = ("r", 1, 0.0) if store == "chroma" else ("0", 1, pytest.approx(1))
    assert ranking(span) == [(*expected, "refunds.md")]


def test_another_instrumentations_retriever_around_a_store_counts_once(qdrant, spans):
    theirs = trace.get_tracer("openinference.instrumentation.llama_index")
    with Provider(embeddings(dimensions=3)) as provider, spanloom.get_tracer().span("task", "agent_step"):
        client = openai.OpenAI(base_url=provider.url + "/v1", api_key="test")
        with theirs.start_as_current_span("retrieve", attributes={"openinference.span.kind": "RETRIEVER"}):
            vector = client.embeddings.create(model="small", input="refund", encoding_format="float").data[0].embedding
            qdrant.query_points("policies", vector)
    assert [span.name for span in spans.of_type("rag_query")] == ["retrieval policies"]


def test_a_search_joins_the_model_call_that_uses_it(chroma, spans):
    found = chroma.query(query_texts=["refund"], n_results=2)["documents"][0]
    with Provider(chat("Five days, says refunds.md.")) as provider:
        client = openai.OpenAI(base_url=provider.url + "/v1", api_key="test")
        client.chat.completions.create(model="gpt-4o-mini", messages=[{"role": "user", "content": found[0]}])
    (span,) = spans.of_type("rag_query")
    assert (span.attributes[A.DOCUMENTS_IN_PROMPT], span.attributes[A.DOCUMENTS_CITED]) == (1, 1)
    assert len({each.trace_id for each in spans.all()}) == 1
