"""The traced libraries. Each is patched when the application imports it, never before."""

from importlib import import_module
from typing import NamedTuple

from wrapt import register_post_import_hook

from spanloom import settings
from spanloom.core.guard import contained
from spanloom.core.recorder import installed


class Library(NamedTuple):
    name: str  # of its adapter, and in OTEL_PYTHON_DISABLED_INSTRUMENTATIONS
    distribution: str
    module: str  # the import that triggers the patch
    rivals: tuple[str, ...] = ()  # other vendors' entry points for it, which the distro skips
    in_parts: bool = False  # its modules load on demand and in any order, so its adapter watches for each itself


LIBRARIES = (
    Library("openai", "openai", "openai._base_client", ("openai", "openai_v2")),
    Library("anthropic", "anthropic", "anthropic._base_client", ("anthropic",)),
    Library("langchain", "langchain-core", "langchain_core.callbacks.manager", ("langchain",), in_parts=True),
    Library("langgraph", "langgraph", "langgraph.pregel", ("langgraph",), in_parts=True),
    Library("openai_agents", "openai-agents", "agents", ("openai_agents", "openai-agents")),
    Library("mcp", "mcp", "mcp", ("mcp",)),
    Library("chroma", "chromadb", "chromadb", ("chromadb",)),
    Library("qdrant", "qdrant-client", "qdrant_client", ("qdrant_client", "qdrant")),
)
_watched: set[str] = set()


def enabled() -> list[Library]:
    disabled = settings.current().disabled_libraries
    return [each for each in LIBRARIES if not disabled & {each.name, f"spanloom_{each.name}", "spanloom", "*"}]


def watch_imports() -> None:
    for library in enabled():
        adapter = f"spanloom.instrumentation.adapters.{library.name}"
        if library.in_parts:
            with contained:
                import_module(adapter).install()
        else:
            _when_imported(library.module, adapter)
    _when_imported("concurrent.futures.thread", "spanloom.instrumentation.pools")


def patch_part(module: str, adapter: str, target: str) -> None:
    """Once `module` has loaded, pass it to `target`, a `file.function` of the adapter."""

    def patch(loaded: object) -> None:
        with contained:
            file, function = target.split(".")
            getattr(import_module(f"{adapter}.{file}"), function)(loaded)
            installed.add(adapter.rpartition(".")[2])

    if (key := f"{module} {target}") not in _watched:
        _watched.add(key)
        register_post_import_hook(patch, module)


def _when_imported(module: str, adapter: str) -> None:
    def install(_: object) -> None:
        with contained:
            import_module(adapter).install()
            installed.add(adapter.rpartition(".")[2])

    if adapter not in _watched:
        _watched.add(adapter)
        register_post_import_hook(install, module)
