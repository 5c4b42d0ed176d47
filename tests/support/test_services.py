"""A server that cannot be had says why."""

import os

import pytest

from tests.support.services.fixtures import skip_if_unavailable
from tests.support.services.programs import Program
from tests.support.services.server import Server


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
