"""Changes the capture entries of a policy file, and nothing else in it."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

import tomlkit
from tomlkit.items import AoT, Comment, Table

from spanloom.core.errors import UserError
from spanloom.policy.file import parse, read_text
from spanloom.policy.model import Capture, pseudonym

LOCK_SECONDS = 10.0


def switch_on(path: Path, entry: Capture) -> None:
    """Add an entry, in place of any for the same id."""
    _edit(path, entry.kind, entry.id, entry)


def switch_off(path: Path, kind: str | None, name: str | None) -> list[Capture]:
    """Remove the entries for an id, or all of them, and return those that were in force."""
    return _edit(path, kind, name, None)


def _edit(path: Path, kind: str | None, name: str | None, new: Capture | None) -> list[Capture]:
    path = path.resolve()  # a link stays a link
    with _locked(path):
        text = read_text(path) if new is None or path.exists() else ""
        entries, now = parse(text, path).capture, time.time()
        named = [entry for entry in entries if name is None or (entry.kind == kind and _same(entry.id, name))]
        newline = "\r\n" if "\r\n" in text else "\n"
        document = tomlkit.parse(text.replace("\r\n", "\n").rstrip("\n") + "\n" if text.strip() else "")
        for index, entry in reversed(list(enumerate(entries))):
            if entry.expires <= now or entry in named:
                _remove(document["capture"], index)
        edited = tomlkit.dumps(document)
        if new:
            fields = {new.kind: new.id, "expires": datetime.fromtimestamp(new.expires, UTC)}
            if isinstance(inline := document.get("capture"), list) and not isinstance(inline, AoT):
                inline.append(fields)
                edited = tomlkit.dumps(document)
            else:
                edited = (edited.rstrip("\n") + "\n\n" + tomlkit.dumps({"capture": [fields]})).lstrip("\n")
        edited = edited.replace(_REMOVED, "").rstrip("\n").replace("\n", newline) + newline
        parse(edited, path)  # never write what running processes would refuse
        _replace(path, edited)
    return [entry for entry in named if entry.expires > now]


def _same(one: str, other: str) -> bool:
    return one == other or pseudonym(one) == other or one == pseudonym(other)


_REMOVED = "[[capture]]\nremoved = true\n"


def _remove(entries: object, index: int) -> None:
    """Comment lines below an entry belong to what follows it, so an emptied shell holds them until the dump."""
    assert isinstance(entries, list)
    table = entries[index]
    if not isinstance(table, Table):
        del entries[index]
        return
    shell = tomlkit.table()
    shell["removed"] = True
    for _, item in table.value.body:
        if isinstance(item, Comment):
            shell.add(item)
    entries[index] = shell


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """One editor at a time. Making a folder is atomic on every system, network drives included."""
    lock, deadline = _lock_of(path), time.monotonic() + LOCK_SECONDS
    path.parent.mkdir(parents=True, exist_ok=True)
    while True:
        with suppress(FileExistsError):
            lock.mkdir(mode=0o700)
            break
        if time.monotonic() > deadline:
            raise UserError(f"another command is editing {path}; if none is running, remove the folder {lock}")
        time.sleep(0.02)
    try:
        yield
    finally:
        (lock / path.name).unlink(missing_ok=True)
        lock.rmdir()


def _lock_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.lock")


def _replace(path: Path, text: str) -> None:
    draft = _lock_of(path) / path.name
    with draft.open("wb") as file:
        file.write(text.encode())
        file.flush()
        os.fsync(file.fileno())
    if path.exists():  # the service may run as another user, who must still be able to read it
        old = path.stat()
        draft.chmod(old.st_mode)
        if hasattr(os, "chown"):
            with suppress(PermissionError):
                os.chown(draft, old.st_uid if os.geteuid() == 0 else -1, old.st_gid)
    draft.replace(path)
