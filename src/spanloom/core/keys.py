"""Hashes: keyed ones for private values, and plain ones for versions that must agree everywhere."""

import os
import tempfile
from contextlib import suppress
from functools import cache
from hashlib import blake2b, sha256
from pathlib import Path
from typing import Any

from spanloom import settings
from spanloom.core.frozen import dumps
from spanloom.core.guard import warn_once


def key_file() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state") / "spanloom" / "hash-key"


def _machine_key() -> bytes:
    """A key that this user's processes share, so that their pseudonyms agree."""
    fresh = os.urandom(32).hex().encode()
    try:
        path = key_file()
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=path.parent, buffering=0) as draft, suppress(FileExistsError):
                draft.write(fresh)
                os.link(draft.name, path)  # atomic: of several workers that start together, one wins
        return path.read_bytes().strip() or fresh
    except (OSError, RuntimeError):
        warn_once("hash key", "cannot keep a hash key; set SPANLOOM_HASH_KEY so that hashes agree between processes")
        return fresh


@cache
def _hasher(secret: str) -> blake2b:
    return blake2b(key=sha256(secret.encode() or _machine_key()).digest(), digest_size=8)


def keyed_hash(value: str | bytes) -> str:
    """16 hex digits that show two values to be equal, and allow no dictionary attack."""
    hasher = _hasher(settings.current().hash_key).copy()
    hasher.update(value.encode("utf-8", "replace") if isinstance(value, str) else value)
    return hasher.hexdigest()


def version_hash(value: bytes) -> str:
    """The version of a prompt or tool definition that declares none."""
    return sha256(value).hexdigest()[:8]


def tool_fingerprint(name: str, arguments: Any) -> str:
    return keyed_hash(dumps((name, arguments), sort_keys=True))


def query_fingerprint(query: Any) -> str:
    """Equal for texts that differ only in case and spacing."""
    return keyed_hash(" ".join(query.lower().split()) if isinstance(query, str) else dumps(query))
