"""Embeddings of any provider. LangChain reports no usage for them, so tokens come only from a traced SDK."""

from typing import Any

from opentelemetry.context import get_current

from spanloom.instrumentation.adapters.langchain.layers import Layer, model_name
from spanloom.instrumentation.driver import Call
from spanloom.instrumentation.hooks import watch_family
from spanloom.semconv import providers
from spanloom.semconv.operation import Operation

_METHODS = ("embed_query", "aembed_query", "embed_documents", "aembed_documents")


def patch_embeddings(module: Any) -> None:
    watch_family(module.Embeddings, dict.fromkeys(_METHODS, _begin))


def _begin(embedder: Any, /, *args: Any, **kwargs: Any) -> Layer | None:
    # A cache calls the real model for what it lacks, and an empty batch calls nothing.
    if type(embedder).__name__ == "CacheBackedEmbeddings" or (args and type(args[0]) is list and not args[0]):
        return None
    return _Embedding(embedder, kwargs)


class _Embedding(Layer):
    def __init__(self, embedder: Any, kwargs: dict[str, Any]) -> None:
        self._kind = kind = type(embedder).__name__
        name = model_name(embedder, kwargs)
        op = Operation(type="llm_call", name=f"embeddings {name or kind}", operation="embeddings", request_model=name)
        op.client = True
        self.start(op, None, get_current())

    def fill(self, call: Call, result: Any) -> None:
        call.op.provider = providers.canonical(self._kind.lower().partition("embed")[0] or self._kind)
        if isinstance(result, list) and result:
            call.op.dimensions = len(result[0] if hasattr(result[0], "__len__") else result)
