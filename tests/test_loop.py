import threading

from sidecar.domain.errors import UnavailableError
from sidecar.loop import Loop


def test_a_loop_outlives_failures_logs_an_outage_once_and_closes(caplog):
    stop, closed, problems = threading.Event(), [], []
    script = [UnavailableError("down"), UnavailableError("down"), None, KeyError("bug"), None]

    def step():
        problems.append(loop.problem)
        if not script:
            stop.set()
        elif error := script.pop(0):
            raise error

    loop = Loop("task", step, stop, pause=0.001, close=lambda: closed.append(True))
    loop.run()

    assert problems == ["starting", "down", "down", None, "KeyError: see the log", None]
    assert caplog.text.count("task will try again: down") == 1
    assert closed == [True]
