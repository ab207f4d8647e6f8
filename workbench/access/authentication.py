"""Decides who a request is from, and whether it may come in."""

import secrets
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.requests import Request

from spanloom.workbench.access import tokens
from spanloom.workbench.access.routes import Refusal, Route
from spanloom.workbench.access.tokens import LOCAL, Caller
from spanloom.workbench.store.core import Store
from spanloom.workbench.store.database import Database
from spanloom.workbench.store.queries import access

SESSION_SECONDS = 12 * 3600


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


def cookie_name(store: Store) -> str:
    """Browsers share cookies between the ports of a host, so each store has its own, on all of its servers."""
    return f"spanloom-{access.identity(store)}"


def sign_in(store: Store, token: str) -> str:
    """A cookie value that stands for a token, so that the browser never keeps the token itself."""
    access.add_sign_in(store, tokens.digest(cookie := secrets.token_urlsafe()), tokens.digest(token), SESSION_SECONDS)
    return cookie


class Authenticator:
    def __init__(self, database: Database, locked: bool) -> None:
        self._database = database
        self.locked = locked
        """Whether a token is needed. Nothing opens a running server again."""

    def admit(self, request: Request, route: Route) -> Caller | None:
        """The caller, who is None only on a public route."""
        if not self.locked:
            with self._database.open() as store:
                if access.is_locked(store):
                    self.locked = True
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

    def _identify(self, request: Request) -> Caller | None:
        scheme, _, secret = request.headers.get("authorization", "").partition(" ")
        with self._database.open() as store:
            if scheme.lower() == "bearer":
                return tokens.caller_of(access.token_with(store, tokens.digest(secret)))
            cookie = request.cookies.get(cookie_name(store), "")
            return tokens.caller_of(access.token_signed_in(store, tokens.digest(cookie)))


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
