"""Plants one person's address wherever text can be stored, and looks for it in every column."""

import json
import threading
from collections import defaultdict

from sqlalchemy import inspect

from sidecar.evidence.worker import ResampleWorker
from sidecar.ingest.messages import KafkaMessage, store_messages
from sidecar.privacy.retention import Retention
from sidecar.store import outbox
from sidecar.store.packing import unpack
from tests.support.model_server import Says, in_turn
from tests.support.otlp import Trace, as_protobuf, key_values
from tests.support.outcomes import called
from tests.support.replayable import server_settings
from tests.support.running import client_of
from tests.support.sending import send

# Where `Person.plant` leaves the address when nothing removes it.
PLACES = {
    *(f"answer_texts.{name}" for name in ("question", "reply", "body", "borrowed_findings")),
    *("answers.true_label", "staged_spans.texts", "paraphrases.variants"),
    *("feedback.comment", "feedback.true_label", "feedback.category"),
    *("dead_letters.payload", "dead_letters.reason"),
}


def cells(context):
    """The text of each column. Tables are read from the database, so a new one is searched too."""
    found = defaultdict(str)
    with context.database.read() as connection:
        for table in inspect(connection).get_table_names():
            for row in connection.exec_driver_sql(f'SELECT * FROM "{table}"').mappings():
                for column, value in row.items():
                    found[f"{table}.{column}"] += _text(value).casefold() + "\n"
    return found


def places(context, *needles):
    return {
        place
        for place, text in cells(context).items()
        if any(needle.casefold() in text for needle in needles)
    }


def _text(value):
    return unpack(value).decode(errors="replace") if isinstance(value, bytes) else str(value)


def retain(context, **after):
    """Let time pass on the hand-moved clock, and remove what is then due."""
    context.clock.advance(**after)
    retention = Retention(context)
    while retention.step():
        pass


def deliver(context, *values, topic="otlp_spans"):
    """As the Kafka consumer does. Bytes go as they are, anything else as JSON."""
    encoded = [each if isinstance(each, bytes) else json.dumps(each).encode() for each in values]
    store_messages(
        context, [KafkaMessage(topic, 0, n, 0, value) for n, value in enumerate(encoded)]
    )


def trace_in(session, context=None, question="Which species is it?", answer="Versicolor.", **turn):
    """A trace of a session, without its root span. With a context, it ends at that one's time."""
    trace = Trace(start=int(context.clock().timestamp() * 1e9)) if context else Trace()
    trace.turn(question, answer, **turn)
    for span in trace.spans:
        span["attributes"].append(
            {"key": "gen_ai.conversation.id", "value": {"stringValue": session}}
        )
    return trace


class Site:
    """A sidecar that resamples everything, and whose notifications nobody delivers."""

    def __init__(self, make_context, server, **settings):
        resample = {"when": "always", "samples": 3, "paraphrases": 3, "judge": "rules"}
        resampling = server_settings(server, marginal="retrieval", **resample)
        self.context = make_context(flag={"audit_rate": 0}, **resampling | settings)
        self.api, self.server = client_of(self.context), server
        self._worker = ResampleWorker(self.context, threading.Event())
        with self.context.transaction() as tx:
            outbox.serve(tx.connection, "webhook", tx.now)

    def post(self, path, body):
        return self.api.post(path, json=body).raise_for_status().json()

    def get(self, answer_id):
        return self.api.get(f"/v1/answers/{answer_id}").raise_for_status().json()

    def run_worker(self):
        while self._worker.step():
            pass

    def places(self, *needles):
        return places(self.context, *needles)


class Person:
    """`canary` is in all of their text, and in none of their ids."""

    def __init__(self, site, name):
        self._site, self.name = site, name
        self.canary, self.session = f"{name}-canary", f"session-of-{name}"
        self._address = address = f"{self.canary}@example.org"
        self._words = words = f"Please write to {address} about the iris"
        result = {"note": words, address: 1, "probabilities": {"setosa": 0.6, "virginica": 0.4}}
        self.answered, self.staged, self.broken = (
            trace_in(self.session, site.context, f"{words}?", f"{words}.", result=result)
            for _ in range(3)
        )
        self.user = f"user-{name}"
        for trace in (self.answered, self.staged, self.broken):
            trace.spans[0]["attributes"] += key_values({"user.id": self.user})
        self.answered.root()
        self.traces = [each.id for each in (self.answered, self.staged, self.broken)]
        # The first id is long enough to be given an alias.
        self.records = [f"{name}-voted-{'x' * 150}", f"{name}-searched", f"{name}-queued"]
        self.ids = [self.session, self.user, *self.traces, *self.records]

    def plant(self):
        site, words = self._site, self._words
        voted, searched, queued = self.records
        site.server.scripts["sample"] = in_turn(f"{words} today.")
        site.server.scripts["vote"] = in_turn(Says(calls=[("mail", {"to": self._address})]), words)
        documents = [{"content": f"{words} {n}", "score": 0.8} for n in ("now", "later")]
        brought = {"samples": [words, words], "votes": [words, words, "b"]}
        send(site.api, self.answered.spans)
        site.post("/v1/answers", self._record(voted, **brought))
        site.post("/v1/answers", self._record(searched, **called(("search", documents))))
        site.run_worker()
        assert site.get(searched)["scores"]["marginal_entropy"] is not None
        site.post("/v1/answers", self._record(queued))
        send(site.api, self.staged.spans)
        said = {"correct": False, "comment": words, "true_label": words}
        targets = [{"answer_id": voted}, *({"trace_id": key} for key in self.traces[:2])]
        site.post("/v1/feedback", [target | said for target in targets])
        whole = {"correct": False, "comment": words, "category": self._address}
        site.post("/v1/feedback", whole | {"session_id": self.session, "service": "clinic"})
        deliver(site.context, as_protobuf(self.broken.spans)[:-9])
        unknown_field = self._record(queued) | {words: 1}
        deliver(site.context, unknown_field)
        return self

    def _record(self, answer_id, **fields):
        own = {"id": answer_id, "session_id": self.session, "service": "clinic", "model": "m"}
        own["user_id"] = self.user
        return {"question": f"{self._words}?", "answer": f"{self._words}."} | fields | own
