"""Caps over a sliding window, shared by all workers. The ledger holds sums for slots of time."""

from collections.abc import Mapping
from datetime import UTC, datetime

from msgspec import Struct
from sqlalchemy import BigInteger, Column, Connection, Table, Text, delete, select

from sidecar.store.database import insert, lock
from sidecar.store.tables import metadata

ledger = Table(
    "budget_ledger",
    metadata,
    Column("name", Text, primary_key=True),
    Column("slot", BigInteger, primary_key=True),  # Its start, in seconds since 1970.
    Column("amount", BigInteger, nullable=False),
)


class Window(Struct, frozen=True):
    name: str
    seconds: int
    step: int

    def slot(self, now: datetime) -> int:
        return int(now.timestamp()) // self.step * self.step

    def expiry(self, slot: int) -> datetime:
        """A slot counts until all of it has left the window, so no window is ever over its cap."""
        return datetime.fromtimestamp(slot + self.step + self.seconds, UTC)


TOKENS = Window("tokens", seconds=3600, step=10)
REQUESTS = Window("requests", seconds=60, step=1)


def reserve(
    connection: Connection, window: Window, amount: int, cap: int, now: datetime
) -> datetime | None:
    """Book an amount and give None; or, if it would pass the cap, say when it will fit.

    The amount must not be above the cap.
    """
    slots = _lock_slots(connection, window, now)
    excess = sum(slots.values()) + amount - cap
    if excess <= 0:
        _add(connection, window, window.slot(now), amount)
        return None
    for slot, booked in slots.items():
        excess -= booked
        if excess <= 0:
            return window.expiry(slot)
    raise ValueError(f"{amount} {window.name} can never fit in a cap of {cap}")


def true_up(
    connection: Connection, window: Window, reserved: Mapping[int, int], spent: int, now: datetime
) -> None:
    """Replace reservations, given by slot, with what was really spent."""
    slots = _lock_slots(connection, window, now)
    for slot, amount in reserved.items():
        if slot in slots:
            _add(connection, window, slot, -amount)
    if spent:
        _add(connection, window, window.slot(now), spent)


def used(connection: Connection, window: Window, now: datetime) -> int:
    """What is spent or reserved in the window that ends now."""
    return sum(_slots(connection, window, now).values())


def _first_slot(window: Window, now: datetime) -> int:
    return window.slot(now) - window.seconds


def _slots(connection: Connection, window: Window, now: datetime) -> dict[int, int]:
    query = select(ledger.c.slot, ledger.c.amount).where(
        ledger.c.name == window.name, ledger.c.slot >= _first_slot(window, now)
    )
    return {row.slot: row.amount for row in connection.execute(query.order_by(ledger.c.slot))}


def _lock_slots(connection: Connection, window: Window, now: datetime) -> dict[int, int]:
    lock(connection, "budget", [window.name])
    connection.execute(
        delete(ledger).where(ledger.c.name == window.name, ledger.c.slot < _first_slot(window, now))
    )
    return _slots(connection, window, now)


def _add(connection: Connection, window: Window, slot: int, amount: int) -> None:
    statement = insert(connection, ledger).values(name=window.name, slot=slot, amount=amount)
    connection.execute(
        statement.on_conflict_do_update(
            index_elements=["name", "slot"], set_={"amount": ledger.c.amount + amount}
        )
    )
