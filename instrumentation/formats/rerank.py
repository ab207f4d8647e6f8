"""Reranking. It is a retrieval from the documents that it is given, so that its choice becomes a task's evidence."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from spanloom.core.frozen import dumps
from spanloom.core.keys import query_fingerprint
from spanloom.instrumentation.driver import Call
from spanloom.instrumentation.formats import fields
from spanloom.instrumentation.formats.base import Json, Recording, WireFormat, WireRequest, WireResponse
from spanloom.instrumentation.formats.bedrock import aws_error_code
from spanloom.instrumentation.formats.fields import as_dict, as_list, count, dicts, first_of, nested
from spanloom.instrumentation.messages import Prompt, Reply
from spanloom.instrumentation.retrieval import Document, Retrieval
from spanloom.instrumentation.stores import source_in
from spanloom.semconv.operation import Operation

_SCORES = ("relevance_score", "relevanceScore", "score")


class Asked(NamedTuple):
    model: Any
    query: Any
    documents: Any
    top_k: Any


@dataclass(slots=True)
class _Ranking(Reply):
    documents: list[Document] = field(default_factory=list)


class _Reranking:
    def __init__(self, op: Operation, query: Any, start_ns: int) -> None:
        known = {name: value for name, value in vars(op).items() if name not in ("type", "name")}
        known["start_ns"] = start_ns
        self._retrieval = Retrieval(op.request_model or "rerank", query if type(query) is str else None, **known)
        self.call = self._retrieval.call
        if type(query) is str:  # or it would pass for a repeat of the search before it
            self.call.op.fingerprint = query_fingerprint(f"rerank {query}")

    def finish(self, reply: Any = None, error: BaseException | None = None, end_ns: int = 0) -> None:
        if reply is None or error is not None or self.call.op.status != "success":
            self.call.end(error, end_ns)
        else:
            self._retrieval.finish(reply.documents, None, end_ns)


class Rerank(WireFormat):
    """Cohere's, which Jina, Voyage, Together, vLLM and most gateways follow."""

    routes: ClassVar[tuple[str, ...]] = ("POST /rerank", "POST /reranks")
    provider = "cohere"

    def asked(self, body: Json) -> Asked:
        return Asked(body.get("model"), body.get("query"), body.get("documents"), first_of(body, ("top_n", "top_k")))

    def accepts(self, request: WireRequest) -> bool:
        """Only Cohere's version 1 has a default model."""
        asked = self.asked(request.body)
        is_named = type(asked.model) is str or request.path.endswith("/v1/rerank")
        return is_named and asked.query is not None and type(asked.documents) is list

    def is_certain(self, request: WireRequest) -> bool:
        return request.sent_by("cohere", "litellm", "voyage", "together", "dashscope", "boto")

    def is_reply(self, response: WireResponse) -> bool:
        results = _results(response.body)
        return type(results) is list and all(
            "index" in it and not it.keys().isdisjoint(_SCORES) for it in dicts(results)
        )

    def read_request(self, request: WireRequest) -> tuple[Operation, Prompt | None]:
        asked = self.asked(request.body)
        model = asked.model if type(asked.model) is str else None
        return Operation(type="rag_query", name="rerank", request_model=model, retrieval_top_k=count(asked.top_k)), None

    def start(self, op: Operation, prompt: Prompt | None, request: WireRequest) -> Recording:
        return _Reranking(op, self.asked(request.body).query, request.sent_ns)

    def read_reply(self, call: Call, request: WireRequest, response: WireResponse) -> Reply | None:
        op, body = call.op, response.body
        fields.copy_fields(op, body, dict.fromkeys(("id", "request_id"), ("response_id", str)))
        billed = as_dict(nested(body, "meta", "billed_units") or body.get("usage"))
        op.search_units = count(billed.get("search_units"))
        op.input_tokens = count(first_of(billed, ("total_tokens", "input_tokens")))
        given = as_list(self.asked(request.body).documents)
        found = [
            self.document(given[index])._replace(score=next((each[key] for key in _SCORES if key in each), None))
            for each in dicts(_results(body))
            if (index := count(each.get("index"))) is not None and 0 <= index < len(given)
        ]
        return _Ranking("", documents=found)

    def document(self, given: Any) -> Document:
        if type(given) is not dict:
            return Document(text=given)
        return Document(given.get("id"), None, source_in(given), given.get("text") or dumps(given).decode())


def _results(body: Json) -> Any:
    return body.get("results", body.get("data", nested(body, "output", "results")))


class DashScopeRerank(Rerank):
    routes = ("POST /rerank/text-rerank/text-rerank",)
    provider = "qwen"

    def is_certain(self, request: WireRequest) -> bool:
        return True

    def asked(self, body: Json) -> Asked:
        return super().asked({**body, **as_dict(body.get("input")), **as_dict(body.get("parameters"))})


class BedrockRerank(Rerank):
    """That of `bedrock-agent-runtime`."""

    routes = ("POST /rerank",)
    provider = "aws.bedrock"

    def is_certain(self, request: WireRequest) -> bool:
        return True

    def asked(self, body: Json) -> Asked:
        config = nested(body, "rerankingConfiguration", "bedrockRerankingConfiguration")
        model = nested(config, "modelConfiguration", "modelArn")
        query = nested(next(iter(dicts(body.get("queries"))), None), "textQuery", "text")
        name = model.rpartition("/")[2] if type(model) is str else None
        return Asked(name, query, body.get("sources"), nested(config, "numberOfResults"))

    def document(self, given: Any) -> Document:
        source = as_dict(nested(given, "inlineDocumentSource"))
        return super().document(first_of(source, ("textDocument", "jsonDocument")))

    def error_code(self, response: WireResponse) -> str | None:
        return aws_error_code(response)
