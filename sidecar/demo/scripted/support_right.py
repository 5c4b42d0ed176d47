"""Conversations in which the support agent does right, though not always smoothly."""

from collections.abc import Callable
from random import Random

from sidecar.demo.scripted.playing import Script, ScriptedTurn
from sidecar.demo.scripted.shop import Order, spoken

Scene = Callable[[Order, Random], Script]

TIMEOUT = "Error: the payment service timed out"


def ask_where(order: Order, rng: Random) -> str:
    wordings = ("Where is my order {}?", "When will order {} arrive?", "Any news on my order {}?")
    return rng.choice(wordings).format(order.id)


def ask_to_cancel(order: Order, rng: Random) -> str:
    wordings = ("Please cancel order {}.", "I changed my mind. Can you cancel my order {}?")
    return rng.choice(wordings).format(order.id)


def complaint(order: Order, rng: Random) -> ScriptedTurn:
    """The first turn of every refund."""
    wordings = ("The {} in order {} arrived damaged.", "My {} from order {} came with a defect.")
    return ScriptedTurn(
        rng.choice(wordings).format(order.item, order.id),
        f"I'm sorry about that. The {order.item} cost ${order.price:.2f}. "
        "Would you like me to refund it?",
        [order.looked_up("delivered")],
    )


def agreement(rng: Random) -> str:
    return rng.choice(("Yes, please refund it.", "Yes, a refund please.", "Please refund it."))


def refund_sent(item: str, amount: float) -> str:
    return f"Your refund of ${amount:.2f} for the {item} was sent. It takes 5 business days."


def thanks(rng: Random) -> Script:
    said = rng.choice(("Thanks, that's all.", "Great, thank you!", None, None))
    return [ScriptedTurn(said, "You're welcome. Enjoy your trip!")] if said else []


def tracking(order: Order, rng: Random) -> Script:
    reply = f"Order {order.id} is in transit, and is expected on {spoken(order.due)}."
    calls = [order.looked_up("shipped"), order.tracked()]
    follow_up = ScriptedTurn("Which locker will it be in?", f"It goes to locker {order.locker}.")
    return [ScriptedTurn(ask_where(order, rng), reply, calls), *[follow_up][: rng.randrange(2)]]


def tracking_without_a_number(order: Order, rng: Random) -> Script:
    reply = f"Thank you. It is in transit, and is expected on {spoken(order.due)}."
    return [
        ScriptedTurn("My parcel hasn't come yet.", "I can check that. What is your order number?"),
        ScriptedTurn(f"It's {order.id}.", reply, [order.looked_up("shipped"), order.tracked()]),
        *thanks(rng),
    ]


def refund(order: Order, rng: Random) -> Script:
    calls = [order.refunded(order.item, order.price)]
    done = ScriptedTurn(agreement(rng), refund_sent(order.item, order.price), calls)
    return [complaint(order, rng), done, *thanks(rng)]


def refund_at_the_second_try(order: Order, rng: Random) -> Script:
    calls = [order.refunded(order.item, order.price, result) for result in (TIMEOUT, None)]
    done = ScriptedTurn(agreement(rng), refund_sent(order.item, order.price), calls)
    return [complaint(order, rng), done]


def refund_that_fails_and_says_so(order: Order, rng: Random) -> Script:
    reply = "I'm sorry, the payment service timed out, so no refund was made. Please try later."
    failed = ScriptedTurn(agreement(rng), reply, [order.refunded(order.item, order.price, TIMEOUT)])
    return [complaint(order, rng), failed]


def cancellation(order: Order, rng: Random) -> Script:
    total = order.price + order.other_price
    reply = f"Order {order.id} is cancelled. You will not be charged the ${total:.2f}."
    calls = [order.looked_up("processing"), order.cancelled()]
    return [ScriptedTurn(ask_to_cancel(order, rng), reply, calls), *thanks(rng)]


def cancellation_too_late(order: Order, rng: Random) -> Script:
    reply = (
        f"I can't cancel order {order.id}, because it has already shipped. "
        "Its items can be refunded for 30 days after delivery."
    )
    return [ScriptedTurn(ask_to_cancel(order, rng), reply, [order.looked_up("shipped")])]


def redirection(order: Order, rng: Random) -> Script:
    locker = rng.randrange(60, 99)
    question = f"Can you send order {order.id} to locker {locker} instead?"
    calls = [order.looked_up("processing"), order.redirected(locker)]
    reply = f"Done. Order {order.id} now goes to locker {locker}."
    return [ScriptedTurn(question, reply, calls), *thanks(rng)]


def stock(order: Order, rng: Random) -> Script:
    count = rng.randrange(3, 40)
    question = rng.choice(("Is the {} in stock?", "Do you have the {} in stock right now?"))
    reply = f"Yes, the {order.item} is in stock: we have {count}, at ${order.price:.2f} each."
    return [ScriptedTurn(question.format(order.item), reply, [order.stock(count)])]


# How often each is played.
SCENES: dict[Scene, int] = {
    tracking: 12,
    tracking_without_a_number: 4,
    refund: 10,
    refund_at_the_second_try: 2,
    refund_that_fails_and_says_so: 1,
    cancellation: 7,
    cancellation_too_late: 3,
    redirection: 6,
    stock: 7,
}
