"""Records of a shop's support agent, whose tools return plain JSON."""

from sidecar.store import outbox
from tests.support.running import client_of

HOOK = {"notify": {"webhook_url": "http://127.0.0.1/never-called"}}


def shop_record(answer_id, question, answer, *tools, **fields):
    record = {"id": answer_id, "service": "shop", "question": question, "answer": answer}
    return record | ({"tools": list(tools)} if tools else {}) | fields


def lookup(result=None, **fields):
    result = result or {"status": "shipped", "total": 148.75, "tracking": "ZX48213377"}
    return {"name": "get_order", "arguments": {}, "result": result} | fields


def said(*texts):
    """Messages of the user and the assistant in turn."""
    roles = ("user", "assistant")
    return [{"role": roles[n % 2], "content": text} for n, text in enumerate(texts)]


def chat_record(answer_id, messages, **fields):
    return {"id": answer_id, "service": "shop", "messages": messages} | fields


def post(context, *records, route="/v1/answers"):
    return client_of(context).post(route, json=records).raise_for_status().json()


def answer(context, answer_id):
    return client_of(context).get(f"/v1/answers/{answer_id}").raise_for_status().json()


def codes(found):
    return [finding["code"] for finding in found["findings"]]


def notified(context):
    """The ids of the answers in the outbox."""
    table = outbox.outbox
    with context.database.read() as connection:
        return [row.answer_id for row in connection.execute(table.select().order_by("number"))]
