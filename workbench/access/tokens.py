"""Access tokens. The file holds only their hashes."""

import re
import secrets
import sqlite3
import time
from hashlib import sha256
from typing import Final, Literal, NamedTuple, get_args

from spanloom.core.errors import UserError
from spanloom.workbench.store.core import Store
from spanloom.workbench.store.database import DEFAULT_TENANT

Role = Literal["ingest", "read", "review", "admin"]
ROLES: Final[tuple[Role, ...]] = get_args(Role)
_INCLUDES: dict[Role, tuple[Role, ...]] = {
    "ingest": ("ingest",),
    "read": ("read",),
    "review": ("read", "review"),
    "admin": ROLES,
}


class Caller(NamedTuple):
    name: str
    role: Role
    tenant: str | None  # None is every tenant, which no token has

    def may(self, role: Role) -> bool:
        return role in _INCLUDES[self.role]


LOCAL = Caller("local", "admin", None)
"""Whoever reaches a server that has no tokens."""


def digest(secret: str) -> str:
    # A token is 256 random bits, so a slow or salted hash would add nothing.
    return sha256(secret.strip().encode("utf-8", "replace")).hexdigest()


def checked_name(text: str, what: str) -> str:
    if not re.fullmatch(r"\w[\w.@:/ -]{0,99}", text) or text != text.strip():
        raise UserError(f"{text!r} cannot be {what}; use up to 100 letters, digits and . @ : / _ -")
    return text


def create(store: Store, role: Role, tenant: str = DEFAULT_TENANT, name: str | None = None) -> tuple[str, str]:
    """A new token's name and secret. The secret cannot be shown again."""
    name = checked_name(name or f"{role}-{secrets.token_hex(4)}", "a token's name")
    secret = f"spanloom_{secrets.token_hex(32)}"
    row = (name, digest(secret), role, checked_name(tenant, "a tenant"), time.time_ns())
    with store.transaction():
        if not store.unscoped.execute("INSERT OR IGNORE INTO tokens VALUES (?, ?, ?, ?, ?)", row).rowcount:
            raise UserError(f"there is already a token named {name}; revoke it or choose another name")
        store.audit("token", f"created {name} ({role})", tenant)
    return name, secret


def revoke(store: Store, name: str) -> None:
    with store.transaction():
        if not (token := store.unscoped.execute("SELECT tenant FROM tokens WHERE name = ?", (name,)).fetchone()):
            raise UserError(f"there is no token named {name}; `spanloom token list` shows the names")
        store.unscoped.execute("DELETE FROM tokens WHERE name = ?", (name,))
        store.audit("token", f"revoked {name}", token["tenant"])


def listing(store: Store) -> list[sqlite3.Row]:
    return store.unscoped.execute("SELECT name, role, tenant, created_ns FROM tokens ORDER BY tenant, name").fetchall()


def exist(store: Store) -> bool:
    return bool(store.unscoped.execute("SELECT 1 FROM tokens LIMIT 1").fetchall())


def holder(store: Store, hashed: str) -> Caller | None:
    rows = store.unscoped.execute("SELECT name, role, tenant FROM tokens WHERE digest = ?", (hashed,)).fetchall()
    return Caller(*rows[0]) if rows else None
