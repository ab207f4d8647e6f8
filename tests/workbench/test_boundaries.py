"""Tokens, roles and tenants, on every route that the server has."""

import re
import time

from spanloom.workbench import server
from spanloom.workbench.access import tokens
from support.stores import rows_of, stored_bytes
from support.workbench import bearer, new_trace_id, refund_task, send, serving

MAY = {"ingest": {"ingest"}, "read": {"read"}, "review": {"read", "review"}, "admin": set(tokens.ROLES)}
HTML = {"accept": "text/html"}
MARK = "zebra"


def token(store, role, tenant="default"):
    return tokens.create(store, role, tenant)[1]


def marked_task(**fields):
    marks = {name: f"{MARK}-{name}" for name in ("say", "user_id", "workflow_id", "prompt_version")}
    spans = refund_task(status="failed", session_id="s1", **marks, **fields)
    for record in spans:
        record.name += f" {MARK}"
    return spans


def ask(client, route, task, secret=None, headers=None):
    names = {"ref": task.ref, "trace_id": task.trace_id, "session": task.session, "task": task.id}
    path = re.sub(r"{(\w+)[^}]*}", lambda found: str(names.get(found[1], "x")), route.path)
    body = {"trace_id": task.trace_id, "name": "x", "score": 0, "label": "fail"} if route.method == "POST" else None
    return client.request(route.method, path, json=body, headers=bearer(secret) | (headers or {}))


def test_every_route_with_every_role(client, store):
    secrets = {role: token(store, role, "acme") for role in tokens.ROLES}
    send(client, marked_task(), secrets["ingest"])
    (task,) = store.find()
    for route in server.ROUTES:
        for secret in (None, "spanloom_wrong"):
            reply = ask(client, route, task, secret)
            assert MARK not in reply.text and reply.status_code < 500, route
            assert route.needs == "public" or reply.status_code == 401, route
        for role, secret in secrets.items() if route.needs != "public" else ():
            reply = ask(client, route, task, secret)
            assert (reply.status_code == 403) == (route.needs not in MAY[role]), (route, role)
            assert reply.status_code != 401 and reply.status_code < 500, (route, role)
            assert "default-src 'none'" in reply.headers["content-security-policy"]


def test_only_these_routes_are_public():
    public = {route.path for route in server.ROUTES if route.needs == "public" and "/static/" not in route.path}
    assert public <= {"/sign-in", "/sign-out", "/favicon.ico"}


def test_no_route_shows_or_changes_another_tenants_data(client, store):
    ours, theirs = token(store, "admin", "acme"), token(store, "admin", "globex")
    send(client, marked_task(), ours)
    (task,) = store.find()
    before = rows_of(store, "acme")
    for _ in range(2):
        for route in server.ROUTES:
            reply = ask(client, route, task, theirs)
            assert MARK not in reply.text and reply.status_code < 500, route
        # The second time, the other tenant has the same trace and session ids, and its spans claim to be ours.
        send(client, refund_task(trace_id=int(task.trace_id, 16), session_id="s1", tenant_id="acme"), theirs)
    for whose in ({"session": "s1"}, {"user": task.user}):
        assert client.post("/api/erase", json=whose, headers=bearer(theirs)).status_code == 200
    assert rows_of(store, "acme") == before
    # The same walk with our own token does find the data.
    assert any(MARK in ask(client, route, task, ours).text for route in server.ROUTES if route.method == "GET")


def test_the_token_names_the_tenant_and_equal_ids_do_not_mix(client, store, cli):
    spans = refund_task(trace_id=(trace_id := new_trace_id()), tenant_id="forged", session_id="s1")
    send(client, spans, token(store, "ingest", "acme"))
    send(client, spans[:2], token(store, "ingest", "globex"))
    assert {(task.tenant, task.tokens) for task in store.find()} == {("acme", 330), ("globex", 110)}
    assert "acme, globex; name one with --tenant" in cli("show", f"{trace_id:032x}").err
    assert len(cli("show", f"{trace_id:032x}", "--tenant", "globex", "--json").json["spans"]) == 2


def test_without_tokens_foreign_hosts_and_cross_site_writes_are_refused(client, store):
    assert send(client, refund_task()).status_code == 200
    (task,) = store.find()
    for route in server.ROUTES:
        for host in ("rebound.example", "127.0.0.1.example:80", "[::"):
            assert ask(client, route, task, headers={"host": host}).status_code == 403, route
        for headers in ({"origin": "http://localhost:1"}, {"origin": "null"}, {"sec-fetch-site": "same-site"}):
            assert (ask(client, route, task, headers=headers).status_code == 403) == (route.method == "POST"), route
    assert client.post("/v1/logs", json={}, headers={"origin": str(client.base_url)}).status_code == 200
    assert client.get("/healthz", headers={"host": "localhost:4319"}).status_code == 200


def test_without_tokens_the_server_will_not_listen_beyond_loopback(cli):
    result = cli("serve", "--host", "0.0.0.0")
    assert result.status == 2 and "spanloom token create" in result.err


def test_tokens_are_hashed_and_take_effect_in_a_running_server(client, cli, db, store):
    secret = cli("token", "create", "--role", "admin", "--name", "ops").out.strip()
    assert secret.encode() not in stored_bytes(db)
    assert [row["name"] for row in cli("token", "list", "--json").json] == ["ops"]
    assert "already a token named ops" in cli("token", "create", "--role", "read", "--name", "ops").err
    assert [client.get("/api/audit", headers=bearer(each)).status_code for each in (None, secret)] == [401, 200]
    cli("token", "revoke", "ops")
    assert [client.get("/api/audit", headers=bearer(each)).status_code for each in (None, secret)] == [401, 401]


def test_a_browser_signs_in_and_out(client, store):
    name, secret = tokens.create(store, "admin")
    asked = client.get("/api/audit?a=1", headers=HTML)
    assert asked.status_code == 401 and 'name="next" value="/api/audit?a=1"' in asked.text
    assert "<i>" not in client.get("/sign-in", params={"next": '"><i>'}).text
    for wrong in ("wrong", token(store, "ingest")):
        assert client.post("/sign-in", data={"token": wrong}).status_code == 401
    for then, expected in (("//other.example", "/"), ("/\\other.example", "/"), ("/api/audit?a=1", "/api/audit?a=1")):
        reply = client.post("/sign-in", data={"token": f" {secret}\n", "next": then})
        assert (reply.status_code, reply.headers["location"]) == (303, expected)
    cookie = reply.headers["set-cookie"]
    assert "HttpOnly" in cookie and "SameSite=lax" in cookie and secret not in cookie
    assert client.get("/api/audit").status_code == 200
    client.post("/sign-out")
    assert client.get("/api/audit", headers={"cookie": cookie.partition(";")[0]}).status_code == 401
    client.post("/sign-in", data={"token": secret})
    tokens.revoke(store, name)
    assert client.get("/api/audit").status_code == 401


def test_a_store_that_has_had_tokens_stays_locked_until_its_owner_opens_it(db, store, cli):
    name, _ = tokens.create(store, "read")
    assert f"there is still {name}" in cli("token", "unlock").err
    cli("token", "revoke", name)
    with serving(db) as restarted:
        assert restarted.get("/tasks").status_code == send(restarted, refund_task()).status_code == 401
    assert cli("token", "unlock").status == 0
    with serving(db) as restarted:
        assert restarted.get("/tasks").status_code == 200


def test_a_sign_in_outlasts_its_server(db, store):
    secret = token(store, "read")
    with serving(db) as first:
        cookie = first.post("/sign-in", data={"token": secret}).headers["set-cookie"].partition(";")[0]
    assert cookie.partition("=")[2].encode() not in stored_bytes(db)
    with serving(db) as second:
        assert second.get("/tasks", headers={"cookie": cookie}).status_code == 200
        store.connection.execute("UPDATE sign_ins SET expires_ns = :now", now=time.time_ns())
        assert second.get("/tasks", headers={"cookie": cookie}).status_code == 401


def test_a_secret_from_the_environment_can_be_set_again_and_replaced(client, cli, monkeypatch):
    def create(secret):
        monkeypatch.setenv("SECRET", secret)
        return cli("token", "create", "--role", "read", "--name", "ci", "--from-env", "SECRET")

    assert "32 or more" in create("short").err
    old, new = "a" * 32, "b" * 32
    for given, statuses in ((old, [200, 401]), (old, [200, 401]), (new, [401, 200])):
        done = create(given)
        assert done.status == 0 and given not in done.out + done.err
        assert [client.get("/tasks", headers=bearer(each)).status_code for each in (old, new)] == statuses
