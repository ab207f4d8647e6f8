"""Signing in and out, and what an admin can do to their own tenant."""

import re
from html import escape

from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response

from spanloom.core.errors import UserError
from spanloom.processors.redaction.metadata import NAMES_OF
from spanloom.workbench.access import audit, erasure, retention, tokens
from spanloom.workbench.access.authentication import SESSION_SECONDS, cookie_name, sign_in
from spanloom.workbench.access.routes import Job, Route, WebRequest
from spanloom.workbench.store.queries import access


def sign_in_page(then: str, problem: str = "", status: int = 200) -> Response:
    form = (
        (f'<p role="alert">{escape(problem)}</p>' if problem else "")
        + f'<form method="post" action="/sign-in"><input type="hidden" name="next" value="{escape(then)}">'
        '<label>Token <input name="token" type="password" autocomplete="off" required autofocus></label> '
        "<button>Sign in</button></form><p><code>spanloom token create --role read</code> makes one.</p>"
    )
    return HTMLResponse(
        '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="color-scheme" content="light dark">'
        '<meta name="viewport" content="width=device-width"><title>Sign in · Spanloom</title>'
        f'<link rel="stylesheet" href="/static/style.css"><main><h1>Sign in</h1>{form}</main></html>',
        status,
    )


def _sign_in(call: WebRequest) -> Response:
    then, token = call.form.get("next", ""), call.form.get("token", "")
    then = then if re.fullmatch(r"/(?![/\\])[!-~]*", then) else "/"  # never another site
    with call.database.open() as store:
        caller = tokens.caller_of(access.token_with(store, tokens.digest(token)))
        if not caller or not caller.may("read"):
            return sign_in_page(then, "That token can only send spans." if caller else "That token is not valid.", 401)
        cookie = cookie_name(store), sign_in(store, token)
    response = RedirectResponse(then, 303)
    secure = call.request.scope["scheme"] == "https" or call.request.headers.get("origin", "").startswith("https:")
    response.set_cookie(*cookie, SESSION_SECONDS, secure=secure, httponly=True)
    return response


def _sign_out(call: WebRequest) -> Response:
    with call.database.open() as store:
        name = cookie_name(store)
        access.remove_sign_in(store, tokens.digest(call.request.cookies.get(name, "")))
    response = RedirectResponse("/sign-in", 303)
    response.delete_cookie(name)
    return response


def _erase(call: WebRequest) -> Response:
    asked = call.json
    match asked.pop("mentions", False), list(asked.items()):
        case bool(mentions), [(kind, str(value))] if kind in NAMES_OF:
            return JSONResponse(erasure.erase(call.store, kind, value, mentions=mentions).as_json())
    raise UserError('send {"user": "ID"} or {"session": "ID"}, with "mentions": true if you wish')


ROUTES = [
    Route("GET", "/sign-in", "public", lambda call: sign_in_page(call.query.get("next", "/"))),
    Route("POST", "/sign-in", "public", _sign_in, max_bytes=2**14),
    Route("POST", "/sign-out", "public", _sign_out, max_bytes=2**14),
    Route("GET", "/api/audit", "admin", lambda call: JSONResponse(audit.entries(call.store))),
    Route("POST", "/api/erase", "admin", _erase),
]
JOBS = [Job("retention", retention.apply, every=600)]
