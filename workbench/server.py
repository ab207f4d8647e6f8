"""The workbench's web application: one table of routes behind one check of access, and its background jobs."""

import asyncio
import logging
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, closing, nullcontext
from http import HTTPStatus

from google.rpc.status_pb2 import Status
from starlette import routing
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response

from spanloom.core.errors import UserError
from spanloom.core.guard import contained
from spanloom.workbench.access import endpoints
from spanloom.workbench.access.authentication import Authenticator
from spanloom.workbench.access.routes import Job, Refusal, Route, WebRequest
from spanloom.workbench.access.tokens import Caller
from spanloom.workbench.foreground import foreground
from spanloom.workbench.intake import receiver
from spanloom.workbench.pages import routes as pages
from spanloom.workbench.pages.render import render
from spanloom.workbench.review import routes as review
from spanloom.workbench.store.connection import StoreError, storable
from spanloom.workbench.store.core import NotFound
from spanloom.workbench.store.database import Address, Database

ROUTES = [*receiver.ROUTES, *endpoints.ROUTES, *review.ROUTES, *pages.ROUTES]
JOBS = [*endpoints.JOBS, *review.JOBS]
_HEADERS = {
    "content-security-policy": "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "cache-control": "no-store",
}
_LARGE_BODIES_AT_ONCE = 4
_BODY_SECONDS = 30
logger = logging.getLogger("spanloom")


def build_app(address: Address, jobs: Sequence[Job] = JOBS, locked: bool = False, generated: bool = False) -> Starlette:
    """`locked` asks for a token even if the store has none by the time that the server starts.

    `generated` is for the example: its pages say so, and it takes no spans.
    """
    database = Database(address)

    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        stop = threading.Event()
        with closing(database):
            with database.open(create=True):
                pass
            app.state.authenticator, app.state.intake = Authenticator(database, locked), receiver.Intake()
            app.state.large_bodies = asyncio.Semaphore(_LARGE_BODIES_AT_ONCE)
            for job in jobs:
                threading.Thread(target=_repeat, args=(job, database, stop), name=job.name, daemon=True).start()
            yield
            stop.set()

    app = Starlette(
        routes=[
            *(routing.Route(route.path, _endpoint(route), methods=[route.method]) for route in ROUTES),
            routing.Route("/healthz", _is_alive),
            routing.Route("/readyz", _is_ready),
        ],
        exception_handlers={UserError: _refuse, HTTPException: _refuse},
        lifespan=lifespan,
    )
    app.state.database, app.state.generated = database, generated
    return app


def _repeat(job: Job, database: Database, stop: threading.Event) -> None:
    complaint = ""
    while not stop.is_set():
        with contained:
            try:
                with database.open(actor=job.name) as store, store.claim(job.name) as is_ours:
                    store.in_background = True
                    if is_ours:
                        job.run(store)
                complaint = ""
            except UserError as error:
                if complaint != (complaint := str(error)):
                    logger.warning("spanloom: %s: %s", job.name, complaint)
        stop.wait(job.every)
    database.close()


async def _is_alive(_: Request) -> Response:
    """It needs neither the store nor a thread, so it answers whatever holds those up."""
    return _secured(JSONResponse({"ready": True}))


def _is_ready(request: Request) -> Response:
    with request.app.state.database.open():
        return _secured(JSONResponse({"ready": True}))


def _endpoint(route: Route) -> Callable[[Request], Awaitable[Response]]:
    async def endpoint(request: Request) -> Response:
        state = request.app.state
        caller = await run_in_threadpool(state.authenticator.admit, request, route)
        if state.generated and route.needs == "ingest":
            raise Refusal(409, "this workbench shows the generated example; run `spanloom serve` without --example")
        async with state.large_bodies if route.max_bytes > Route.max_bytes else nullcontext():
            call = WebRequest(
                request, await _body(request, route.max_bytes), state.database, state.authenticator.locked
            )
            with foreground.serving():
                return _secured(await run_in_threadpool(_handle, route, call, caller))

    return endpoint


def _handle(route: Route, call: WebRequest, caller: Caller | None) -> Response:
    if not caller:
        return route.handler(call)
    with call.database.open(caller.tenant, actor=caller.name) as store:
        call.caller, call.store = caller, store
        return route.handler(call)


async def _body(request: Request, limit: int) -> bytes:
    too_large = Refusal(413, f"the body is larger than {limit:,} bytes")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > limit:
                    raise too_large
    except (TimeoutError, ClientDisconnect):
        raise Refusal(408, f"the body did not arrive within {_BODY_SECONDS} s") from None
    return bytes(body)


def _secured(response: Response) -> Response:
    for name, value in _HEADERS.items():
        response.headers.setdefault(name, value)
    return response


async def _refuse(request: Request, error: Exception) -> Response:
    """An error in the form that the sender reads: OTLP's status message, a page or JSON."""
    status, message = 400, storable(str(error))
    if isinstance(error, HTTPException):
        advice = "there is no page at this address" if request.method == "GET" else "spans go to POST /v1/traces"
        status, message = error.status_code, f"{error.detail}; {advice}"
    elif isinstance(error, Refusal):
        status = error.status
    elif isinstance(error, NotFound):
        status = 404
    elif isinstance(error, StoreError):
        logger.warning("spanloom: %s", message)
        status, message = 503, "the store is busy, down or cannot be written; the server's log has the cause"

    if receiver.media_type(request) == receiver.PROTOBUF:
        response = Response(Status(message=message).SerializeToString(), status, media_type=receiver.PROTOBUF)
    elif "text/html" not in request.headers.get("accept", ""):
        response = JSONResponse({"message": message}, status)
    elif status == 401:
        wanted = f"{request.url.path}?{request.url.query}".removesuffix("?") if request.method == "GET" else "/"
        response = endpoints.sign_in_page(wanted, status=status)
    else:
        call = WebRequest(request, b"", request.app.state.database, locked=False)  # there may be no caller to sign out
        response = render(call, "error.html", status, heading=HTTPStatus(status).phrase, message=message)
    response.headers.update({401: {"www-authenticate": "Bearer"}, 503: {"retry-after": "1"}}.get(status, {}))
    return _secured(response)
