"""The two ways to make an HTTP POST. Neither follows a redirect, which would carry the key elsewhere.

The usual one is the standard library's. If urllib3 is imported before gevent patches `ssl`, as it would be under the
launcher, each of the application's own HTTPS requests ends in a RecursionError. So requests is loaded only for what
needs it: a credential provider's session, or a proxy that speaks SOCKS or TLS.
"""

import encodings.idna  # noqa: F401 (the first look-up of a host would import it)
import ssl
from base64 import b64encode
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from http.client import HTTPConnection, HTTPSConnection
from importlib import import_module
from ipaddress import ip_address, ip_network
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import SplitResult, quote, unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

from spanloom.backends.destination import Destination, variable

_REPLY_BYTES = 2**16


class Response(NamedTuple):
    status: int
    headers: Any
    """Their names match in any letter case."""
    body: bytes


Post = Callable[[bytes, Mapping[str, str], float], Response]
"""Takes a body, headers and a timeout. It raises OSError or HTTPException if no response comes."""


def client_for(to: Destination) -> Callable[[Any], Post]:
    """Import the client that the destination needs. The result takes a credential provider's session, or None."""
    url = urlsplit(to.url)
    proxy = _proxy_for(url)
    authorities = to.certificate or variable("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE")
    if to.credential_provider or (proxy and proxy.scheme != "http"):
        import_module("netrc")  # as the first request would
        new_session = import_module("requests").Session
        return lambda session: partial(_post_in_session, session or new_session(), to, authorities)
    if url.scheme == "https":
        authorities = authorities or import_module("certifi").where()
    return lambda _: _Connection(to, proxy, authorities).post


def login(url: SplitResult, header: str) -> dict[str, str]:
    """The header for the user and password that a URL holds."""
    secret = unquote(f"{url.username}:{url.password or ''}")
    return {header: f"Basic {b64encode(secret.encode()).decode()}"} if url.username else {}


def _proxy_for(url: SplitResult) -> SplitResult | None:
    proxies = getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(f"{url.hostname}:{url.port}" if url.port else url.hostname or ""):
        return None
    for network in proxies.get("no", "").split(","):  # the standard library reads no 10.0.0.0/8 there
        with suppress(ValueError):
            if ip_address(url.hostname or "") in ip_network(network.strip(), strict=False):
                return None
    return urlsplit(proxy if "://" in proxy else f"http://{proxy}")


def _post_in_session(
    session: Any, to: Destination, authorities: str, body: bytes, headers: Mapping[str, str], timeout: float
) -> Response:
    response = session.post(
        to.url,
        data=body,
        headers=headers,
        timeout=timeout,
        verify=authorities or None,
        cert=(to.client_certificate, to.client_key) if to.client_key else to.client_certificate or None,
        allow_redirects=False,
    )
    return Response(response.status_code, response.headers, response.content)


class _Connection:
    """It stays open between requests."""

    def __init__(self, to: Destination, proxy: SplitResult | None, authorities: str) -> None:
        url = urlsplit(to.url)
        host, port = url.hostname or "", url.port or (443 if url.scheme == "https" else 80)
        peer = (proxy.hostname or "", proxy.port or 80) if proxy else (host, port)
        self._target = quote((url.path or "/") + (url.query and f"?{url.query}"), safe="!$%&'()*+,/:;=?@")
        self._headers: dict[str, str] = {}
        if url.scheme == "https":
            self._http: HTTPConnection = HTTPSConnection(*peer, context=_tls(to, authorities))
            if proxy:
                self._http.set_tunnel(host, port, login(proxy, "Proxy-Authorization"))
        else:
            self._http = HTTPConnection(*peer)
            if proxy:
                self._target = f"http://{url.netloc.rpartition('@')[2]}{self._target}"
                self._headers = login(proxy, "Proxy-Authorization")

    def __del__(self) -> None:
        with suppress(AttributeError):  # it was never made
            self._http.close()

    def post(self, body: bytes, headers: Mapping[str, str], timeout: float) -> Response:
        self._http.timeout = timeout
        if self._http.sock:
            self._http.sock.settimeout(timeout)
            with suppress(ConnectionError, ssl.SSLError):  # the server has closed it in the meantime
                return self._exchange(body, headers)
        return self._exchange(body, headers)

    def _exchange(self, body: bytes, headers: Mapping[str, str]) -> Response:
        reusable = False
        try:
            try:
                self._http.request("POST", self._target, body, {**headers, **self._headers})
            except (BrokenPipeError, ConnectionResetError, ssl.SSLEOFError):
                if not self._http.sock:  # otherwise the server may have said 413, and hung up without reading on
                    raise
            with self._http.getresponse() as response:
                content = response.read(_REPLY_BYTES)
                reusable = len(content) < _REPLY_BYTES
                return Response(response.status, response.headers, content)
        finally:
            if not reusable:
                self._http.close()


def _tls(to: Destination, authorities: str) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(*((None, authorities) if Path(authorities).is_dir() else (authorities,)))
    if to.client_certificate:
        context.load_cert_chain(to.client_certificate, to.client_key or None)
    return context
