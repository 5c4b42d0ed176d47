"""The Compose stack with its Collector and its Kafka, as plain processes: `make test-collector`.

The file's name keeps it out of `make test`, since the Collector takes minutes to build.
"""

import json
import math
import os
import re
import time
from contextlib import ExitStack, closing

import httpx
import pytest
from kafka import KafkaAdminClient, KafkaConsumer, TopicPartition
from openai import OpenAI
from openinference.instrumentation.openai import OpenAIInstrumentor as OpenInference
from opentelemetry.exporter.otlp.proto.http._log_exporter import OTLPLogExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.instrumentation.openai_v2 import OpenAIInstrumentor as OpenTelemetry
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk._logs import LoggerProvider
from opentelemetry.sdk._logs.export import BatchLogRecordProcessor
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from sidecar import sdk
from tests.support.captures import Capture, assert_matches
from tests.support.compose import ComposeKafka, Stack, new_secrets
from tests.support.model_server import Says
from tests.support.replayable import CLASSIFY, TOOLS
from tests.support.running import client_of
from tests.support.sending import stored
from tests.support.services.certificates import Certificates
from tests.support.services.collector import Collector
from tests.support.services.postgres import Postgres
from tests.support.services.server import free_port
from tests.support.waiting import eventually

ODDS = {"versicolor": 0.7, "virginica": 0.3}
TOOL_ENTROPY = -sum(p * math.log(p) for p in ODDS.values())
ANSWER = "It is versicolor."
PARTITIONS = 6
OUTAGE_SECONDS = 15  # Three times the exporter's timeout.


@pytest.fixture(scope="module")
def stack(tmp_path_factory, start_for_module):
    stack = Stack(new_secrets(tmp_path_factory.mktemp("compose")), start_for_module)
    stack.kafka = start_for_module(ComposeKafka(stack.services["kafka"]["environment"]))
    stack.places["kafka:9092"] = stack.kafka.address
    topics = re.search(r"in (.*);", stack.services["topics"]["command"][-1])[1].split()
    with closing(KafkaAdminClient(bootstrap_servers=stack.kafka.address)) as admin:
        shape = {"num_partitions": PARTITIONS, "replication_factor": 1}
        admin.create_topics(dict.fromkeys(topics, shape), wait_for_metadata=True)
    variables = stack.services["collector"]["environment"] | {"KAFKA_BROKER": stack.kafka.address}
    stack.collector = start_for_module(Collector(**variables))
    stack.places["collector:4319"] = stack.collector.address
    stack.set_up_database(start_for_module(Postgres()))
    stack.sidecar = stack.start_sidecar()
    return stack


@pytest.fixture
def converse(stack, model_server, monkeypatch):
    """Runs one traced turn for each question, exports them in one batch, and gives their ids."""
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true")
    model_server.scripts["sample"] = lambda body: (
        Says(ANSWER) if body["messages"][-1]["role"] == "tool" else CLASSIFY
    )
    # Its response ids count its tokens. A call whose id comes again is taken for the same call.
    model_server.tokens = time.time_ns()
    client = OpenAI(base_url=model_server.url, api_key="none")

    def converse(instrumentor, service, questions):
        resource = Resource({"service.name": service})
        traces, logs = TracerProvider(resource=resource), LoggerProvider(resource=resource)
        url = stack.collector.url
        traces.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(f"{url}/v1/traces")))
        logs.add_log_record_processor(BatchLogRecordProcessor(OTLPLogExporter(f"{url}/v1/logs")))
        instrumentor().instrument(tracer_provider=traces, logger_provider=logs)
        with ExitStack() as cleanup:
            for end in (logs.shutdown, traces.shutdown, instrumentor().uninstrument):
                cleanup.callback(end)
            turn = traces.get_tracer("app").start_as_current_span("turn")(ask)
            return {turn(client, question): question for question in questions}

    return converse


def ask(client, question):
    messages = [{"role": "user", "content": question}]
    options = {"model": "small", "tools": TOOLS, "logprobs": True}
    messages.append(client.chat.completions.create(messages=messages, **options).choices[0].message)
    result = json.dumps({"probabilities": ODDS})
    messages.append({"role": "tool", "tool_call_id": "c", "content": result})
    client.chat.completions.create(messages=messages, **options)
    return sdk.current_trace_id()


def answers_of(stack, service):
    query = {"service": service, "limit": 1000}
    reply = stack.sidecar.request("GET", 4318, "/v1/answers", stack.token, params=query)
    return reply.json()["answers"]


def await_scores(stack, service, asked):
    def complete():
        answers = answers_of(stack, service)
        assert sorted((each["trace_id"], each["question"]) for each in answers) == sorted(
            asked.items()
        )
        for answer in answers:
            assert answer["answer"] == ANSWER
            assert answer["scores"]["tool_entropy"] == pytest.approx(TOOL_ENTROPY)
        return answers

    return eventually(complete, timeout=120, interval=0.5)


def keys_and_traces(stack, topic):
    """For each message, its key and the ids of the traces that it holds."""
    with closing(KafkaConsumer(bootstrap_servers=stack.kafka.address)) as consumer:
        partitions = [TopicPartition(topic, number) for number in range(PARTITIONS)]
        consumer.assign(partitions)
        consumer.seek_to_beginning()
        total, messages = sum(consumer.end_offsets(partitions).values()), []
        while len(messages) < total:
            messages += [each for batch in consumer.poll(1000).values() for each in batch]
    return [(each.key.decode(), trace_ids(topic, each.value)) for each in messages]


def trace_ids(topic, payload):
    if topic == "otlp_logs":
        resources = ExportLogsServiceRequest.FromString(payload).resource_logs
        parts = [log for each in resources for s in each.scope_logs for log in s.log_records]
    else:
        resources = ExportTraceServiceRequest.FromString(payload).resource_spans
        parts = [span for each in resources for s in each.scope_spans for span in s.spans]
    return {part.trace_id.hex() for part in parts}


def questions(count):
    return [f"Which species is flower {number}?" for number in range(count)]


def test_spans_with_logprobs_become_scored_answers(stack, converse):
    asked = converse(OpenInference, "spans", questions(50))
    for answer in await_scores(stack, "spans", asked):
        assert answer["scores"]["sta_p"] == pytest.approx(TOOL_ENTROPY + 0.5)


def test_content_that_travels_only_in_logs_joins_its_spans_and_both_are_keyed(stack, converse):
    asked = converse(OpenTelemetry, "logs", questions(50))
    await_scores(stack, "logs", asked)
    for topic in ("otlp_spans", "otlp_logs"):
        messages = keys_and_traces(stack, topic)
        assert all(traces == {key} for key, traces in messages)
        assert {key for key, _ in messages} >= asked.keys()


def test_a_trace_far_past_kafkas_default_size_arrives(stack, converse):
    [trace_id] = converse(OpenInference, "large", [f"What is this? {os.urandom(1_500_000).hex()}"])
    [answer] = eventually(lambda: answers_of(stack, "large"), timeout=60, interval=0.5)
    assert (answer["trace_id"], answer["answer"]) == (trace_id, ANSWER)


def test_the_example_app_is_scored_and_labelled(stack):
    stack.run_app(150)

    def labelled():
        answers = answers_of(stack, "iris")
        assert [each["label"] is not None for each in answers] == [True] * 150
        return answers

    assert any(each["flagged"] for each in eventually(labelled, timeout=120, interval=0.5))
    assert eventually(lambda: count_flagged_messages(stack))


def count_flagged_messages(stack):
    with closing(KafkaConsumer(bootstrap_servers=stack.kafka.address)) as consumer:
        partitions = [TopicPartition("sidecar_flagged", number) for number in range(PARTITIONS)]
        return sum(consumer.end_offsets(partitions).values())


def test_the_collector_holds_traces_while_kafka_is_down(stack, converse):
    stack.kafka.kill()
    asked = converse(OpenInference, "outage", questions(20))
    time.sleep(OUTAGE_SECONDS)
    assert answers_of(stack, "outage") == []
    stack.kafka.start()
    await_scores(stack, "outage", asked)


def test_a_collector_forwards_over_grpc_with_tls_and_holds_on_while_we_are_down(
    serve, start_for_test, tmp_path
):
    certificates, address = Certificates(tmp_path), f"127.0.0.1:{free_port()}"
    files = dict(zip(("cert_file", "key_file"), map(str, certificates.issue("us")), strict=True))
    exporter = {
        "endpoint": address,
        "headers": {"authorization": "Bearer t0ken"},
        "tls": {"ca_file": str(certificates.ca_file)},
    }
    pipelines = {signal: {"exporters": ["otlp_grpc"]} for signal in ("traces", "logs")}
    changes = {"exporters": {"otlp_grpc": exporter}, "service": {"pipelines": pipelines}}
    collector = start_for_test(Collector(changes))
    capture = Capture("otel-openai-v2-logs/classifier")
    for body in capture.bodies:
        httpx.post(collector.url + body.route, content=body.data, headers=body.headers)

    api = client_of(serve(grpc_listen=address, token="t0ken", tls=files).context)

    api.headers["Authorization"] = "Bearer t0ken"
    eventually(lambda: assert_matches(stored(api), capture.expected) is None, 120, interval=0.5)
