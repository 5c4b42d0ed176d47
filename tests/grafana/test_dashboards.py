"""Grafana is not run. Its variables and macros are filled in here, as its manual describes."""

import json
import math
import re
import threading
import time
import uuid
from contextlib import ExitStack, closing
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import quote

import httpx
import psycopg
import pytest
import yaml
from kafka import KafkaProducer
from sqlalchemy import make_url

from grafana.source.files import FOLDER, rendered
from sidecar.config.settings import Settings
from sidecar.demo.recording import read_recording, replay, send_labels
from sidecar.service import Service
from sidecar.store.schema import VERSION_TABLE, declared_schema
from tests.support.doubt import doubtful
from tests.support.labelled import calibrated_answers, send
from tests.support.model_server import ModelServer
from tests.support.receiver import Receiver
from tests.support.refunds import refund
from tests.support.replayable import play_the_app, replayable_record, server_settings
from tests.support.services.kafka import Topics, unique_name
from tests.support.services.postgres import fresh_database
from tests.support.waiting import eventually

GRAFANA = FOLDER.parent
BOARDS = [json.loads(path.read_text()) for path in sorted(FOLDER.glob("*.json"))]
PANELS = [panel for board in BOARDS for panel in board["panels"]]
QUERIES = [
    pytest.param(target, id=f"{panel['title']} {target['refId']}")
    for panel in PANELS
    for target in panel["targets"]
    if "expr" in target
]
[TABLE] = [panel for panel in PANELS if panel["type"] == "table"]
[ALL] = {each["allValue"] for b in BOARDS for each in b["templating"]["list"] if "allValue" in each}
ODD_SERVICE, ODD_ID = "o'brien); --", "a/b ?#"


def promql(text, service=ALL, model=ALL):
    values = {"$service": service, "$model": model, "$__rate_interval": "10s", "$__range": "1h"}
    return re.sub(r"\$\w+", lambda found: values[found[0]], text)


def table_rows(connection, service=None, model=None):
    sql = TABLE["targets"][0]["rawSql"]
    sql = sql.replace("$__timeFilter(time)", "time BETWEEN now() - interval '6h' AND now()")
    for name, chosen in (("service", service), ("model", model)):
        quoted = ",".join("'" + value.replace("'", "''") + "'" for value in chosen or ())
        sql = sql.replace(f"${{{name}:sqlstring}}", quoted or ALL)
    return connection.cursor(row_factory=psycopg.rows.namedtuple_row).execute(sql).fetchall()


@pytest.fixture(scope="module")
def stack(postgres, kafka, prometheus):
    """A sidecar in every role, scraped while it works through the demo's answers and others."""
    with ExitStack() as cleanup:
        url = cleanup.enter_context(fresh_database(postgres))
        server = play_the_app(cleanup.enter_context(closing(ModelServer())))
        create = cleanup.enter_context(closing(Topics(kafka))).create
        settings = Settings(
            listen="127.0.0.1:0",
            database=url,
            kafka=[kafka],
            kafka_group=unique_name(),
            topics={name: create() for name in ("spans", "logs", "feedback", "flagged")},
            flag={"target_error_rate": 0.05},
            notify={"webhook_url": cleanup.enter_context(Receiver()).url, "max_messages": 2},
            **server_settings(server, {"models": ["replayed"]}, when="always"),
        )
        service = cleanup.enter_context(Service(settings))
        client = cleanup.enter_context(httpx.Client(base_url=service.url, timeout=120))
        scraper, began = prometheus([service.url.removeprefix("http://")]), time.time()
        send_traffic(client, scraper, server, settings)
        yield SimpleNamespace(client=client, prometheus=scraper, url=url, began=began)


def send_traffic(client, scraper, server, settings):
    """In two rounds with a scrape between them, since a rate needs a rise."""
    recording = read_recording()
    for turn, part in enumerate((recording[:10], recording[10:])):
        released = threading.Event()
        server.before = lambda body, released=released: released.wait(60)
        queued = replayable_record(f"queued{turn}", model="replayed")
        client.post("/v1/answers", json=queued).raise_for_status()
        client.post("/v1/answers", json=refund(f"refund{turn}")).raise_for_status()
        replay(client, part)
        send_labels(client, [recorded.outcome for recorded in part])
        release = {"prefix": f"round{turn}-", "tags": {"release": str(turn)}}
        send(client, calibrated_answers(240 - 180 * turn, seed=turn, **release))
        eventually(lambda: scraper.value("sidecar_queue_depth") == 1, timeout=60)
        released.set()
        done = f'sidecar_jobs_total{{outcome="done"}} == {turn + 1}'
        eventually(lambda done=done: scraper.value(done), timeout=60)
    odd = doubtful(ODD_ID, service=ODD_SERVICE, model=None)
    client.post("/v1/answers", json=odd).raise_for_status()
    with closing(KafkaProducer(bootstrap_servers=settings.kafka[0])) as producer:
        producer.send(settings.topics.spans, b"not a trace").get(30)
    eventually(lambda: scraper.value("sum(sidecar_dead_letters_total)"), timeout=60)


@pytest.fixture(scope="module")
def reader(stack):
    """A connection as the shipped role, under a name of its own: roles span the whole server."""
    role = f"grafana_{uuid.uuid4().hex}"
    with psycopg.connect(stack.url, autocommit=True) as admin:
        admin.execute((GRAFANA / "role.sql").read_text().replace("sidecar_grafana", role))
        admin.execute(f"ALTER ROLE {role} PASSWORD 'test'")
        url = make_url(stack.url).set(username=role, password="test").render_as_string(False)
        with psycopg.connect(url, autocommit=True) as connection:
            yield connection
        admin.execute(f"DROP OWNED BY {role}; DROP ROLE {role}")


def values_of(stack, target, **chosen):
    expression, now = promql(target["expr"], **chosen), time.time()
    start = now if target["instant"] else stack.began
    found = stack.prometheus.api("query_range", query=expression, start=start, end=now, step=1)
    values = (float(value) for series in found["result"] for _, value in series["values"])
    return [value for value in values if math.isfinite(value)]


def test_the_committed_dashboards_are_current():
    committed = {path.name: path.read_text() for path in FOLDER.glob("*.json")}
    assert len(committed) == 3
    assert committed == rendered(), "run: make generate"


def test_every_data_source_is_provisioned():
    provisioned = yaml.safe_load((GRAFANA / "provisioning/datasources/sidecar.yml").read_text())
    types = {source["uid"]: source["type"] for source in provisioned["datasources"]}
    for board in BOARDS:
        variables = {f"${{{each['name']}}}": each for each in board["templating"]["list"]}
        assert {"${service}", "${model}"} <= set(variables)
        for panel in board["panels"]:
            variable = variables[panel["datasource"]["uid"]]
            assert types[variable["current"]["value"]] == panel["datasource"]["type"]


@pytest.mark.parametrize("target", QUERIES)
def test_a_panels_query_gives_data(stack, target):
    if "sidecar_process_" in target["expr"] and not Path("/proc/self").exists():
        pytest.skip("process metrics need Linux")
    eventually(lambda: values_of(stack, target), timeout=20)
    if "$service" in target["expr"]:
        assert not values_of(stack, target, service="nobody")
    if "$model" in target["expr"]:
        assert not values_of(stack, target, model="nothing")
    if target.get("exemplar"):
        found = stack.prometheus.api("query_exemplars", query=promql(target["expr"]))
        answer_id = found[0]["exemplars"][0]["labels"]["answer_id"]
        assert stack.client.get(f"/answers/{quote(answer_id, safe='')}").status_code == 200


def test_the_variables_offer_what_was_seen_and_all_includes_an_unknown_model(stack):
    offered = {}
    for variable in BOARDS[0]["templating"]["list"]:
        if found := re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]):
            match = {"match[]": promql(found[1], service="clinic")}
            offered[found[2]] = stack.prometheus.api(f"label/{found[2]}/values", **match)
    assert {"clinic", ODD_SERVICE} < set(offered["service"])
    assert "small" in offered["model"]
    chosen = promql('sum(sidecar_answers_total{service=~"$service", model=~"$model"})')
    assert stack.prometheus.value(chosen) == stack.prometheus.value("sum(sidecar_answers_total)")


def test_the_table_lists_flagged_answers_and_links_to_their_pages(stack, reader):
    listed = stack.client.get("/v1/answers", params={"flagged": True, "limit": 1000}).json()
    rows = table_rows(reader)
    assert len(rows) == min(len(listed["answers"]), 200) > 20
    assert {row.id for row in rows} <= {answer["id"] for answer in listed["answers"]}
    assert {row.model for row in table_rows(reader, model=["small"])} == {"small"}
    [odd] = table_rows(reader, service=[ODD_SERVICE, "nobody"])
    assert odd.id == ODD_ID
    newest = table_rows(reader, service=["shop"])[0]
    shown = stack.client.get(f"/v1/answers/{newest.id}").json()
    assert newest.doubt == shown["doubt"]
    assert set(newest.findings.split(",")) == {each["code"] for each in shown["findings"]}

    [override] = TABLE["fieldConfig"]["overrides"]
    link = override["properties"][0]["value"][0]["url"].removeprefix("${review_url:raw}")
    value = quote(getattr(odd, override["matcher"]["options"]), safe="")
    assert stack.client.get(link.replace("${__value.raw:percentencode}", value)).status_code == 200


def test_the_role_reads_the_view_and_nothing_else(reader):
    columns = reader.execute("SELECT * FROM flagged_answers").description
    assert not {column.name for column in columns} & {"question", "reply", "turn", "request"}
    for table in (*declared_schema().tables, VERSION_TABLE):
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            reader.execute(f"SELECT 1 FROM {table}")


def test_not_even_the_owner_can_write_through_the_view(stack):
    with psycopg.connect(stack.url) as owner, pytest.raises(psycopg.Error, match="cannot delete"):
        owner.execute("DELETE FROM flagged_answers")
