"""Records that are flagged, or not, by their classifier's probabilities alone."""

import msgspec

from sidecar.domain.record import Record
from sidecar.ingest.intake import FeedbackMessage, accept_feedback
from sidecar.ingest.records import store_records
from tests.support.labelled import classified


def doubtful(answer_id, **fields):
    return classified(answer_id, 0.55, **fields)


def sure(answer_id, **fields):
    return classified(answer_id, 0.99, **fields)


def store(context, *records):
    with context.transaction() as tx:
        store_records(tx, msgspec.convert(records, list[Record]))


def label(context, labels):
    items = [{"answer_id": key, "correct": correct} for key, correct in labels.items()]
    accept_feedback(context, [FeedbackMessage(items, context.clock())], "api")
