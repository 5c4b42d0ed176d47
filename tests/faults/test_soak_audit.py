"""The soak's audit can fail: it names a lost trace and a doubled one, though the totals agree."""

import random
from types import SimpleNamespace

import httpx
import psycopg
import pytest

from sidecar.config.settings import Settings
from sidecar.service import Service
from tests.faults.soak.audit import audit, unfinished
from tests.faults.soak.cluster import Cluster
from tests.faults.soak.traffic import SURE, Shares, make_slice
from tests.support.waiting import eventually

ROUTES = {"spans": "/v1/traces", "feedback": "/v1/feedback"}


@pytest.fixture
def cluster(postgres_url, kafka, new_topic):
    with Cluster(SimpleNamespace(url=postgres_url), SimpleNamespace(address=kafka)) as cluster:
        cluster.prepare(new_topic)
        yield cluster


def store_without_faults(cluster):
    traffic = make_slice(random.Random(1), 20, Shares(unsure=0.3, labelled=0.3))
    settings = Settings(listen="127.0.0.1:0", **cluster.settings())
    with Service(settings) as service, httpx.Client(base_url=service.url) as client:
        for _, topic, body in traffic.messages + traffic.late:
            client.post(ROUTES[topic], content=body, timeout=60).raise_for_status()
        eventually(lambda: not unfinished(cluster) and not unfinished(cluster), 120, interval=0.5)
    return traffic.traces


def flaws_and_count(cluster, traces):
    flaws, figures = audit(cluster, traces)
    return {name: ids for name, ids in flaws.items() if ids}, figures["answers"]


def test_a_lost_trace_and_a_doubled_one_are_both_named(cluster):
    traces = store_without_faults(cluster)
    assert flaws_and_count(cluster, traces) == ({}, 20)

    lost, doubled, *_ = (each.trace_id for each in traces if each.top == SURE and not each.labels)
    with psycopg.connect(cluster.postgres.url) as connection:
        connection.execute("DELETE FROM answers WHERE trace_id = %s", [lost])
        connection.execute(
            "CREATE TEMP TABLE copy AS SELECT * FROM answers WHERE trace_id = %s", [doubled]
        )
        connection.execute("UPDATE copy SET id = 'second'")
        connection.execute("INSERT INTO answers SELECT * FROM copy")

    planted = {"answers lost": {lost}, "answers duplicated": {doubled}}
    assert flaws_and_count(cluster, traces) == (planted, 20)
