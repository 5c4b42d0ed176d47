import threading
import traceback
from contextlib import closing

import pytest

from sidecar.config.load import load_settings
from sidecar.domain.errors import SettingsError
from sidecar.notify.channels import DeliveryError, Webhook
from tests.support.receiver import SECRET_PATH, Receiver
from tests.support.services.server import free_port


def failure_of(url, timeout=5):
    with closing(Webhook(url, timeout)) as webhook, pytest.raises(DeliveryError) as caught:
        webhook.post("hello")
    assert SECRET_PATH not in "".join(traceback.format_exception(caught.value))
    return caught.value


def test_a_closed_port_is_named_without_the_url():
    assert "ConnectError" in str(failure_of(f"http://127.0.0.1:{free_port()}{SECRET_PATH}"))


def test_a_hang_times_out():
    released = threading.Event()
    with Receiver() as hook:
        hook.respond = lambda body: released.wait(30) and (200, {})
        assert "ReadTimeout" in str(failure_of(hook.url, timeout=0.1))
        released.set()


def test_a_redirect_is_neither_followed_nor_taken_for_success():
    with Receiver() as hook:
        hook.respond = lambda body: (307, {"Location": hook.url})
        assert "307" in str(failure_of(hook.url))
        assert hook.requests == 1


@pytest.mark.parametrize(("header", "wait"), [("7", 7), ("soon", 0), ("-1", 0), ("9" * 400, 3600)])
def test_retry_after_is_read_within_reason(header, wait):
    with Receiver() as hook:
        hook.respond = lambda body: (429, {"Retry-After": header})
        assert failure_of(hook.url).wait == wait


@pytest.mark.parametrize(
    "url",
    ["hooks.example/s3cr3t", "ftp://example/s3cr3t", "http://x:port/s3cr3t", "http:///s3cr3t"],
)
def test_a_bad_url_is_refused_without_being_repeated(url):
    with pytest.raises(SettingsError, match=r"notify\.webhook_url") as caught:
        load_settings(notify={"webhook_url": url})
    assert "s3cr3t" not in str(caught.value)
