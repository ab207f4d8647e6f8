"""Milvus and LanceDB embedded; Pinecone's and Weaviate's real clients against scripted servers."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from uuid import UUID

import grpc
import lancedb
import pinecone
import pymilvus
import pytest
import weaviate
from weaviate.proto.v1 import properties_pb2, search_get_pb2, weaviate_pb2_grpc

import spanloom
from spanloom.semconv import attributes as A
from support.clients import MODEL, openai_client
from support.provider import Provider, Reply, chat

QUESTION, VECTOR = "zebra refunds", [1.0, 0.0, 0.5]
ROWS = [
    {"id": 1, "vector": VECTOR, "text": "Refunds take five zebra days.", "source": "refunds.md", "by": "zebra"},
    {
        "id": 2,
        "vector": [0.0, 1.0, 0.5],
        "text": "Shipping is free for a zebra.",
        "source": "shipping.md",
        "by": "zebra",
    },
]
FIELDS = [{name: row[name] for name in ("text", "source", "by")} for row in ROWS]
SCORES = [0.75, 0.25]


@pytest.fixture(scope="module")
def milvus_file(tmp_path_factory):
    file = str(tmp_path_factory.mktemp("milvus") / "shop.db")
    client = pymilvus.MilvusClient(file)
    client.create_collection("policies", 3)
    client.insert("policies", ROWS)
    yield file
    client.close()


@pytest.fixture(scope="module")
def lance_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lance")
    lancedb.connect(folder).create_table("policies", ROWS).create_fts_index("text")
    return folder


def milvus(request, collection="policies"):
    client = pymilvus.MilvusClient(request.getfixturevalue("milvus_file"))
    return client.search(collection, [VECTOR], limit=2, output_fields=["*"])


def milvus_hybrid(request):
    client = pymilvus.MilvusClient(request.getfixturevalue("milvus_file"))
    asked = [pymilvus.AnnSearchRequest([VECTOR], "vector", {}, 2)]
    return client.hybrid_search("policies", asked, pymilvus.RRFRanker(), 2, output_fields=["*"])


async def milvus_async(request):
    async with pymilvus.AsyncMilvusClient(request.getfixturevalue("milvus_file")) as client:
        return await client.search("policies", [VECTOR], limit=2, output_fields=["*"])


def milvus_collection(request):
    if not hasattr(pymilvus, "Collection"):
        pytest.skip("this release has no Collection")
    pymilvus.connections.connect(uri=request.getfixturevalue("milvus_file"))
    return pymilvus.Collection("policies").search([VECTOR], "vector", {}, 2, output_fields=["*"])


def lance(request, *query, **options):
    return lancedb.connect(request.getfixturevalue("lance_folder")).open_table("policies").search(*query, **options)


def lance_vector(request):
    return lance(request, VECTOR).limit(2).to_list()


def lance_text(request):
    return lance(request, QUESTION).limit(2).to_arrow()


def lance_hybrid(request):
    return lance(request, query_type="hybrid").vector(VECTOR).text(QUESTION).limit(2).to_list()


async def lance_query(request):
    return (await (await lancedb.connect_async(request.getfixturevalue("lance_folder"))).open_table("policies")).query()


async def lance_async(request):
    return await (await lance_query(request)).nearest_to(VECTOR).limit(2).to_list()


async def lance_async_text(request):
    return await (await lance_query(request)).nearest_to_text(QUESTION).limit(2).to_list()


async def lance_async_hybrid(request):
    return await (await lance_query(request)).nearest_to(VECTOR).nearest_to_text(QUESTION).limit(2).to_list()


def pinecone_reply(request):
    found = list(zip(["1", "2"], SCORES, FIELDS, strict=True))
    if request.path.endswith("/query"):
        asked = request.json.get("namespace") != "empty"
        return {"matches": [{"id": key, "score": score, "metadata": fields} for key, score, fields in found if asked]}
    if "/documents/" in request.path:
        matches = [{"_id": key, "_score": score, **fields} for key, score, fields in found]
        return {"matches": matches, "namespace": "n", "usage": {"read_units": 1}}
    hits = [{"_id": key, "_score": score, "fields": fields} for key, score, fields in found]
    return {"result": {"hits": hits}, "usage": {"read_units": 1}}


@contextmanager
def pinecone_at(kind=None):
    with Provider(default=pinecone_reply) as server:
        yield (kind or pinecone.Index)(host=server.url, api_key="key")


def pinecone_query(request):
    with pinecone_at() as index:
        return index.query(vector=VECTOR, top_k=2, namespace="zebra", include_metadata=True)


def pinecone_namespaces(request):
    with pinecone_at() as index:
        return index.query_namespaces(vector=VECTOR, top_k=2, namespaces=["zebra", "empty"], metric="cosine")


def pinecone_text(request):
    with pinecone_at() as index:
        return index.search_records(namespace="zebra", query={"inputs": {"text": QUESTION}, "top_k": 2})


def pinecone_documents_text(request):
    with pinecone_at() as index:
        by = [{"type": "text", "fields": ["text"], "query": QUESTION}]
        return index.documents.search(namespace="zebra", score_by=by, top_k=2).matches[0].to_dict()


async def pinecone_async_text(request):
    with pinecone_at(pinecone.AsyncIndex) as index:
        async with index:
            return await index.search(namespace="zebra", inputs={"text": QUESTION}, top_k=2)


class Weaviate(weaviate_pb2_grpc.WeaviateServicer):
    def Search(self, request, context):
        def result(row, fields, score):
            values = {name: properties_pb2.Value(text_value=text) for name, text in fields.items()}
            about = {"id_as_bytes": UUID(int=row["id"]).bytes, "score": score, "score_present": True}
            return {"properties": {"non_ref_props": {"fields": values}}, "metadata": about}

        return search_get_pb2.SearchReply(results=map(result, ROWS, FIELDS, SCORES))


@contextmanager
def weaviate_at(connect):
    server = grpc.server(ThreadPoolExecutor(1))
    weaviate_pb2_grpc.add_WeaviateServicer_to_server(Weaviate(), server)
    grpc_port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    with Provider(default=lambda it: {"version": "1.35.0"} if it.path == "/v1/meta" else Reply({}, status=404)) as rest:
        yield connect("127.0.0.1", int(rest.url.rpartition(":")[2]), grpc_port, skip_init_checks=True)
    server.stop(None).wait()


def weaviate_search(how):
    with weaviate_at(weaviate.connect_to_local) as client, client:
        return how(client.collections.use("Policies"), limit=2, return_metadata=["score"]).objects


def weaviate_vector(request):
    return weaviate_search(lambda it, **options: it.query.near_vector(VECTOR, **options))


def weaviate_text(request):
    return weaviate_search(lambda it, **options: it.query.near_text(query=QUESTION, **options))


def weaviate_generated_text(request):
    return weaviate_search(lambda it, **options: it.generate.bm25(QUESTION, grouped_task="Sum up", **options))


async def weaviate_async_hybrid(request):
    with weaviate_at(weaviate.use_async_with_local) as client:
        async with client:
            return await client.collections.use("Policies").query.hybrid(QUESTION, limit=2, return_metadata=["score"])


SEARCHES = [
    *(milvus, milvus_hybrid, milvus_async, milvus_collection),
    *(lance_vector, lance_text, lance_hybrid, lance_async, lance_async_text, lance_async_hybrid),
    *(pinecone_query, pinecone_namespaces, pinecone_text, pinecone_documents_text, pinecone_async_text),
    *(weaviate_vector, weaviate_text, weaviate_generated_text, weaviate_async_hybrid),
]


def run(search, request):
    found = search(request)
    return asyncio.run(found) if asyncio.iscoroutine(found) else found


@pytest.mark.parametrize("search", SEARCHES)
def test_a_search_is_one_span_with_its_ranking_and_no_text(spans, request, search):
    assert "five zebra days" in str(run(search, request))
    [span] = spans.all()
    system = search.__name__.partition("_")[0].replace("lance", "lancedb")
    assert span.name.lower() == ("retrieval pinecone" if system == "pinecone" else "retrieval policies")
    assert (span.attributes["db.system.name"], span.attributes[A.RETRIEVAL_TOP_K]) == (system, 2)
    rows = json.loads(span.attributes[A.DOCUMENTS])
    assert [(row["id"][-1], row["rank"], row["source"]) for row in rows] == [
        ("1", 1, "refunds.md"),
        ("2", 2, "shipping.md"),
    ]
    assert rows[0]["score"] != rows[1]["score"]
    assert "zebra" not in repr(span)


@pytest.mark.parametrize("search", SEARCHES)
def test_with_content_it_is_the_evidence_of_the_answer(spans, configure, provider, request, search):
    configure(snapshot_rate=1)
    provider.queue(chat("Refunds take five zebra days."))

    @spanloom.agent("clerk")
    def answer():
        run(search, request)
        prompt = [{"role": "user", "content": f"{ROWS[0]['text']} {QUESTION}"}]
        openai_client(provider).chat.completions.create(model=MODEL, messages=prompt)

    answer()
    [span] = spans.of_type("rag_query")
    assert [each["content"] for each in json.loads(span.attributes[A.DOCUMENT_TEXTS])] == [row["text"] for row in ROWS]
    is_worded = search.__name__.endswith(("text", "hybrid")) and search is not milvus_hybrid
    assert span.attributes.get(A.QUERY) == (QUESTION if is_worded else None)
    assert span.attributes[A.DOCUMENTS_IN_PROMPT] == 1


def test_a_search_that_fails(spans, request):
    with pytest.raises(pymilvus.MilvusException):
        milvus(request, "absent")
    [span] = spans.all()
    assert (span.name, span.attributes[A.STATUS]) == ("retrieval absent", "failed")


def test_each_query_of_a_batch_has_its_span(spans, milvus_file):
    pymilvus.MilvusClient(milvus_file).search("policies", [row["vector"] for row in ROWS], limit=1)
    assert [json.loads(span.attributes[A.DOCUMENTS])[0]["id"] for span in spans.all()] == ["1", "2"]


def test_an_index_is_named_after_its_host(spans):
    index = pinecone.Index(host="https://shop-policies-a1b2c3d.svc.localhost", api_key="key")
    with pytest.raises(ValueError, match="top_k"):  # before anything is sent
        index.query(vector=VECTOR, top_k=0)
    assert spans.tree() == "retrieval shop-policies"


def test_a_scan_is_no_retrieval(spans, request):
    assert len(lance(request).to_list()) == 2 and not spans.all()
