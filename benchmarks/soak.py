"""Streams traces through real replicas, three Kafka brokers and PostgreSQL while faults hit them.

    python -m benchmarks.soak [--traces 10000] [--faults 14] [--seed 1]

It starts servers of its own, as the tests do. It exits 1 if anything was lost or duplicated.
"""

import argparse
import json
import logging
import signal
import sys
from functools import partial

from tests.faults.soak.run import soak
from tests.faults.soak.traffic import Shares
from tests.support.services.kafka import KafkaCluster
from tests.support.services.postgres import Postgres


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--traces", type=int, default=10_000)
    parser.add_argument("--faults", type=int, default=14)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if not 0 < options.faults <= options.traces // 50:
        parser.error("it needs at least one fault, and 50 traces for each")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that its servers stop too.
    logging.getLogger("kafka").setLevel(logging.CRITICAL)
    tell = partial(print, file=sys.stderr, flush=True)
    with Postgres() as postgres, KafkaCluster() as kafka:
        outcome = soak(postgres, kafka, **vars(options), shares=Shares(held_back=0.3), tell=tell)
    print(json.dumps(outcome.figures, indent=2))
    for flaw, ids in outcome.flaws.items():
        print(f"{flaw}: {len(ids):,}, such as {sorted(map(str, ids))[:5]}")
    print("FAILED" if outcome.flaws else "Nothing was lost or duplicated.")
    sys.exit(bool(outcome.flaws))


if __name__ == "__main__":
    main()
