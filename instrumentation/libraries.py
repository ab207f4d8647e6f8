"""The traced libraries. Each is patched when the application imports it, never before."""

from importlib import import_module

from spanloom import settings
from spanloom.core.guard import contained
from spanloom.core.patching import when_imported
from spanloom.instrumentation.http.sdks import SDKS, SEAMS
from spanloom.instrumentation.library import Library
from spanloom.instrumentation.self_tracing import SELF_TRACING
from spanloom.runtime import runtime

LIBRARIES = (
    Library("openai", "openai", "openai._base_client", ("openai", "openai_v2")),
    Library("anthropic", "anthropic", "anthropic._base_client", ("anthropic",)),
    Library("langchain", "langchain-core", "langchain_core.callbacks.manager", ("langchain",), in_parts=True),
    Library("langgraph", "langgraph", "langgraph.pregel", ("langgraph",), in_parts=True),
    Library("openai_agents", "openai-agents", "agents", ("openai_agents", "openai-agents")),
    Library("mcp", "mcp", "mcp", ("mcp",)),
    Library("chroma", "chromadb", "chromadb", ("chromadb",)),
    Library("qdrant", "qdrant-client", "qdrant_client", ("qdrant_client", "qdrant")),
    Library("milvus", "pymilvus", "pymilvus", ("milvus", "pymilvus")),
    Library("lancedb", "lancedb", "lancedb.query", ("lancedb",)),
    Library("pinecone", "pinecone", "pinecone", ("pinecone", "pinecone_client")),
    Library("weaviate", "weaviate-client", "weaviate.collections", ("weaviate", "weaviate_client")),
    Library("mem0", "mem0ai", "mem0", ("mem0",)),
    Library("llama_index", "llama-index-core", "llama_index.core", ("llama_index", "llama-index")),
    Library("crewai", "crewai", "crewai", ("crewai",)),
    Library("smolagents", "smolagents", "smolagents", ("smolagents",)),
    Library("haystack", "haystack-ai", "haystack.core.component.component", ("haystack", "haystack-ai")),
    Library("agno", "agno", "agno", ("agno",)),
    Library("dspy", "dspy", "dspy", ("dspy",)),
    *SELF_TRACING,
)
_ON_THE_WIRE = ("openai", "anthropic")  # their adapters only help the tap


def enabled() -> list[Library]:
    off = () if is_enabled("models") else _ON_THE_WIRE
    return [each for each in LIBRARIES if is_enabled(each.name) and each.name not in off]


def is_enabled(name: str) -> bool:
    return not settings.current().disabled_libraries & {name, f"spanloom_{name}", "spanloom", "*"}


def watch_imports() -> None:
    for library in enabled():
        adapter = f"spanloom.instrumentation.adapters.{library.name}"
        if library.in_parts:
            with contained:
                import_module(adapter).install()
        else:
            _when_imported(library.module, adapter)
    _when_imported("concurrent.futures.thread", "spanloom.instrumentation.pools")
    # Not by a client's own name: users give that to silence its stock instrumentor.
    if is_enabled("models"):
        _watch_the_wire()


def _watch_the_wire() -> None:
    package = "spanloom.instrumentation.http"
    for module, seam in SEAMS.items():
        patch_part(module, f"{package}.clients", f"{seam}.install")
    for module in SDKS:
        patch_part(module, package, "sdk_hooks.install")


def mute_disabled() -> None:
    """Call it before any other instrumentor loads: one that has taken hold of the SDK's method would go around ours."""
    for library in LIBRARIES:
        if library.name in _ON_THE_WIRE and not is_enabled(library.name) and is_enabled("models"):
            patch_part(library.module, "spanloom.instrumentation.http", "sdk_hooks.mute")


def patch_part(module: str, adapter: str, target: str) -> None:
    """Once `module` has loaded, pass it to `target`, a `file.function` of the adapter."""

    def patch(loaded: object) -> None:
        file, function = target.split(".")
        getattr(import_module(f"{adapter}.{file}"), function)(loaded)
        runtime.adapters.add(adapter.rpartition(".")[2])

    when_imported(module, patch, key=target)


def _when_imported(module: str, adapter: str) -> None:
    def install(_: object) -> None:
        import_module(adapter).install()
        runtime.adapters.add(adapter.rpartition(".")[2])

    when_imported(module, install, key=adapter)
