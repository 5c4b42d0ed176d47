"""What goes wrong in the soak. An outage is over, and a victim started again, when it returns."""

import time
from contextlib import ExitStack

from tests.faults.freezing import frozen
from tests.faults.soak.cluster import CONSUMER
from tests.faults.soak.sender import PATIENCE
from tests.support.waiting import eventually


def kill_consumer(cluster, rng):
    _kill_and_restart(_a_consumer(cluster, rng))


def kill_worker(cluster, rng):
    """One that has jobs in hand."""
    _kill_and_restart(eventually(lambda: cluster.kept_waiting, PATIENCE)[-1])
    cluster.model_answers.set()


def replace_consumer(cluster, rng):
    """One leaves on SIGTERM, and a new one joins."""
    leaving = _a_consumer(cluster, rng)
    cluster.replicas.remove(leaving)
    cluster.add(CONSUMER)
    assert leaving.terminate() == 0


def freeze_consumer(cluster, rng):
    """For longer than its session, so that it wakes up with partitions that others now have."""
    with frozen(_a_consumer(cluster, rng)):
        time.sleep(rng.uniform(8, 12))


def kill_kafka(cluster, rng):
    """Every broker."""
    cluster.kafka.kill()
    cluster.kafka.start()


def kill_one_broker(cluster, rng):
    """For long enough that the others take over its partitions."""
    rng.choice(cluster.kafka.nodes).kill()
    time.sleep(rng.uniform(15, 20))
    cluster.kafka.start()


def restart_one_broker(cluster, rng):
    rng.choice(cluster.kafka.nodes).stop()
    cluster.kafka.start()


def cut_off_consumer(cluster, rng):
    """From the database. It keeps its partitions, and the locks of any open transaction."""
    with cluster.links[_a_consumer(cluster, rng)].cut():
        time.sleep(rng.uniform(11, 15))


def cut_off_database(cluster, rng):
    """From every replica, for long enough that they give up on it."""
    _await_starts(cluster)
    with ExitStack() as cuts:
        for replica in cluster.replicas:
            cuts.enter_context(cluster.links[replica].cut())
        time.sleep(rng.uniform(11, 15))


def crash_database(cluster, rng):
    _await_starts(cluster)
    cluster.postgres.kill()
    time.sleep(rng.uniform(1, 3))
    cluster.postgres.start()


def stop_database(cluster, rng):
    _await_starts(cluster)
    cluster.postgres.stop()
    time.sleep(rng.uniform(3, 6))
    cluster.postgres.start()


def freeze_database(cluster, rng):
    """For long enough that the replicas give up on it."""
    _await_starts(cluster)
    with frozen(cluster.postgres):
        time.sleep(rng.uniform(11, 15))


def hang_model_server(cluster, rng):
    eventually(lambda: cluster.kept_waiting, PATIENCE)
    time.sleep(rng.uniform(3.5, 5))
    cluster.model_answers.set()


def fail_webhook(cluster, rng):
    working, cluster.hook.respond = cluster.hook.respond, lambda body: (503, {})
    time.sleep(rng.uniform(1, 3))
    cluster.hook.respond = working


BASIC = [kill_consumer, kill_worker, replace_consumer, kill_kafka, crash_database]
# These take longer, or need three brokers.
OTHERS = [
    *(cut_off_database, kill_one_broker, cut_off_consumer, freeze_consumer, restart_one_broker),
    *(stop_database, freeze_database, hang_model_server, fail_webhook),
]


def schedule(rng, count):
    """The basic faults come first into the choice, and twice as often as the others."""
    kinds = [*BASIC, *OTHERS, *BASIC]
    chosen = [kinds[number % len(kinds)] for number in range(count)]
    rng.shuffle(chosen)
    return chosen


def prepare(cluster, fault):
    """Comes before the fault's traffic, or its jobs might all be done before the fault."""
    if fault in (kill_worker, hang_model_server):
        cluster.kept_waiting.clear()
        cluster.model_answers.clear()


def _a_consumer(cluster, rng):
    chosen = rng.choice(cluster.having(CONSUMER))
    eventually(chosen.listens, PATIENCE)
    return chosen


def _kill_and_restart(replica):
    replica.kill()
    replica.start()


def _await_starts(cluster):
    """A replica that finds no database at its start exits, and here nothing would restart it."""
    for replica in cluster.replicas:
        eventually(replica.listens, PATIENCE)
