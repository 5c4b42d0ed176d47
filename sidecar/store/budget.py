"""Caps over a sliding window, shared by all workers. The ledger holds sums for slots of time."""

from collections.abc import Mapping
from datetime import UTC, datetime

from msgspec import Struct
from sqlalchemy import (
    BigInteger,
    Column,
    ColumnElement,
    Connection,
    Table,
    Text,
    delete,
    func,
    select,
    update,
)

from sidecar.store.database import insert, lock
from sidecar.store.tables import metadata

ledger = Table(
    "budget_ledger",
    metadata,
    Column("name", Text, primary_key=True),
    Column("slot", BigInteger, primary_key=True),  # Its start, in seconds since 1970.
    Column("spent", BigInteger, nullable=False),
    # A worker that dies leaves its reservation here: what it had spent of it is not known.
    Column("reserved", BigInteger, nullable=False),
)


class BudgetWindow(Struct, frozen=True):
    """A slot counts until all of it has left the window, so no stretch is ever over the cap."""

    name: str
    seconds: int
    step: int

    def slot(self, now: datetime) -> int:
        return int(now.timestamp()) // self.step * self.step


TOKENS = BudgetWindow("tokens", seconds=3600, step=10)
REQUESTS = BudgetWindow("requests", seconds=60, step=1)


def reserve(
    connection: Connection, window: BudgetWindow, amount: int, cap: int, now: datetime
) -> bool:
    """Set an amount aside in the slot of `now`, unless that would pass the cap."""
    if fits := _fits(connection, window, amount, cap, now):
        _add(connection, window, now, reserved=amount)
    return fits


def spend(
    connection: Connection, window: BudgetWindow, amount: int, cap: int, now: datetime
) -> bool:
    """Book an amount that is known in advance, unless that would pass the cap."""
    if fits := _fits(connection, window, amount, cap, now):
        _add(connection, window, now, spent=amount)
    return fits


def book(connection: Connection, window: BudgetWindow, amount: int, now: datetime) -> None:
    """Note an amount in a window that has no cap of its own."""
    _forget_old(connection, window, now)
    _add(connection, window, now, spent=amount)


def ahead_of_pace(
    connection: Connection, window: BudgetWindow, per_second: float, now: datetime
) -> float:
    """How much of the window's spending a steady pace has not yet paid off. Idling saves none."""
    query = select(ledger.c.slot, ledger.c.spent + ledger.c.reserved).where(_current(window, now))
    ahead, since = 0.0, 0
    for slot, amount in connection.execute(query.order_by(ledger.c.slot.desc())):
        since += amount
        ahead = max(ahead, since - per_second * max(window.slot(now) - slot, 0))
    return ahead


def correct_reservation(
    connection: Connection,
    window: BudgetWindow,
    reserved: Mapping[int, int],
    spent: int,
    now: datetime,
) -> None:
    """Replace reservations, given by slot, with what was really spent."""
    lock(connection, "budget", [window.name])
    for slot, amount in reserved.items():
        row = (ledger.c.name == window.name) & (ledger.c.slot == slot)
        connection.execute(update(ledger).where(row).values(reserved=ledger.c.reserved - amount))
    _add(connection, window, now, spent=spent)


def used(connection: Connection, window: BudgetWindow, now: datetime) -> int:
    """What is spent or reserved in the window that ends now."""
    total = select(func.sum(ledger.c.spent + ledger.c.reserved)).where(_current(window, now))
    return int(connection.scalar(total) or 0)


def earliest_room(
    connection: Connection, window: BudgetWindow, amount: int, cap: int, now: datetime
) -> datetime:
    """When an amount would fit at the soonest, if all that is reserved came back."""
    query = select(ledger.c.slot, ledger.c.spent).where(_current(window, now))
    rows = connection.execute(query.order_by(ledger.c.slot)).all()
    excess, when = sum(row.spent for row in rows) + amount - cap, now
    for row in rows:
        if excess <= 0:
            break
        excess -= row.spent
        when = datetime.fromtimestamp(row.slot + window.step + window.seconds, UTC)
    return when


def _current(window: BudgetWindow, now: datetime) -> ColumnElement[bool]:
    return (ledger.c.name == window.name) & (ledger.c.slot >= window.slot(now) - window.seconds)


def _fits(
    connection: Connection, window: BudgetWindow, amount: int, cap: int, now: datetime
) -> bool:
    lock(connection, "budget", [window.name])
    _forget_old(connection, window, now)
    return used(connection, window, now) + amount <= cap


def _forget_old(connection: Connection, window: BudgetWindow, now: datetime) -> None:
    connection.execute(delete(ledger).where(ledger.c.name == window.name, ~_current(window, now)))


def _add(
    connection: Connection,
    window: BudgetWindow,
    now: datetime,
    *,
    spent: int = 0,
    reserved: int = 0,
) -> None:
    row = {"name": window.name, "slot": window.slot(now), "spent": spent, "reserved": reserved}
    sums = {"spent": ledger.c.spent + spent, "reserved": ledger.c.reserved + reserved}
    statement = insert(connection, ledger).values(row)
    connection.execute(statement.on_conflict_do_update(index_elements=["name", "slot"], set_=sums))
