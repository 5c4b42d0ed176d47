"""A sidecar with one hosted backend and otherwise default settings, and a refund to judge."""

import json
import threading

from sidecar.evidence.worker import ResampleWorker
from tests.support.conversations import call, record_of, reply, system, user
from tests.support.model_server import Says, in_turn
from tests.support.running import client_of

REQUEST = "Please refund my order 7, the one with the lamp."
TOOLS = [{"name": name, "parameters": {"type": "object"}} for name in ("get_order", "refund")]
REFUND = Says(calls=[("refund", {"order": 7})])


def refund_record(answer_id="a1", said="Your order 7 is refunded.", tools=TOOLS, **fields):
    """Its steps are: 1 the look-up, 3 the refund, 4 the reply. No free signal objects to it."""
    return record_of(
        system("Refund only delivered orders."),
        user(REQUEST),
        call("get_order", {"order": 7}, {"order": 7, "status": "in transit"}),
        call("refund", {"order": 7}, {"refunded": True}),
        reply(said),
        **{"id": answer_id, "model": "gpt-5", "tool_definitions": tools} | fields,
    )


def verdict(p_wrong=0.9, **fields):
    said = {"reason": "It was not delivered.", "step": 2, "category": "against_policy"}
    return json.dumps(said | {"quote": '"order": 7', "p_wrong": p_wrong} | fields)


class HostedApp:
    def __init__(self, make_context, server, audit_rate=1, flag=None, judge=None, **settings):
        server.scripts["vote"] = in_turn(REFUND)
        resample = {"judge": "rules", "samples": 0, "paraphrases": 0} | settings.pop("resample", {})
        self.context = make_context(
            **{"backends": [server.backend()]} | settings,
            flag={"audit_rate": audit_rate} | (flag or {}),
            resample=resample,
            judge=judge or {},
        )
        self.api = client_of(self.context)
        self._worker = ResampleWorker(self.context, threading.Event())

    def post(self, *records):
        self.api.post("/v1/answers", json=records).raise_for_status()

    def drain(self):
        while self._worker.step():
            pass

    def get(self, answer_id="a1"):
        return self.api.get(f"/v1/answers/{answer_id}").raise_for_status().json()

    def settled(self, record):
        self.post(record)
        self.drain()
        return self.get(record["id"])
