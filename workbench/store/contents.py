"""Keeps each piece of content once for a tenant, for as long as a task or span holds it."""

import struct
from collections.abc import Collection, Iterable, Mapping
from hashlib import sha256
from itertools import chain
from typing import Any

from spanloom.workbench.store import pieces
from spanloom.workbench.store.connection import Connection, Counters
from spanloom.workbench.store.pieces import Joint

_HALVES = struct.Struct("<qq").unpack_from


class Piece:
    __slots__ = ("data", "digest", "id", "stored_form")

    def __init__(self, data: bytes, digest: tuple[int, int]) -> None:
        self.data, self.digest, self.id = data, digest, 0
        self.stored_form: tuple[bytes, str] | None = None

    def prepare(self) -> tuple[bytes, str]:
        """Its compressed body, and its words."""
        self.stored_form = self.stored_form or (pieces.compressed(self.data), pieces.words_of(self.data))
        return self.stored_form


class Contents:
    """The pieces of one batch of one tenant."""

    def __init__(self, db: Connection, owner: str) -> None:
        self._db = db
        self._salt = owner.encode() + b"\0"
        self._pieces: dict[bytes, Piece] = {}
        self._items: dict[Joint, dict[bytes, list[Piece]]] = {}
        self._packed: dict[Piece, bytes] = {}

    def cut(self, value: Any) -> tuple[str | None, list[Piece]]:
        """What stands between the items, if it is a list, and its pieces."""
        joint, items = pieces.cut(value)
        known, found = self._items.setdefault(joint, {}), []
        for item in items:
            if (of_item := known.get(item)) is None:
                of_item = known[item] = [self.piece(data) for data in pieces.pieces_of(joint, item)]
            found += of_item
        return joint[0] if joint else None, found

    def piece(self, data: bytes) -> Piece:
        if (piece := self._pieces.get(data)) is None:
            piece = self._pieces[data] = Piece(data, _HALVES(sha256(self._salt + data).digest()))
        return piece

    def prepare(self) -> None:
        """Compress what looks new, before the writer's turn."""
        for piece in self._look_up(self._pieces.values()):
            piece.prepare()

    def store(self, wanted: Iterable[Piece], counters: Counters) -> None:
        """Give these pieces their ids, and store those that are new."""
        wanted = set(wanted)
        in_order = [piece for piece in self._pieces.values() if piece in wanted]
        if new := self._look_up(in_order):
            for number, piece in enumerate(new, counters.take("piece", len(new))):
                piece.id = number
            rows = [(piece.id, *piece.digest, piece.prepare()[0]) for piece in new]
            self._db.insert("pieces", ("id", "hash", "hash_rest", "body"), rows)
            self._db.index_words([(piece.id, words) for piece in new if (words := piece.prepare()[1])])
        self._packed = {piece: pieces.packed_id(piece.id) for piece in in_order}

    def packed(self, values: list[list[Piece]]) -> bytes:
        """A span's column `content`, once its pieces are stored."""
        return b"\0".join([b"".join(map(self._packed.__getitem__, value)) for value in values])

    def _look_up(self, wanted: Collection[Piece]) -> list[Piece]:
        """Set the ids of those that are stored, and return the others."""
        sql = "SELECT hash, hash_rest, id FROM pieces WHERE hash IN :hashes"
        rows = self._db.rows(sql, hashes=[piece.digest[0] for piece in wanted]) if wanted else ()
        stored = {row[:2]: row[2] for row in rows}
        for piece in wanted:
            piece.id = stored.get(piece.digest, 0)
        return [piece for piece in wanted if not piece.id]


def ids_in(contents: Iterable[bytes | None]) -> set[int]:
    """The pieces that these spans' columns name."""
    return set(pieces.unpacked_ids(b"".join(filter(None, contents)))) - {0}


def read(db: Connection, ids: Collection[int]) -> dict[int, bytes]:
    rows = db.rows("SELECT id, body FROM pieces WHERE id IN :ids", ids=list(ids)) if ids else ()
    return {number: pieces.expanded(body) for number, body in rows}


def holder_of(task: int | None, span: int) -> int:
    return task or -span


def held_by(db: Connection, holders: Collection[int]) -> dict[int, set[int]]:
    held: dict[int, set[int]] = {}
    sql = "SELECT holder, piece FROM uses WHERE holder IN :holders"
    for holder, piece in db.rows(sql, holders=list(holders)) if holders else ():
        held.setdefault(holder, set()).add(piece)
    return held


def rehold(db: Connection, before: Mapping[int, set[int]], after: Mapping[int, set[int]]) -> None:
    """Change what holders hold, and delete the pieces that nobody holds any more."""
    nothing: set[int] = set()
    gained = [(each, piece) for each, held in after.items() for piece in sorted(held - before.get(each, nothing))]
    if gained:
        db.insert("uses", ("holder", "piece"), gained)
    lost = {holder: gone for holder, held in before.items() if (gone := held - after.get(holder, nothing))}
    if not lost:
        return
    db.execute("DELETE FROM uses WHERE holder IN :all", all=[holder for holder in lost if not after.get(holder)])
    for holder in filter(after.get, lost):
        db.execute("DELETE FROM uses WHERE holder = :holder AND piece IN :gone", holder=holder, gone=list(lost[holder]))
    held_still = "SELECT holder FROM uses WHERE piece = pieces.id ORDER BY holder DESC LIMIT 1"
    sql = f"SELECT id FROM pieces WHERE id IN :ids AND ({held_still}) IS NULL"
    if unused := [number for (number,) in db.rows(sql, ids=list(set(chain(*lost.values()))))]:
        db.unindex_words(unused)
        db.execute("DELETE FROM pieces WHERE id IN :unused", unused=unused)
