from concurrent.futures import ThreadPoolExecutor

import pytest

from sidecar import in_flight
from sidecar.domain.errors import UnavailableError
from sidecar.in_flight import SMALL_SHARE, ByteAllowance

MIB = 2**20


def test_one_share_may_pass_the_limit_and_small_ones_always_fit():
    allowance = ByteAllowance(2 * MIB)
    first, second, third = object(), object(), object()

    assert allowance.try_hold(first, MIB)
    assert allowance.try_hold(second, 50 * MIB)
    assert allowance.try_hold(first, 2 * MIB)
    assert not allowance.try_hold(first, 3 * MIB)
    assert not allowance.try_hold(third, MIB)
    assert allowance.try_hold(third, SMALL_SHARE)

    allowance.release(second)
    assert allowance.try_hold(first, 3 * MIB)
    assert allowance.try_hold(third, 2 * MIB)


def test_work_waits_for_room_and_is_put_off_if_none_comes(monkeypatch):
    allowance = ByteAllowance(MIB)

    def work():
        with allowance.share(2 * MIB):
            return "done"

    with ThreadPoolExecutor(1) as pool:
        with allowance.share(2 * MIB):
            waiting = pool.submit(work)
            assert not waiting.done()
        assert waiting.result() == "done"

    monkeypatch.setattr(in_flight, "WAIT_SECONDS", 0.01)
    with allowance.share(2 * MIB), pytest.raises(UnavailableError, match="max_bytes_in_flight"):
        work()
