import random
import threading
from concurrent.futures import ThreadPoolExecutor

from sqlalchemy import select

from sidecar.store import answers, shared_texts, texts
from sidecar.store.packing import unpack
from sidecar.store.tables import CHAINS, answer_texts
from sidecar.store.texts import NewText
from tests.support.databases import on_postgres, someone_waits
from tests.support.long_chats import LongChat
from tests.support.waiting import eventually


def add(context, connection, name, chain, column="history"):
    row = {"answer_id": name, "received_at": context.clock(), "size": 1, "body": b"{}"}
    texts.add(connection, [NewText(row, "shop", {column: chain})])


def chains(connection):
    rows = connection.execute(select(answer_texts.c.answer_id, *answer_texts.c[CHAINS])).all()
    ends = {name: next(filter(None, named)) for name, *named in rows}
    found = shared_texts.load(connection, set(ends.values()))
    return {name: found.get(end) for name, end in ends.items()}


def pieces(connection):
    return sorted(map(unpack, connection.scalars(select(shared_texts.shared_texts.c.body))))


def delete_unused(context, limit=100):
    more = True
    while more:
        with context.database.transaction() as connection:
            more = shared_texts.delete_unused(connection, limit)


def random_chain(rng):
    """Each piece spells its whole chain."""
    path = bytes(rng.choices(b"abc", [6, 2, 1], k=rng.randint(1, 6)))
    return [path[: length + 1] for length in range(len(path))]


def test_exactly_the_pieces_in_use_are_stored_and_each_once(context):
    rng, held = random.Random(1), {}
    for step in range(25):
        with context.database.transaction() as connection:
            for number in range(rng.randrange(8)):
                held[name := f"{step}-{number}"] = random_chain(rng)
                add(context, connection, name, held[name], rng.choice(CHAINS))
            gone = rng.sample(sorted(held), rng.randint(0, len(held)))
            texts.remove(connection, gone)
            held = {name: chain for name, chain in held.items() if name not in gone}
        delete_unused(context, limit=rng.choice([1, 2, 100]))
        with context.database.read() as connection:
            assert chains(connection) == held
            assert pieces(connection) == sorted({p for chain in held.values() for p in chain})


def released(context, chain):
    with context.database.transaction() as connection:
        add(context, connection, "old", chain)
        texts.remove(connection, ["old"])


@on_postgres
def test_a_piece_that_a_writer_builds_on_is_not_deleted(context):
    released(context, [b"a", b"b", b"c"])
    with ThreadPoolExecutor(1) as pool:
        with context.database.transaction() as writer:
            add(context, writer, "new", [b"a", b"b", b"d"])
            deleting = pool.submit(delete_unused, context)
            eventually(lambda: someone_waits(context))
        deleting.result()

    with context.database.read() as connection:
        assert chains(connection) == {"new": [b"a", b"b", b"d"]}
        assert pieces(connection) == [b"a", b"b", b"d"]


@on_postgres
def test_a_writer_does_not_wait_for_a_piece_that_is_being_deleted(context):
    released(context, [b"a", b"b"])
    with context.database.transaction() as deleter:
        shared_texts.delete_unused(deleter, 100)
        with context.database.transaction() as writer:
            add(context, writer, "new", [b"a", b"b", b"c"])

    with context.database.read() as connection:
        assert chains(connection) == {"new": [b"a", b"b", b"c"]}
        assert pieces(connection) == [b"a", b"b", b"c"]


@on_postgres
def test_writers_removers_and_deleters_at_once_lose_nothing_and_leave_nothing(context):
    done = threading.Event()

    def write(name):
        rng = random.Random(name)
        for _ in range(25):
            chain = random_chain(rng)
            with context.database.transaction() as connection:
                add(context, connection, name, chain)
            with context.database.transaction() as connection:
                own = select(answer_texts.c.history).where(answer_texts.c.answer_id == name)
                end = connection.scalar(own)
                assert shared_texts.load(connection, [end]) == {end: chain}
                texts.remove(connection, [name])

    def delete():
        while not done.is_set():
            delete_unused(context, limit=2)

    with ThreadPoolExecutor(5) as pool:
        deleters = [pool.submit(delete) for _ in range(2)]
        try:
            list(pool.map(write, "xyz"))
        finally:
            done.set()
        for each in deleters:
            each.result()
    delete_unused(context)

    with context.database.read() as connection:
        assert pieces(connection) == []


def test_a_reader_that_retention_overtakes_gets_the_answer_without_text(context, api, monkeypatch):
    api.post("/v1/answers", json=LongChat("ada", 3).record(2)).raise_for_status()
    load = shared_texts.load

    def load_too_late(connection, ends):
        with context.database.transaction() as other:
            texts.remove(other, ["ada2"])
        delete_unused(context)
        return load(connection, ends)

    monkeypatch.setattr(shared_texts, "load", load_too_late)
    with context.database.read() as connection:
        turn = answers.get(connection, "ada2").turn

    assert (turn.text_removed, turn.question, turn.request) == (True, None, None)
