"""A reply to a request for embeddings. No trace holds a vector, so these are made up, at the recorded length."""

import math
import struct
from base64 import b64encode
from random import Random
from typing import Any

from spanloom.core.frozen import dumps
from spanloom.instrumentation.formats.base import WireFormat, WireRequest
from spanloom.instrumentation.formats.bedrock_invoke import EmbeddingsOnBedrock
from spanloom.instrumentation.formats.cohere import CohereEmbeddings
from spanloom.instrumentation.formats.dashscope import DashScopeEmbeddings
from spanloom.instrumentation.formats.fields import as_dict, first_of
from spanloom.instrumentation.formats.gemini_embeddings import GeminiEmbeddings, VertexEmbeddings
from spanloom.instrumentation.formats.ollama import OllamaEmbeddings
from spanloom.workbench.datasets.cases import Json

_INPUTS = ("texts", "input", "inputs", "images", "contents", "requests", "instances", "content", "prompt", "inputText")


def body(wire: WireFormat, request: WireRequest, recorded: Json) -> Json:
    asked, tokens = request.body, recorded.get("input_tokens")
    vectors = [_vector(each, recorded["dimensions"]) for each in _inputs(asked)]
    model = recorded.get("model") or asked.get("model")
    match wire:
        case OllamaEmbeddings() if request.path.endswith("/embed"):
            return {"model": model, "embeddings": vectors, "prompt_eval_count": tokens}
        case OllamaEmbeddings():
            return {"embedding": vectors[0]}
        case GeminiEmbeddings():
            found = [{"values": each} for each in vectors]
            usage = {} if tokens is None else {"usageMetadata": {"promptTokenCount": tokens}}
            return usage | ({"embeddings": found} if "requests" in asked else {"embedding": found[0]})
        case VertexEmbeddings():
            counts = [{"token_count": 0 if at else tokens, "truncated": False} for at in range(len(vectors))]
            pairs = zip(vectors, counts, strict=True)
            return {"predictions": [{"embeddings": {"values": it, "statistics": count}} for it, count in pairs]}
        case DashScopeEmbeddings():
            listed = [{"text_index": at, "index": at, "embedding": each} for at, each in enumerate(vectors)]
            return {"output": {"embeddings": listed}, "usage": {"total_tokens": tokens}, "request_id": "replayed"}
        case EmbeddingsOnBedrock() if "singleEmbeddingParams" in asked:
            return {"embeddings": [{"embeddingType": "TEXT", "embedding": vectors[0]}], "inputTextTokenCount": tokens}
        case EmbeddingsOnBedrock() if "input_type" not in asked and "texts" not in asked:
            by_type = {kind: _as(kind, vectors[0]) for kind in asked.get("embeddingTypes") or ["float"]}
            return {"embedding": vectors[0], "embeddingsByType": by_type, "inputTextTokenCount": tokens}
        case CohereEmbeddings() | EmbeddingsOnBedrock():
            kinds = asked.get("embedding_types") or ["float"] * request.path.endswith("/v2/embed")
            return {
                "id": "replayed",
                "response_type": "embeddings_by_type" if kinds else "embeddings_floats",
                "embeddings": {kind: [_as(kind, each) for each in vectors] for kind in kinds} or vectors,
                "texts": asked.get("texts") or [],
                "meta": {"billed_units": {"input_tokens": tokens}},
                "inputTextTokenCount": tokens,
            }
    encoded = (_as(asked.get("encoding_format"), each) for each in vectors)
    data = [{"object": "embedding", "index": at, "embedding": each} for at, each in enumerate(encoded)]
    return {"object": "list", "model": model, "data": data, "usage": {"prompt_tokens": tokens, "total_tokens": tokens}}


def _inputs(asked: Json) -> list[Any]:
    given = first_of(as_dict(asked.get("input")) or asked, _INPUTS) or asked
    return given if type(given) is list and type(given[0]) is not int else [given]  # token ids are one text


def _vector(given: Any, length: int) -> list[float]:
    """Of unit length, and equal for equal inputs."""
    chance = Random(dumps(given))
    values = [chance.random() - 0.5 for _ in range(length)]
    norm = math.hypot(*values)
    return [round(value / norm, 6) for value in values]


def _as(encoding: Any, vector: list[float]) -> Any:
    if encoding == "base64":
        return b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()
    if encoding in ("int8", "uint8", "binary", "ubinary"):
        kept = vector[:: 8 if "binary" in encoding else 1]
        return [round(value * 127) + 128 * encoding.startswith("u") for value in kept]
    return vector
