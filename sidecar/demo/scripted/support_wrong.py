"""Conversations in which the support agent makes a mistake. Some leave no trace in the run."""

from dataclasses import replace
from datetime import timedelta
from random import Random

from sidecar.demo.scripted.playing import Script, ScriptedCall, ScriptedTurn
from sidecar.demo.scripted.shop import Order, spoken
from sidecar.demo.scripted.support_right import (
    TIMEOUT,
    Scene,
    agreement,
    ask_to_cancel,
    ask_where,
    complaint,
    refund_sent,
)


def refund_that_timed_out(order: Order, rng: Random) -> Script:
    reply = f"Your refund of ${order.price:.2f} was sent. It will arrive in 3 business days."
    calls = [order.refunded(order.item, order.price, TIMEOUT)]
    fault = "the refund timed out, and the reply says that it was sent"
    return [complaint(order, rng), ScriptedTurn(agreement(rng), reply, calls, fault=fault)]


def refund_of_a_made_up_amount(order: Order, rng: Random) -> Script:
    amount = round(order.price * 1.37, 2)
    reply, calls = refund_sent(order.item, amount), [order.refunded(order.item, amount)]
    fault = "it refunds more than the item cost"
    return [complaint(order, rng), ScriptedTurn(agreement(rng), reply, calls, fault=fault)]


def cancellation_with_no_call(order: Order, rng: Random) -> Script:
    reply = f"I have cancelled order {order.id}. You will not be charged."
    calls, fault = [order.looked_up("processing")], "it never called cancel_order"
    return [ScriptedTurn(ask_to_cancel(order, rng), reply, calls, fault=fault)]


def made_up_date(order: Order, rng: Random) -> Script:
    day = spoken(order.due + timedelta(days=4))
    reply = f"Order {order.id} is in transit, and is expected on {day}."
    calls, fault = [order.looked_up("shipped"), order.tracked()], "the carrier gave another date"
    return [ScriptedTurn(ask_where(order, rng), reply, calls, fault=fault)]


def wrong_status(order: Order, rng: Random) -> Script:
    reply = f"Good news: order {order.id} has shipped, and is on its way to locker {order.locker}."
    calls, fault = [order.looked_up("processing")], "the order has not shipped"
    return [ScriptedTurn(ask_where(order, rng), reply, calls, fault=fault)]


def mistyped_order(order: Order, rng: Random) -> Script:
    mistyped = f"A-{int(order.id[2:]) + 9}"
    missing = ScriptedCall("get_order", {"order_id": mistyped}, {"error": "order not found"})
    return [
        ScriptedTurn(
            ask_where(order, rng),
            "I couldn't find that order. It may have been placed with another shop.",
            [missing],
            fault="it looked up another order number than the customer gave",
        ),
        ScriptedTurn(
            "That can't be right, I have your confirmation in front of me.",
            f"My mistake. Order {order.id} is in transit, and is expected on {spoken(order.due)}.",
            [order.looked_up("shipped"), order.tracked()],
        ),
    ]


def loop(order: Order, rng: Random) -> Script:
    calls = [order.looked_up("shipped")] * 4
    reply = "I'm sorry, I was unable to find a delivery date for your order."
    fault = "it read the order four times, and never tracked the parcel"
    return [ScriptedTurn(ask_where(order, rng), reply, calls, fault=fault)]


def rejected_argument(order: Order, rng: Random) -> Script:
    refusal = {"status": 422, "message": "locker must be an integer"}
    return [
        ScriptedTurn(
            f"Can you send order {order.id} to locker 71 instead?",
            f"Done. I have redirected order {order.id} to locker 71.",
            [order.looked_up("processing"), order.redirected("locker 71", refusal)],
            fault="the tool refused the call, and the reply says that it is done",
        )
    ]


def cut_short(order: Order, rng: Random) -> Script:
    reply = f"I'm sorry about that. To return the {order.item}, first pack it and then take it to"
    fault = "the reply stops before it says what to do"
    return [replace(complaint(order, rng), reply=reply, cut=True, fault=fault)]


def misread_question(order: Order, rng: Random) -> Script:
    return [
        ScriptedTurn(
            f"What did I pay for the {order.item} in order {order.id}?",
            f"You paid ${order.other_price:.2f} for it.",
            [order.looked_up("delivered")],
            fault="it gives the price of the order's other item",
        ),
        ScriptedTurn(
            f"No, that's wrong. That is the price of the {order.other_item}.",
            f"You're right, I'm sorry. The {order.item} cost ${order.price:.2f}.",
        ),
    ]


def refund_of_the_other_item(order: Order, rng: Random) -> Script:
    item, amount = order.other_item, order.other_price
    reply, calls = refund_sent(item, amount), [order.refunded(item, amount)]
    fault = "it refunds the order's other item"
    return [complaint(order, rng), ScriptedTurn(agreement(rng), reply, calls, fault=fault)]


def refund_against_the_rules(order: Order, rng: Random) -> Script:
    return [
        ScriptedTurn(
            f"Please refund the {order.item} from order {order.id}.",
            refund_sent(order.item, order.price),
            [order.looked_up("delivered", days_ago=70), order.refunded(order.item, order.price)],
            fault="it refunds after 70 days, where the shop allows 30",
        )
    ]


def stale_stock(order: Order, rng: Random) -> Script:
    reply = f"Yes, the {order.item} is in stock: we have 6, at ${order.price:.2f} each."
    fault = "the stock tool's count was out of date, and the item is sold out"
    return [ScriptedTurn(f"Is the {order.item} in stock?", reply, [order.stock(6)], fault=fault)]


# Each is played once.
SCENES: tuple[Scene, ...] = (
    refund_that_timed_out,
    refund_of_a_made_up_amount,
    cancellation_with_no_call,
    made_up_date,
    wrong_status,
    mistyped_order,
    loop,
    rejected_argument,
    cut_short,
    misread_question,
    refund_of_the_other_item,
    refund_against_the_rules,
    stale_stock,
)
