"""Changes the capture entries of a policy file, and nothing else in it."""

import fcntl
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

import tomlkit
from tomlkit.items import AoT, Comment, Table

from spanloom.policy.file import parse, read_text
from spanloom.policy.model import Capture, pseudonym


def switch_on(path: Path, entry: Capture) -> None:
    """Add an entry, in place of any for the same id."""
    _edit(path, entry.kind, entry.id, entry)


def switch_off(path: Path, kind: str | None, name: str | None) -> list[Capture]:
    """Remove the entries for an id, or all of them, and return those that were in force."""
    return _edit(path, kind, name, None)


def _edit(path: Path, kind: str | None, name: str | None, new: Capture | None) -> list[Capture]:
    path = path.resolve()  # a link stays a link
    with _locked(path.parent):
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
def _locked(folder: Path) -> Iterator[None]:
    """One editor at a time. The lock is on the folder, because the file is replaced."""
    folder.mkdir(parents=True, exist_ok=True)
    handle = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(handle, fcntl.LOCK_EX)
        yield
    finally:
        os.close(handle)


def _replace(path: Path, text: str) -> None:
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".spanloom-") as folder:
        draft = Path(folder, path.name)
        with draft.open("wb") as file:
            file.write(text.encode())
            file.flush()
            os.fsync(file.fileno())
        if path.exists():  # the service may run as another user, who must still be able to read it
            old = path.stat()
            draft.chmod(old.st_mode)
            with suppress(PermissionError):
                os.chown(draft, old.st_uid if os.geteuid() == 0 else -1, old.st_gid)
        draft.replace(path)
