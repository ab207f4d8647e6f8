"""Finds a model in the price list, from the names that applications, routers and replies give it."""

import re

from spanloom.processors.prices import listed
from spanloom.semconv.providers import BY_NAME

_ROUTE = re.compile(r"(?!mistralai/)([\w-]+)[/:](.+)")  # that one starts the names of open weights
# What says how a model is reached, and not who bills it.
_PATH = re.compile(r"^(?:(?:litellm|litellm_proxy|converse|invoke|responses)/|(?:projects/.*|publishers/.*)?models/)+")
_BEDROCK_ID = re.compile(r"^(?:[a-z-]+\.)?(?:anthropic|amazon|meta|mistral|cohere|ai21|deepseek|openai|qwen)\.")
_BEDROCK_VERSION = re.compile(r"-v\d+(?::\d+)?$")
_VERSION = re.compile(r"(?:[-@](?:\d{4}-\d\d-\d\d|\d{8}|\d{3,4}|latest))+$")
# Anyone can serve such a model, so its maker's price says nothing.
_OPEN_WEIGHTS = re.compile(r"[-_.:x]\d+(?:\.\d+)?b\b|gguf|gemma|:latest|[-_:]q\d")
_WORD = re.compile(r"[a-z]{2,}")
_MAKER_AND_REGION = re.compile(r"^(?:[a-z-]+\.)+|^(?:anthropic|openai|google|omni)-")
_NEUTRAL_WORDS = ("latest", "default", "preview", "exp", "beta", "think", "thinking", "extended", "customtools")
_SOLE_MAKERS = ("openai", "anthropic", "google", "x-ai")  # their models cost the same behind a route that is unknown


def routed(provider: str, model: str) -> tuple[str, str]:
    """The provider and the model that are left once a router's prefixes are read, as in `bedrock/us.amazon...`."""
    while route := _ROUTE.fullmatch(model := _PATH.sub("", model)):
        named, row = BY_NAME.get(route[1]), BY_NAME.get(provider)
        if named is None or (named is not row and _is_seller(provider)):
            break  # past a seller such as Groq, `openai/` is part of the model's name
        provider, model = named.name, route[2]
    return provider, model


def find(provider: str, model: str) -> listed.Listing | None:
    row = BY_NAME.get(provider)
    if _is_seller(provider):
        seller = row.price_id if row else provider
        return _listing(seller, model) if seller else None
    # The provider is only the SDK's maker, or a framework that names itself: the model's name must tell.
    if _BEDROCK_ID.match(model):
        return _listing("aws", model)
    if _OPEN_WEIGHTS.search(model):
        return None
    sellers = row.price_id if row else listed.seller_named(provider), listed.maker_of(model)
    guesses = [(seller, model) for seller in sellers if seller]
    guesses += [(seller, model.rpartition("/")[2]) for seller in _SOLE_MAKERS]
    return next(filter(None, (_listing(*guess) for guess in guesses)), None)


def _listing(seller: str, model: str) -> listed.Listing | None:
    """The list matches many names by their start. One with a word that the list does not know is another model."""
    if (found := listed.find(seller, model)) is None:
        return None
    known = {*_WORD.findall(f"{found.model.id} {found.model.match}".lower()), *_NEUTRAL_WORDS}
    name = _MAKER_AND_REGION.sub("", model.rpartition("/")[2])
    return found if "ft" in known or known.issuperset(_WORD.findall(name)) else None  # its owner names a fine-tune


def is_same_model(requested: str, served: str) -> bool:
    """Whether two names differ only in their route, region, date or version."""
    return _stem(requested) == _stem(served)


def _stem(model: str) -> str:
    name = model.rpartition("/")[2]
    if prefix := _BEDROCK_ID.match(name):
        name = _BEDROCK_VERSION.sub("", name[prefix.end() :])
    return _VERSION.sub("", name)


def _is_seller(provider: str) -> bool:
    return not BY_NAME[provider].assumed if provider in BY_NAME else provider in listed.sellers()
