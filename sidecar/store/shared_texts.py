"""Text that many answers repeat, stored once: prompts, and the history of conversations.

It is kept in chains of pieces. A piece names the one before it, and an answer names only the last
piece of each of its chains, so conversations that begin alike share their first pieces.

A writer locks the piece that it builds on, and never waits: if that piece is being deleted, or
another writer is just adding it, it stores a copy. Whoever drops a reference notes that in the
same transaction, and `delete_unused` then looks at the piece.
"""

import hashlib
import secrets
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import count
from typing import Any

from sqlalchemy import (
    BigInteger,
    Column,
    ColumnElement,
    Connection,
    Index,
    LargeBinary,
    Select,
    Table,
    Text,
    bindparam,
    func,
    or_,
    select,
)

from sidecar.store.batches import append, in_list
from sidecar.store.database import lock
from sidecar.store.packing import pack, unpack
from sidecar.store.tables import CHAINS, Serial, answer_texts, metadata, partial_index

Chain = Sequence[bytes]

shared_texts = Table(
    "shared_texts",
    metadata,
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    Column("parent", BigInteger),
    Column("digest", Text, nullable=False),  # Of its chain, up to and including it.
    Column("body", LargeBinary, nullable=False),
    Index("shared_texts_by_digest", "digest"),
    partial_index("shared_texts_by_parent", "parent", where="parent IS NOT NULL"),
)

# Pieces that have lost a reference, and may have no other.
released_texts = Table(
    "released_texts",
    metadata,
    Column("number", Serial, primary_key=True),
    Column("piece", BigInteger, nullable=False),
)

_C = shared_texts.c
_NAMED = in_list(_C.id, "ids")
_BY_DIGEST = (
    select(_C.digest, func.min(_C.id)).where(in_list(_C.digest, "digests")).group_by(_C.digest)
)
_HOLD = select(_C.id).where(_NAMED).with_for_update(read=True, key_share=True, skip_locked=True)


def _in_their_chains() -> ColumnElement[bool]:
    """The named pieces, and all that come before them."""
    first, step = shared_texts.alias("named"), shared_texts.alias("step")
    found = select(first.c.id).where(in_list(first.c.id, "ids")).cte("found", recursive=True)
    # A subquery, since for a join the planner may read the whole table at each step.
    parent = select(step.c.parent).where(step.c.id == found.c.id).scalar_subquery()
    found = found.union(select(parent).where(found.c.id.is_not(None)))
    return _C.id.in_(select(found.c.id))


def _naming(column: ColumnElement[int]) -> Select[Any]:
    """In this form PostgreSQL takes the index. Given `=`, it may expect any row to match."""
    matches = select(column).where(column.between(_C.id, _C.id)).order_by(column)
    return matches.correlate(shared_texts)


_IS_NAMED = or_(
    *(_naming(answer_texts.c[name]).limit(1).scalar_subquery().is_not(None) for name in CHAINS)
)
_FOLLOWING = _naming(shared_texts.alias("child").c.parent).limit(bindparam("most"))
_CHILDREN = select(func.count()).select_from(_FOLLOWING.subquery()).scalar_subquery()
_LOAD = select(_C.id, _C.parent, _C.body).where(_in_their_chains())
_LOOSE_ENDS = select(_C.id).where(_NAMED, ~_IS_NAMED, _CHILDREN == 0)
_USES = select(_C.id, _C.parent, _IS_NAMED, _CHILDREN).where(_in_their_chains())


def keep(connection: Connection, chains: Sequence[tuple[str, Chain]]) -> list[int]:
    """Store what is new in each chain of a service, and give the id of its last piece."""
    if not chains:
        return []
    digests = [_digests(service, chain) for service, chain in chains]
    known, rows = _hold_longest(connection, digests), []
    fresh_ids = count(secrets.randbits(62))
    for (_, chain), keys in zip(chains, digests, strict=True):
        start = _known_length(keys, known)
        for place in range(start, len(keys)):
            parent = known[keys[place - 1]] if place else None
            known[keys[place]] = new = next(fresh_ids)
            body = pack(chain[place])
            rows.append({"id": new, "parent": parent, "digest": keys[place], "body": body})
    append(connection, shared_texts, rows)
    return [known[keys[-1]] for keys in digests]


def load(connection: Connection, ends: Collection[int]) -> dict[int, list[bytes]]:
    """The chains that end in these pieces. One that has just been deleted is left out."""
    rows = connection.execute(_LOAD, {"ids": ends}) if ends else ()
    pieces = {key: (parent, unpack(body)) for key, parent, body in rows}
    chains = {}
    for end in pieces.keys() & ends:
        chain, key = [], end
        while key is not None:
            key, body = pieces[key]
            chain.append(body)
        chains[end] = chain[::-1]
    return chains


def release(connection: Connection, ends: Iterable[int]) -> None:
    if rows := [{"piece": key} for key in set(ends)]:
        append(connection, released_texts, rows)


def delete_unused(connection: Connection, limit: int) -> bool:
    """Delete the released pieces that no answer leads to. Says whether more may be waiting."""
    # Two at once could each keep a piece for the sake of one that the other deletes.
    lock(connection, "duty", ["shared texts"])
    number = released_texts.c.number
    taken = released_texts.delete().where(number.in_(select(number).order_by(number).limit(limit)))
    released = connection.scalars(taken.returning(released_texts.c.piece)).all()
    ends = connection.scalars(_LOOSE_ENDS, {"ids": released, "most": 1}).all() if released else ()
    if unused := _unused(connection, ends):
        if connection.dialect.name != "sqlite":
            # This waits for the writers that hold one, so the second look sees their answers.
            connection.execute(select(_C.id).where(_NAMED).with_for_update(), {"ids": unused})
            unused &= _unused(connection, ends)
        connection.execute(shared_texts.delete().where(_NAMED), {"ids": unused})
    return len(released) == limit


def _unused(connection: Connection, ends: Collection[int]) -> set[int]:
    """Those pieces of these chains from which no other chain and no answer goes on."""
    keys = {"ids": ends, "most": len(ends) + 1}
    rows = connection.execute(_USES, keys).all() if ends else []
    parents: dict[int, Any] = {key: parent for key, parent, _, _ in rows}
    followers, unused = Counter(parents.values()), set(parents)
    for key, _, is_named, children in rows:
        used = key if is_named or children > followers[key] else None
        while used in unused:
            unused.remove(used)
            used = parents[used]
    return unused


def _hold_longest(connection: Connection, digests: Sequence[list[str]]) -> dict[str, int]:
    """Lock the last stored piece of each chain, which keeps those before it too."""
    wanted = {key for keys in digests for key in keys}
    stored: dict[str, int] = dict(connection.execute(_BY_DIGEST, {"digests": wanted}).all())
    last = {keys[length - 1] for keys in digests if (length := _known_length(keys, stored))}
    ids = [stored[key] for key in last]
    held = set(connection.scalars(_HOLD, {"ids": ids})) if ids else set()
    return {key: stored[key] for key in last if stored[key] in held}


def _known_length(keys: Sequence[str], known: Collection[str]) -> int:
    return next((length for length in range(len(keys), 0, -1) if keys[length - 1] in known), 0)


def _digests(service: str, chain: Chain) -> list[str]:
    running, found = hashlib.sha256(f"{service}\0".encode()), []
    for piece in chain:
        running.update(piece)
        found.append(running.hexdigest()[:32])
    return found
