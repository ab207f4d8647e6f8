"""Decides who a request is from, and whether it may come in."""

import secrets
import time
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.requests import Request

from spanloom.workbench.access import tokens
from spanloom.workbench.access.routes import Refusal, Route
from spanloom.workbench.access.tokens import LOCAL, Caller
from spanloom.workbench.store.core import Store

SESSION_SECONDS = 12 * 3600
_MAX_SESSIONS = 10_000


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


def cookie_name(request: Request) -> str:
    """Browsers share cookies between the ports of a host, so each port has its own."""
    return f"spanloom-{(request.scope.get('server') or ('', 0))[1]}"


class Authenticator:
    def __init__(self, store: Store, locked: bool) -> None:
        self._store = store
        self.locked = locked
        """Whether a token is needed. Revoking the last one does not open a running server."""
        self._sessions: dict[str, tuple[str, float]] = {}

    def admit(self, request: Request, route: Route) -> Caller | None:
        """The caller, who is None only on a public route."""
        self.locked = self.locked or tokens.exist(self._store)
        if not self.locked:
            _check_local(request)
        if route.method != "GET":
            _check_same_site(request)
        if route.needs == "public":
            return None
        caller = self._identify(request) if self.locked else LOCAL
        if not caller:
            raise Refusal(401, "a valid token is needed: send `Authorization: Bearer TOKEN`, or sign in")
        if not caller.may(route.needs):
            raise Refusal(403, f"this needs the role {route.needs}, and the token's role is {caller.role}")
        return caller

    def open_session(self, hashed: str) -> str:
        """A cookie value that stands for a token, so that the browser never keeps the token itself."""
        if len(self._sessions) >= _MAX_SESSIONS:
            self.close_session(next(iter(self._sessions)))
        self._sessions[key := secrets.token_urlsafe()] = (hashed, time.time() + SESSION_SECONDS)
        return key

    def close_session(self, key: str) -> None:
        self._sessions.pop(key, None)

    def _identify(self, request: Request) -> Caller | None:
        scheme, _, secret = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            return tokens.holder(self._store, tokens.digest(secret))
        hashed, expires = self._sessions.get(request.cookies.get(cookie_name(request), ""), ("", 0.0))
        return tokens.holder(self._store, hashed) if time.time() < expires else None


def _check_local(request: Request) -> None:
    """A page elsewhere can point its own name at 127.0.0.1, but cannot change the Host header that goes with it."""
    try:
        host = urlsplit(f"//{request.headers.get('host', '')}").hostname or ""
    except ValueError:
        host = ""
    if not is_loopback(host):
        raise Refusal(403, "without tokens, only localhost and loopback addresses are served as Host")


def _check_same_site(request: Request) -> None:
    site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
    if site:
        same = site in ("same-origin", "none")
    else:  # an older browser, plain HTTP to another machine, or no browser at all
        same = origin is None or origin.partition("://")[2] == request.headers.get("host")
    if not same:
        raise Refusal(403, "a page from another site cannot write here")
