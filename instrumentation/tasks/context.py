"""Making a context current for a block, and the correlation ids that travel in it."""

from contextvars import Token
from typing import Any

from opentelemetry import baggage
from opentelemetry.context import Context, attach, create_key, detach

from spanloom import settings
from spanloom.core.recorder import Ids
from spanloom.semconv import attributes as A

CALL_KEY = create_key("spanloom-call")
_ID_NAMES = {"conversation_id": A.SESSION_ID, **A.CORRELATION}


class Attached:
    __slots__ = ("_context", "_token")

    def __init__(self, context: Context) -> None:
        self._context = context

    def __enter__(self) -> None:
        self._token = attach(self._context)

    def __exit__(self, *_: object) -> None:
        restore(self._token)


def restore(token: Any) -> None:
    """`detach`, but silent where the garbage collector closes a coroutine in some other context."""
    if type(token) is not Token:
        detach(token)
        return
    try:  # noqa: SIM105 (`suppress` costs more than the reset)
        token.var.reset(token)
    except ValueError:
        pass


def with_baggage(context: Context, ids: Ids) -> Context:
    for name, value in ids.items():
        context = baggage.set_baggage(name, value, context)
    return context


def with_found(known: Ids, found: Ids) -> Ids:
    """A request's ids give way to those declared around it, but not to the environment's."""
    defaults = settings.current().ids
    if known is defaults:
        return {**known, **found}
    return {**known, **found, **{name: id_ for name, id_ in known.items() if id_ is not defaults.get(name)}}


def correlation_ids(source: Any, **aliases: str) -> Ids:
    """The ids in a request's metadata, by attribute name. `aliases` add other keys, such as thread_id="session_id"."""
    if not isinstance(source, dict):
        return {}
    names = {**{alias: A.CORRELATION[name] for alias, name in aliases.items()}, **_ID_NAMES} if aliases else _ID_NAMES
    return {name: str(source[key]) for key, name in names.items() if key in source and source[key] not in (None, "")}
