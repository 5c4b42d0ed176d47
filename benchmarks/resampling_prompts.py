"""The prompts of the resampling benchmark: made-up apps of an online shop.

As in any app, the prompts of one start with the same instructions. No two questions are alike.
"""

import json

_POLICY = (
    "You are the support assistant of an online shop for outdoor gear. Orders ship within two "
    "working days, and delivery takes three to five more. Shipping is free from 60 euros, and "
    "costs 5 euros below that. Unused items can be returned within 30 days for a full refund, "
    "which reaches the original means of payment within a week. Sale items can only be "
    "exchanged. Tents and backpacks have a warranty of five years, and all else has two. The "
    "warranty covers faults in materials and seams, but not wear or accidents. An order can be "
    "changed or cancelled until it has shipped. A parcel that is ten days late is replaced at no "
    "cost. Answer the customer in one short sentence, from these rules and the order's record."
)
_ORDERS = [
    ("a two-person tent", 249, "delivered 14 months ago", "A seam has split. What can I do?"),
    ("wool socks", 18, "not shipped yet", "I chose the wrong size. Can I still change it?"),
    ("a rain jacket on sale", 89, "delivered 6 days ago", "I dislike it. Do I get my money back?"),
    ("a head torch", 35, "shipped 19 days ago", "It never came. What happens now?"),
    ("a backpack", 120, "delivered 3 years ago", "My dog chewed the strap. Is that covered?"),
    ("hiking boots", 140, "returned 2 days ago", "When will I see the refund?"),
    ("a camping stove", 55, "ordered this morning", "Why was I charged 5 euros more?"),
    ("a sleeping bag", 160, "delivered 45 days ago", "I never used it. May I send it back?"),
]
_TRIAGE = (
    "You sort the messages that customers send to an online shop for outdoor gear. Say whether "
    "the message reports a problem with a product or a delivery. Reply with one word: Yes or No."
)
_EXAMPLES = [
    ("The zip of my new jacket broke on the first day.", "Yes"),
    ("Do you have this tent in green as well?", "No"),
    ("My parcel should have come last Monday and there is no sign of it.", "Yes"),
    ("Thank you for the quick delivery, the boots fit well.", "No"),
    ("The stove leaks gas at the valve.", "Yes"),
    ("What are your opening hours in December?", "No"),
]
_MESSAGES = [
    ("I put up the tent in the garden on Sunday, and one of the poles snapped at once.", "Yes"),
    ("We are planning a week in Norway in June. Which sleeping bag would you suggest?", "No"),
    ("The box came today, but it held two left boots and no receipt of any kind.", "Yes"),
    ("Could you send me a copy of the invoice for the backpack that I bought in May?", "No"),
    ("After one wash the jacket lets the rain through at both shoulders and the hood.", "Yes"),
    ("I would like to give my sister a voucher for her birthday. Do you sell those?", "No"),
    ("The tracking page has said 'in transit' for sixteen days, and we leave on Friday.", "Yes"),
    ("Just a note to say that the head torch was a great help on our night walk.", "No"),
]


def _job(messages: list[tuple[str, str]], question: str, answer: str) -> dict:
    chat = [{"role": role, "content": content} for role, content in messages]
    return {"messages": chat, "question": question, "answer": answer}


def free_text() -> list[dict]:
    jobs = []
    for number, (item, price, state, question) in enumerate(_ORDERS):
        record = f'{{"order": {48213 + 977 * number}, "item": "{item}", "euros": {price}, '
        record += f'"state": "{state}"}}'
        messages = [("system", _POLICY), ("user", f"Record: {record}\n\n{question}")]
        jobs.append(_job(messages, question, "Let me look into that for you."))
    return jobs


def closed_set() -> list[dict]:
    start = [("system", _TRIAGE)]
    for message, verdict in _EXAMPLES:
        start += [("user", message), ("assistant", verdict)]
    return [_job([*start, ("user", message)], message, verdict) for message, verdict in _MESSAGES]


def conversation() -> list[dict]:
    """Ten turns with an agent that has a price list in its instructions and looks up each order."""
    goods = [(item, size) for item, *_ in _ORDERS for size in ("small", "medium", "large")]
    prices = "\n".join(
        f"- Article {3100 + 37 * at}: {item}, {size}, {20 + 13 * at} euros, {at % 7} in stock, "
        f"sent from warehouse {'ABC'[at % 3]}, restocked on day {1 + at} of each month."
        for at, (item, size) in enumerate(goods * 2)
    )
    chat, jobs = [{"role": "system", "content": f"{_POLICY}\n\nArticles:\n{prices}"}], []
    for turn, (item, price, state, question) in enumerate([*_ORDERS, *_ORDERS[:2]]):
        order = 48213 + 977 * turn
        function = {"name": "get_order", "arguments": json.dumps({"order": order})}
        record = {"order": order, "item": item, "euros": price, "state": state}
        question, answer = f"About order {order}: {question}", "Let me look into that for you."
        chat += [
            {"role": "user", "content": question},
            {
                "role": "assistant",
                "tool_calls": [{"id": f"c{turn}", "type": "function", "function": function}],
            },
            {"role": "tool", "tool_call_id": f"c{turn}", "content": json.dumps(record)},
        ]
        jobs.append({"messages": list(chat), "question": question, "answer": answer})
        chat.append({"role": "assistant", "content": answer})
    return jobs
