"""What passes a limit is refused by name, in a process that could not hold it."""

import gzip
import json
import re
import resource
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
import zstandard

from sidecar import in_flight
from sidecar.web import common, inflight_bytes, server
from tests.faults.replica import Replica
from tests.support.otlp import as_json, classifier_trace
from tests.support.records import iris_record
from tests.support.waiting import eventually

MIB = 2**20
# Beyond what the process has once it is started. All limits are at their defaults.
CAP = 400 * MIB


def memory(process, field):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(rf"{field}:\s+(\d+)", status)[1]) * 1024


@pytest.fixture(scope="module")
def replica():
    if sys.platform != "linux":
        pytest.skip("only Linux can cap a running process")
    with Replica(["api"], {}) as replica:
        replica.wait_until_ready()
        cap = memory(replica.process, "VmData") + CAP
        resource.prlimit(replica.process.pid, resource.RLIMIT_DATA, (cap, cap))
        yield replica


@pytest.fixture
def capped(replica):
    """Afterwards, it must still take an answer."""
    with httpx.Client(base_url=replica.url, timeout=120) as client:
        yield client
        assert client.post("/v1/answers", json=iris_record()).status_code == 200
    log = replica.log.read_text()
    assert "Traceback" not in log, log[-2000:]


def connect(url):
    url = httpx.URL(url)
    return socket.create_connection((url.host, url.port), timeout=120)


def begin(url, length, path="/v1/answers"):
    """A request whose body is still to come."""
    connection = connect(url)
    head = f"POST {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: {length}\r\n\r\n"
    connection.sendall(head.encode())
    return connection


def status_from(connection):
    return int(connection.recv(4096).split()[1])


@pytest.mark.slow
@pytest.mark.parametrize("path", ["/v1/traces", "/v1/answers", "/v1/feedback", "/queue/label"])
def test_a_body_declared_too_large_is_refused_before_it_is_sent(capped, path):
    with begin(capped.base_url, 10**10, path) as connection:
        assert status_from(connection) == 413


@pytest.mark.slow
def test_a_body_of_no_declared_size_is_dropped_at_the_limit(capped):
    reply = capped.post("/v1/answers", content=(b" " * MIB for _ in range(CAP // MIB + 50)))
    assert (reply.status_code, "max_body_bytes" in reply.text) == (413, True)


@pytest.mark.parametrize("codec", [gzip, zstandard], ids=["gzip", "zstd"])
def test_a_body_that_inflates_to_four_gigabytes_is_refused(capped, codec):
    headers = {"Content-Encoding": "gzip" if codec is gzip else "zstd"}
    reply = capped.post("/v1/traces", content=codec.compress(bytes(8 * MIB)) * 512, headers=headers)
    assert (reply.status_code, b"once decompressed" in reply.content) == (413, True)


@pytest.mark.parametrize("item", [b"[],", b"\x0a\x00"], ids=["json", "protobuf"])
def test_millions_of_tiny_values_are_refused_unparsed(capped, item):
    reply = capped.post("/v1/traces", content=b"[" + item * 10**7)
    assert (reply.status_code, b"max_body_values" in reply.content) == (413, True)


@pytest.mark.parametrize("path", ["/v1/traces", "/v1/score", "/v1/feedback", "/v1/erasures"])
@pytest.mark.parametrize("depth", [101, 500_000])
def test_deep_nesting_is_refused(capped, path, depth):
    reply = capped.post(path, content=b'{"a":' * depth + b"1" + b"}" * depth)
    assert (reply.status_code, b"nested" in reply.content) == (413, True)


def test_a_trace_of_too_many_spans_is_refused_and_its_neighbour_is_kept(capped):
    huge, usual = classifier_trace(), classifier_trace()
    for _ in range(10_000):
        huge.span("query")
    headers = {"Content-Type": "application/json"}
    reply = capped.post("/v1/traces", content=as_json(huge.spans + usual.spans), headers=headers)

    assert "max_trace_parts" in reply.json()["partialSuccess"]["errorMessage"]
    stored = {answer["trace_id"] for answer in capped.get("/v1/answers").json()["answers"]}
    assert (huge.id in stored, usual.id in stored) == (False, True)


@pytest.mark.slow
def test_uploads_that_stall_are_dropped_to_make_room_for_others(capped, cleanup):
    uploads = cleanup.enter_context(ThreadPoolExecutor(2))
    stalled = [cleanup.enter_context(begin(capped.base_url, 50 * MIB + 1)) for _ in range(2)]
    sending = [uploads.submit(each.sendall, b" " * 50 * MIB) for each in stalled]

    assert capped.post("/v1/answers", json=iris_record("small")).status_code == 200
    for future in sending:
        future.result()
    large = json.dumps(iris_record()).encode().ljust(40 * MIB)
    assert capped.post("/v1/score", content=large).status_code == 200
    assert {status_from(each) for each in stalled} <= {408, 503}


def test_endless_headers_are_refused(capped):
    with connect(capped.base_url) as connection:
        connection.sendall(b"GET / HTTP/1.1\r\nName: ".ljust(server.MAX_HEAD_BYTES + 1, b"x"))
        assert status_from(connection) == 400


def test_values_count_against_the_bytes_in_flight_but_a_lone_request_always_fits(
    serve, monkeypatch
):
    monkeypatch.setattr(in_flight, "WAIT_SECONDS", 0.1)
    monkeypatch.setattr(inflight_bytes, "LAG_SECONDS", 600)
    url = serve(ingest={"max_bytes_in_flight": 2 * MIB}).url
    dense = iris_record(token_logprobs=[-0.25] * 20_000)
    prose = iris_record(question="?" * len(json.dumps(dense)))

    def score(record):
        return httpx.post(f"{url}/v1/score", json=record, timeout=120)

    assert score(dense).status_code == 200
    with begin(url, 3 * MIB) as other:
        other.sendall(b" " * 2 * MIB)
        eventually(lambda: score(dense).status_code == 503, 120)
        assert "max_bytes_in_flight" in (reply := score(dense)).text
        assert (reply.headers["Retry-After"], score(prose).status_code) == ("5", 200)


@pytest.mark.slow
def test_a_request_that_never_ends_does_not_keep_its_connection(serve, monkeypatch):
    url = serve().url
    monkeypatch.setattr(common, "BODY_SECONDS", 0.2)
    with begin(url, 10) as no_body:
        assert status_from(no_body) == 408
    with begin(url, 10, "/v1/traces") as no_spans:
        assert status_from(no_spans) == 503

    monkeypatch.setattr(server, "HEAD_SECONDS", 0.2)
    monkeypatch.setattr(server, "BODY_SECONDS", 0.2)
    with connect(url) as silent, connect(url) as slow, begin(url, 10, "/sign-in") as no_form:
        slow.sendall(b"GET / HTTP/1.1\r\n")
        assert [is_closed(connection) for connection in (silent, slow, no_form)] == [True] * 3


def is_closed(connection):
    try:
        return connection.recv(1) == b""
    except ConnectionResetError:
        return True
