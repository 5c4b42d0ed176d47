"""Releases of an app that follow each other, with known error rates."""

import random
from datetime import timedelta

from sidecar.review.trends.keeping import TrendWorker
from sidecar.store import trends
from tests.support.doubt import label, store
from tests.support.refunds import refund


def release(context, name, count, *, hours, wrong=None, failing=0.0, **fields):
    """Stores answers spread evenly over `hours`, a pair of ages.

    Exactly the share `failing` has a failed call. With `wrong`, all are labelled, and exactly that
    share is incorrect whatever their signals.
    """
    now, (first, last) = context.clock(), hours
    rng, service = random.Random(name), fields.get("service", "shop")
    ids = [f"{service}-{name}-{number}" for number in range(count)]
    failed = set(rng.sample(ids, round(failing * count)))
    fields = {"tags": {"release": name}} | fields
    ages = (timedelta(hours=first + (last - first) * n / count) for n in range(count))
    times = zip(ids, ages, strict=True)
    store(context, *(refund(key, key in failed, time=now - age, **fields) for key, age in times))
    if wrong is not None:
        incorrect = set(rng.sample(ids, round(wrong * count)))
        label(context, {key: key not in incorrect for key in ids})
    return ids


def store_trends(context):
    """What the worker does, without its pauses."""
    with context.database.read() as connection:
        states = trends.states(connection)
    for service, state in states.items():
        TrendWorker(context).refresh(service, state)
