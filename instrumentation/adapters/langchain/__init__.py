"""langchain-core: chains, models, embeddings, tools, retrievers and vector stores."""

from collections.abc import Callable
from functools import partial
from typing import Any

from wrapt import register_post_import_hook

from spanloom.core.guard import contained
from spanloom.instrumentation.adapters.langchain import chains, embeddings, models, retrievers, tools

_MODULES: tuple[tuple[str, Callable[[Any], None]], ...] = (
    ("langchain_core.callbacks.manager", chains.patch_managers),
    ("langchain_core.callbacks.manager", models.patch_managers),
    ("langchain_core.runnables.config", chains.patch_config),
    ("langchain_core.language_models.chat_models", models.patch_chat_models),
    ("langchain_core.language_models.llms", models.patch_completion_models),
    ("langchain_core.embeddings.embeddings", embeddings.patch_embeddings),
    ("langchain_core.tools.base", tools.patch_tools),
    ("langchain_core.retrievers", retrievers.patch_retrievers),
    ("langchain_core.vectorstores.base", retrievers.patch_stores),
    ("langchain.chains.base", chains.patch_classic_chains),
    ("langchain_classic.chains.base", chains.patch_classic_chains),
)


def install() -> None:
    # LangChain imports its parts on demand, and so each is patched when it appears.
    for name, patch_module in _MODULES:
        register_post_import_hook(partial(_patch, patch_module), name)


def _patch(patch_module: Callable[[Any], None], module: Any) -> None:
    with contained:
        patch_module(module)
