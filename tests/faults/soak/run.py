"""Streams traces through a cluster while faults hit it. The seed fixes the input and the faults.

Where in its work a fault finds a process still depends on the machine.
"""

import random
import time
from collections import Counter
from contextlib import closing
from dataclasses import dataclass

from tests.faults.soak.audit import audit, unfinished
from tests.faults.soak.cluster import CONSUMER, WORKER, Cluster
from tests.faults.soak.faults import prepare, schedule
from tests.faults.soak.sender import PATIENCE, Sender
from tests.faults.soak.traffic import make_slice
from tests.support.waiting import eventually

_SECONDS_A_SLICE = 2


@dataclass
class Outcome:
    flaws: dict  # The ids behind each kind of flaw that was found.
    figures: dict


def soak(postgres, kafka, *, traces, faults, seed, shares, workers=2, tell=print):
    rng, began = random.Random(seed), time.monotonic()
    plan, sent, due, late = schedule(rng, faults), [], [], []
    with Cluster(postgres, kafka) as cluster, closing(Sender(cluster)) as sender:
        try:
            cluster.start(workers)
            for number, fault in enumerate(plan, 1):
                piece = make_slice(rng, traces * number // faults - len(sent), shares)
                prepare(cluster, fault)
                held = int(len(piece.messages) * shares.held_back)
                sending = sender.start(piece.messages[held:], _SECONDS_A_SLICE)
                # Each fault waits for some of its own slice, so that it meets work in progress.
                _await_answers(cluster, len(sent) + int(len(piece.traces) * rng.uniform(0, 0.3)))
                time.sleep(rng.uniform(0, 0.2))
                sent += piece.traces
                due.append(len(sent) - cluster.count("answers"))
                tell(f"{time.monotonic() - began:4.0f} s  {fault.__name__}, {due[-1]:,} due")
                sending += sender.start(late + piece.messages[:held], _SECONDS_A_SLICE)
                late = piece.late
                fault(cluster, rng)
                for future in sending:
                    future.result()
            for future in sender.start(late, 0):
                future.result()
            eventually(lambda: _is_finished(cluster), PATIENCE, interval=1)
            for replica in cluster.replicas:
                assert replica.running()
                eventually(replica.answers, PATIENCE)
            flaws, figures = audit(cluster, sent)
            figures |= _figures(cluster, plan, sender)
            figures["long runs"] = sum(bool(each.steps) for each in sent)
            figures["revised"] = cluster.count("answers WHERE revision > 1")
            figures["answers due at a fault"] = [min(due), max(due)]
            figures["seconds"] = round(time.monotonic() - began)
            flaws |= _flaws_of_processes(cluster)
        except BaseException:
            _show_logs(cluster, tell)
            raise
        if any(flaws.values()):
            _show_logs(cluster, tell)
    return Outcome({name: ids for name, ids in flaws.items() if ids}, figures)


def _await_answers(cluster, count):
    eventually(lambda: cluster.count("answers") > count, PATIENCE, interval=0.5)


def _is_finished(cluster):
    """Twice, since work moves from one queue to the next while they are counted."""
    for _ in range(2):
        left = unfinished(cluster)
        assert not left, left
    return True


def _figures(cluster, plan, sender):
    return {
        "faults": dict(Counter(fault.__name__ for fault in plan)),
        "sent again": dict(sender.retries),
        "consumers' MB": [round(each.megabytes()) for each in cluster.having(CONSUMER)],
        "workers' MB": [round(each.megabytes()) for each in cluster.having(WORKER)],
    }


def _flaws_of_processes(cluster):
    for replica in cluster.replicas:
        replica.process.terminate()
    logs = {replica.address: replica.log.read_text() for replica in cluster.everyone}
    return {
        "failed to exit": {each.address for each in cluster.replicas if each.process.wait(60)},
        "unforeseen errors": {address for address, log in logs.items() if "Traceback" in log},
    }


def _show_logs(cluster, tell):
    for replica in cluster.everyone:
        log = replica.log.read_text(errors="replace")
        start = log.find("Traceback") if "Traceback" in log else max(len(log) - 1500, 0)
        tell(f"--- {replica.roles[0]} at {replica.address}\n{log[start : start + 8000]}")
