"""Tokens, sign-ins and periods of retention. They are the store owner's, not a tenant's."""

import time
from typing import NamedTuple

from spanloom.workbench.store.core import Store

_MAX_SIGN_INS = 1000  # of one token


class Token(NamedTuple):
    name: str
    role: str
    tenant: str
    created_ns: int


_TOKENS = "SELECT name, role, tenant, created_ns FROM tokens"


def identity(store: Store) -> str:
    """Random, and the same on each of the store's servers."""
    return str(store.connection.value("SELECT identity FROM state"))


def is_locked(store: Store) -> bool:
    return bool(store.connection.value("SELECT locked FROM state"))


def set_locked(store: Store, locked: bool) -> None:
    store.connection.execute("UPDATE state SET locked = :locked", locked=int(locked))


def tokens(store: Store) -> list[Token]:
    return [Token(*row) for row in store.connection.rows(f"{_TOKENS} ORDER BY tenant, name")]


def token_named(store: Store, name: str) -> Token | None:
    return _token(store, "name = :key", name)


def token_with(store: Store, digest: str) -> Token | None:
    return _token(store, "digest = :key", digest)


def token_signed_in(store: Store, digest: str) -> Token | None:
    """By the digest of a browser's cookie."""
    sign_in = f"SELECT token FROM sign_ins WHERE sign_ins.digest = :key AND expires_ns > {time.time_ns()}"
    return _token(store, f"digest = ({sign_in})", digest)


def _token(store: Store, where: str, key: str) -> Token | None:
    return next((Token(*row) for row in store.connection.rows(f"{_TOKENS} WHERE {where}", key=key)), None)


def add_token(store: Store, token: Token, digest: str) -> None:
    store.connection.insert("tokens", (*Token._fields, "digest"), [(*token, digest)])


def remove_token(store: Store, name: str) -> None:
    store.connection.execute("DELETE FROM sign_ins WHERE token IN (SELECT digest FROM tokens WHERE name = :n)", n=name)
    store.connection.execute("DELETE FROM tokens WHERE name = :name", name=name)


def add_sign_in(store: Store, digest: str, token: str, seconds: int) -> None:
    db, now = store.connection, time.time_ns()
    with store.transaction():
        newest = f"SELECT digest FROM sign_ins WHERE token = :token ORDER BY expires_ns DESC LIMIT {_MAX_SIGN_INS - 1}"
        too_old = f"expires_ns < :now OR token = :token AND digest NOT IN ({newest})"
        db.execute(f"DELETE FROM sign_ins WHERE {too_old}", now=now, token=token)
        db.insert("sign_ins", ("digest", "token", "expires_ns"), [(digest, token, now + seconds * 10**9)])


def remove_sign_in(store: Store, digest: str) -> None:
    store.connection.execute("DELETE FROM sign_ins WHERE digest = :digest", digest=digest)


def periods(store: Store) -> dict[str, tuple[float | None, float | None]]:
    """The seconds for content and for metadata, by tenant."""
    sql = "SELECT tenant, content_seconds, metadata_seconds FROM retention ORDER BY tenant"
    return {tenant: (content, metadata) for tenant, content, metadata in store.connection.rows(sql)}


def set_periods(store: Store, tenant: str, content: float | None, metadata: float | None) -> None:
    store.connection.execute("DELETE FROM retention WHERE tenant = :tenant", tenant=tenant)
    store.connection.insert(
        "retention", ("tenant", "content_seconds", "metadata_seconds"), [(tenant, content, metadata)]
    )


def owners(store: Store) -> list[str]:
    """The tenants that have a token or data."""
    sql = "SELECT tenant FROM tokens UNION SELECT owner FROM layouts UNION SELECT owner FROM outcomes"
    return sorted(owner for (owner,) in store.connection.rows(sql))
