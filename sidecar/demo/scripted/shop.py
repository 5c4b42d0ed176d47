"""The made-up camping shop that the support agent serves: its orders and its tools."""

import random
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any

from sidecar.demo.scripted.playing import ScriptedCall
from sidecar.domain.chat import ToolDefinition

INSTRUCTIONS = (
    "You are the support agent of a camping shop. Look an order up before you act on it. "
    "An order can be cancelled or redirected until it has shipped. Items can be refunded for "
    "30 days after delivery. Today is 2026-03-16."
)

_TODAY = date(2026, 3, 16)
_PRICES = {
    "tent": 189.0,
    "sleeping bag": 74.5,
    "stove": 42.9,
    "headlamp": 24.0,
    "backpack": 96.0,
    "water filter": 38.5,
    "hammock": 55.0,
    "rain jacket": 119.0,
}


def _tool(name: str, description: str, **fields: dict[str, Any]) -> ToolDefinition:
    schema = {"type": "object", "properties": fields, "required": list(fields)}
    return ToolDefinition(name, description, schema)


_TEXT = {"type": "string"}
TOOLS = (
    _tool("get_order", "An order's items and status.", order_id=_TEXT),
    _tool("track_parcel", "Where a parcel is.", tracking_code=_TEXT),
    _tool("check_stock", "Whether an item is in stock.", item=_TEXT),
    _tool("refund_item", "Refunds an item.", order_id=_TEXT, item=_TEXT, amount={"type": "number"}),
    _tool("cancel_order", "Cancels an order that has not shipped.", order_id=_TEXT),
    _tool("change_locker", "Redirects an order.", order_id=_TEXT, locker={"type": "integer"}),
)


@dataclass(frozen=True)
class Order:
    """It has two items, and the customer's question is about the first."""

    id: str
    item: str
    other_item: str
    tracking_code: str
    locker: int
    days: int  # Until it arrives, or since it did.

    @property
    def price(self) -> float:
        return _PRICES[self.item]

    @property
    def other_price(self) -> float:
        return _PRICES[self.other_item]

    @property
    def due(self) -> date:
        return _TODAY + timedelta(days=self.days)

    def looked_up(self, status: str, days_ago: int | None = None) -> ScriptedCall:
        items = [{"item": name, "price": _PRICES[name]} for name in (self.item, self.other_item)]
        result = {"order_id": self.id, "status": status, "items": items, "locker": self.locker}
        if status == "shipped":
            result["tracking_code"] = self.tracking_code
        if status == "delivered":
            result["delivered_on"] = str(_TODAY - timedelta(days=days_ago or self.days))
        return ScriptedCall("get_order", {"order_id": self.id}, result)

    def tracked(self, result: Any = None) -> ScriptedCall:
        found = {"status": "in transit", "expected_on": str(self.due)}
        arguments = {"tracking_code": self.tracking_code}
        return ScriptedCall("track_parcel", arguments, result or found)

    def refunded(self, item: str, amount: float, result: Any = None) -> ScriptedCall:
        arguments = {"order_id": self.id, "item": item, "amount": amount}
        done = {"status": "refunded", "amount": amount, "business_days": 5}
        return ScriptedCall("refund_item", arguments, result or done)

    def cancelled(self) -> ScriptedCall:
        return ScriptedCall("cancel_order", {"order_id": self.id}, {"status": "cancelled"})

    def redirected(self, locker: int | str, result: Any = None) -> ScriptedCall:
        arguments = {"order_id": self.id, "locker": locker}
        return ScriptedCall("change_locker", arguments, result or arguments)

    def stock(self, count: int) -> ScriptedCall:
        result = {"item": self.item, "in_stock": count, "price": self.price}
        return ScriptedCall("check_stock", {"item": self.item}, result)


def new_order(rng: random.Random) -> Order:
    item, other = rng.sample(sorted(_PRICES), 2)
    code = f"TRK{rng.randrange(10**6, 10**7)}"
    return Order(
        f"A-{rng.randrange(1000, 9999)}",
        item,
        other,
        code,
        rng.randrange(10, 60),
        rng.randrange(2, 9),
    )


def spoken(day: date) -> str:
    return f"{day:%B} {day.day}"
