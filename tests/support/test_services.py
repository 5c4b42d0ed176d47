"""The servers that other tests rely on keep their promises."""

import json
import os
import subprocess
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer

import psycopg
import pytest
from kafka import KafkaConsumer, KafkaProducer, TopicPartition
from playwright.sync_api import sync_playwright

from tests.support.services.fixtures import skip_if_unavailable
from tests.support.services.kafka import Topics
from tests.support.services.programs import Program
from tests.support.services.server import HOST, Server
from tests.support.waiting import eventually

RULES = """
groups:
  - name: test
    rules:
      - alert: TooWarm
        expr: warmth > 20
"""


@pytest.fixture
def site():
    """A web server that shows one metric, and keeps what is posted to it."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/plain; version=0.0.4")
            self.end_headers()
            self.wfile.write(b"warmth 21.5\n")

        def do_POST(self):
            server.posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.do_GET()

    with HTTPServer((HOST, 0), Handler) as server:
        server.posts = []
        server.address = f"{HOST}:{server.server_port}"
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_postgres_keeps_its_rows_through_an_outage(own_postgres, ending):
    with psycopg.connect(own_postgres.url, autocommit=True) as connection:
        connection.execute("CREATE TABLE kept AS SELECT 7 AS number")
        getattr(own_postgres, ending)()
        with pytest.raises(psycopg.OperationalError):
            connection.execute("SELECT 1")
    own_postgres.start()
    with psycopg.connect(own_postgres.url) as connection:
        assert connection.execute("SELECT number FROM kept").fetchall() == [(7,)]


def test_kafka_keeps_its_messages_through_an_outage(own_kafka):
    with closing(Topics(own_kafka.address)) as topics:
        topic = topics.create(partitions=2)
        with closing(KafkaProducer(bootstrap_servers=own_kafka.address)) as producer:
            producer.send(topic, b"kept", partition=1).get(30)
        own_kafka.stop()
        assert not own_kafka.answers()
        own_kafka.start()
        consumer = KafkaConsumer(bootstrap_servers=own_kafka.address, auto_offset_reset="earliest")
        with closing(consumer):
            partition = TopicPartition(topic, 1)
            consumer.assign([partition])
            batches = eventually(lambda: consumer.poll(1000))
    assert [message.value for message in batches[partition]] == [b"kept"]


def test_a_scraped_metric_raises_an_alert_at_the_webhook(site, prometheus, alertmanager, tmp_path):
    rules = tmp_path / "rules.yml"
    rules.write_text(RULES)
    server = prometheus([site.address], [rules], alertmanager(f"http://{site.address}"))
    assert eventually(lambda: server.value("warmth"), 60) == 21.5
    assert eventually(lambda: site.posts, 60)[0]["commonLabels"]["alertname"] == "TooWarm"


def test_promtool_checks_rules(promtool, tmp_path):
    rules = tmp_path / "rules.yml"
    rules.write_text(RULES)
    assert "1 rules found" in subprocess.check_output(
        [promtool, "check", "rules", rules], text=True
    )


def test_chromium_lays_out_text(chromium):
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.set_content("<span>Some words</span>")
        assert page.locator("span").bounding_box()["width"] > 0


def test_a_server_that_cannot_start_shows_its_log_and_leaves_nothing():
    class Broken(Server):
        def prepare(self):
            pass

        def command(self):
            return ["sh", "-c", "echo no such setting; exit 3"]

        def answers(self):
            return False

    server = Broken()
    with pytest.raises(RuntimeError, match="status 3:\nno such setting"), server:
        pass
    assert not server.folder.exists()


@pytest.mark.parametrize(("ci", "outcome"), [("", pytest.skip), ("true", pytest.fail)])
def test_a_missing_program_skips_with_advice_but_fails_ci(ci, outcome, monkeypatch, tmp_path):
    monkeypatch.setenv("CI", ci)
    monkeypatch.setenv("PATH", os.devnull)
    monkeypatch.setenv("SIDECAR_TEST_CACHE", str(tmp_path))
    program = Program("SIDECAR_TEST_ABSENT", ("absent",), "absent-package", "usr/bin/absent")
    outcomes = (pytest.skip.Exception, pytest.fail.Exception)
    advice = "absent-package.*SIDECAR_TEST_ABSENT"
    with pytest.raises(outcomes, match=advice) as raised, skip_if_unavailable():
        program.find()
    assert raised.type is outcome.Exception
