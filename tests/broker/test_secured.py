"""TLS and SASL against a real broker."""

import json
import threading

import httpx
import pytest
from cryptography.hazmat.primitives import serialization
from kafka import KafkaConsumer

from sidecar.broker import open_consumer, open_producer, security_options
from sidecar.cli.checkup.kafka import check_kafka
from sidecar.config.load import settings_from
from sidecar.domain.errors import SettingsError, UnavailableError
from sidecar.notify.channels import DeliveryError, Topic
from tests.support.doubt import doubtful
from tests.support.services.certificates import Certificates
from tests.support.services.kafka import Topics
from tests.support.services.secured import KAFKA_PASSWORD, USER, SecuredKafka
from tests.support.services.server import free_port
from tests.support.streams import Stream
from tests.support.waiting import eventually

LOGIN = {"username": USER, "password": KAFKA_PASSWORD}


@pytest.fixture(scope="module")
def broker(start_for_module):
    return start_for_module(SecuredKafka())


@pytest.fixture(scope="module")
def strangers(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("strangers"))


@pytest.fixture(scope="module")
def stream(broker):
    return Stream(broker.address, Topics(broker.address).create)


def reaching(broker, listener, **security):
    protocol = broker.more_listeners()[listener.upper()][0]
    trust = {"ca_file": broker.certificates.ca_file} if protocol.endswith("SSL") else {}
    security = {"protocol": protocol} | trust | security
    return {"kafka": broker.listeners[listener], "kafka_security": security}


def client_files(certificates):
    return dict(zip(("cert_file", "key_file"), certificates.issue("client"), strict=True))


def refusal(settings):
    with pytest.raises(UnavailableError) as raised:
        open_consumer(settings_from(settings), bootstrap_timeout_ms=1000)
    assert KAFKA_PASSWORD not in str(raised.value)
    return str(raised.value)


def test_over_scram_and_tls_an_answer_comes_in_and_its_notification_goes_out(broker, stream, serve):
    stream.produce([doubtful("a")])
    service = serve(**stream.settings | reaching(broker, "sasl", **LOGIN))

    with KafkaConsumer(
        stream.topics["flagged"],
        bootstrap_servers=broker.address,
        auto_offset_reset="earliest",
        consumer_timeout_ms=120_000,
    ) as reader:
        assert json.loads(next(reader).value)["id"] == "a"
    assert httpx.get(f"{service.url}/v1/answers/a").json()["flagged"]


@pytest.mark.parametrize(
    ("listener", "security"),
    [
        ("tls", {}),
        ("mutual", None),
        ("sasl", LOGIN | {"mechanism": "scram-sha-256"}),
        ("sasl", LOGIN | {"mechanism": "PLAIN"}),
        ("clear", LOGIN),
    ],
)
def test_the_producer_and_the_doctor_reach_every_kind_of_listener(
    broker, stream, listener, security
):
    security = client_files(broker.certificates) if security is None else security
    settings = settings_from(stream.settings | reaching(broker, listener, **security))

    with open_producer(settings) as producer:
        assert producer.send(stream.topics["logs"], b"{}").get(60).offset >= 0
    assert {finding.state for finding in check_kafka(settings).findings} == {"ok"}


def test_an_encrypted_key_needs_its_password(broker):
    files = client_files(broker.certificates)
    key = serialization.load_pem_private_key(files["key_file"].read_bytes(), None)
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    locked = key.private_bytes(*form, serialization.BestAvailableEncryption(b"unlock"))
    files["key_file"].write_bytes(locked)

    with pytest.raises(SettingsError, match="key_password"):
        open_consumer(settings_from(reaching(broker, "mutual", **files)))
    settings = settings_from(reaching(broker, "mutual", key_password="unlock", **files))
    with open_consumer(settings) as consumer:
        assert consumer.config["api_version"] >= (4, 0)


def test_a_wrong_password_is_refused_in_every_client_and_never_shown(broker):
    wrong = reaching(broker, "sasl", username=USER, password=KAFKA_PASSWORD + "!")
    cause = "refused the user sidecar"

    assert cause in refusal(wrong)
    [finding] = check_kafka(settings_from(wrong)).findings
    assert (finding.state, cause in finding.detail) == ("failed", True)
    with pytest.raises(DeliveryError) as raised:
        Topic(settings_from(wrong)).send([])
    assert cause in str(raised.value)
    assert KAFKA_PASSWORD not in finding.detail + str(raised.value)


def test_a_broker_that_another_authority_signed_is_refused(broker, strangers):
    assert "not trusted" in refusal(reaching(broker, "tls", ca_file=strangers.ca_file))
    assert "not trusted" in refusal(reaching(broker, "tls", ca_file=None))


def test_a_broker_whose_certificate_names_another_host_is_refused(broker):
    other_name = {"kafka": broker.listeners["tls"].replace("127.0.0.1", "localhost")}
    assert "names another host" in refusal(reaching(broker, "tls") | other_name)


def test_a_missing_or_foreign_client_certificate_is_refused(broker, strangers):
    assert "cert_file" in refusal(reaching(broker, "mutual"))
    assert "cert_file" in refusal(reaching(broker, "mutual", **client_files(strangers)))


def test_the_wrong_protocol_or_mechanism_is_among_the_causes(broker):
    assert "protocol is not PLAINTEXT" in refusal({"kafka": broker.listeners["tls"]})
    assert "protocol is not SSL" in refusal(reaching(broker, "tls") | {"kafka": broker.address})
    unoffered = reaching(broker, "clear", mechanism="PLAIN", **LOGIN)
    assert "does not offer PLAIN" in refusal(unoffered)


def test_no_private_part_of_the_connection_manager_is_replaced(kafka):
    with open_consumer(settings_from({"kafka": kafka})) as consumer:
        assert not {"get_connection", "_build_transport"} & vars(consumer._manager).keys()
        assert consumer.config["connections_max_idle_ms"] < 240_000


@pytest.mark.slow
def test_a_failed_connection_leaves_no_thread_behind():
    before = set(threading.enumerate())
    assert "cannot be reached" in refusal({"kafka": f"127.0.0.1:{free_port()}"})
    eventually(lambda: set(threading.enumerate()) <= before, timeout=10)


@pytest.mark.parametrize(
    ("security", "cause"),
    [
        ({"protocol": "SASL_SSL"}, "needs `username` and `password`"),
        (LOGIN, 'need protocol = "SASL_SSL"'),
        ({"ca_file": "ca.pem"}, 'need protocol = "SSL"'),
        ({"protocol": "SSL", "key_file": "a.key"}, "need `cert_file`"),
        ({"protocol": "SSL", "ca_file": "absent.pem"}, "ca_file: No such file"),
        ({"protocol": "SSL", "ca_file": __file__}, "ca_file: there must be a certificate"),
    ],
)
def test_settings_that_cannot_work_are_refused_before_connecting(security, cause):
    with pytest.raises(SettingsError, match=cause):
        security_options(settings_from({"kafka_security": security}).kafka_security)
