"""Run the tests' servers by hand, until Ctrl-C: `python -m tests.support.services`."""

import argparse
import signal
import sys
from contextlib import ExitStack, suppress

from tests.support.services.cache import UnavailableError
from tests.support.services.kafka import Kafka
from tests.support.services.postgres import Postgres
from tests.support.services.prometheus import Prometheus

NAMES = ["postgres", "kafka", "prometheus"]


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument("--scrape", default="127.0.0.1:4318", help="the sidecar's address")
    return parser.parse_args()


def serve(arguments):
    """Standard output gets only lines that a shell can source."""
    with ExitStack() as stack:

        def start(server):
            print(f"Starting {server.name}...", file=sys.stderr)
            stack.enter_context(server)
            print(f"# {server.name}: process {server.process.pid}, log {server.log}")
            return server

        if "postgres" in arguments.only:
            print(f"export SIDECAR_TEST_POSTGRES={start(Postgres()).url}")
        if "kafka" in arguments.only:
            print(f"export SIDECAR_TEST_KAFKA={start(Kafka()).address}")
        if "prometheus" in arguments.only:
            print(f"# {start(Prometheus([arguments.scrape])).url} scrapes {arguments.scrape}")
        print("Ready. Ctrl-C stops the servers and deletes their data.", file=sys.stderr)
        signal.pause()


def main():
    sys.stdout.reconfigure(line_buffering=True)
    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    try:
        with suppress(KeyboardInterrupt):
            serve(parse_arguments())
    except UnavailableError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
