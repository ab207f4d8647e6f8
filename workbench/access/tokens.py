"""Access tokens. The store holds only their hashes."""

import re
import secrets
import time
from hashlib import sha256
from typing import Final, Literal, NamedTuple, cast, get_args

from spanloom.core.errors import UserError
from spanloom.workbench.store.core import Store
from spanloom.workbench.store.model import DEFAULT_TENANT
from spanloom.workbench.store.queries import access
from spanloom.workbench.store.queries.access import Token

Role = Literal["ingest", "read", "review", "admin"]
ROLES: Final[tuple[Role, ...]] = get_args(Role)
_INCLUDES: dict[Role, tuple[Role, ...]] = {
    "ingest": ("ingest",),
    "read": ("read",),
    "review": ("read", "review"),
    "admin": ROLES,
}
_MIN_SECRET = 32


class Caller(NamedTuple):
    name: str
    role: Role
    tenant: str | None  # None is every tenant, which no token has

    def may(self, role: Role) -> bool:
        return role in _INCLUDES[self.role]


LOCAL = Caller("local", "admin", None)
"""Whoever reaches a server that has no tokens."""


def digest(secret: str) -> str:
    # A token is long and random, so a slow or salted hash would add nothing.
    return sha256(secret.strip().encode("utf-8", "replace")).hexdigest()


def checked_name(text: str, what: str) -> str:
    if not re.fullmatch(r"\w[\w.@:/ -]{0,99}", text) or text != text.strip():
        raise UserError(f"{text!r} cannot be {what}; use up to 100 letters, digits and . @ : / _ -")
    return text


def create(
    store: Store, role: Role, tenant: str = DEFAULT_TENANT, name: str | None = None, secret: str | None = None
) -> tuple[str, str]:
    """A new token's name and secret. The secret cannot be shown again.

    With a secret of the owner's making, it can be repeated, and a new secret replaces the one of that name.
    """
    name = checked_name(name or f"{role}-{secrets.token_hex(4)}", "a token's name")
    token, is_given = Token(name, role, checked_name(tenant, "a tenant"), time.time_ns()), secret is not None
    secret = f"spanloom_{secrets.token_hex(32)}" if secret is None else secret.strip()
    if not re.fullmatch(f"[!-~]{{{_MIN_SECRET},}}", secret):
        raise UserError(f"a secret needs {_MIN_SECRET} or more random ASCII characters; try `openssl rand -hex 32`")
    with store.transaction():
        named, same = access.token_named(store, name), access.token_with(store, digest(secret))
        if named and not (is_given and (named.role, named.tenant) == (role, tenant)):
            raise UserError(f"there is already a token named {name}; revoke it or choose another name")
        if same and same != named:
            raise UserError(f"the token {same.name} has that secret already")
        if not same:
            access.remove_token(store, name)
            access.add_token(store, token, digest(secret))
            access.set_locked(store, True)
            store.audit("token", f"{'replaced' if named else 'created'} {name} ({role})", tenant)
    return name, secret


def revoke(store: Store, name: str) -> None:
    with store.transaction():
        if not (token := access.token_named(store, name)):
            raise UserError(f"there is no token named {name}; `spanloom token list` shows the names")
        access.remove_token(store, name)
        store.audit("token", f"revoked {name}", token.tenant)


def unlock(store: Store) -> None:
    """A store that has had tokens needs one until its owner does this."""
    with store.transaction():
        if left := access.tokens(store):
            raise UserError(f"revoke every token first; there is still {left[0].name}")
        access.set_locked(store, False)
        store.audit("token", "unlocked the store")


def caller_of(token: Token | None) -> Caller | None:
    return Caller(token.name, cast(Role, token.role), token.tenant) if token else None
