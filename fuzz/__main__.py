"""Fuzzes the parsers and the API. The exit status is 1 when something was found."""

import argparse
import sys
from pathlib import Path

_PARSERS = "otlp_protobuf otlp_json record tool_result file feedback sheet compressed settings"
_ALL = [*_PARSERS.split(), "api"]


def main():
    parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", help=f"by default all: {', '.join(_ALL)}")
    parser.add_argument("--seconds", type=float, default=20, help="CPU time for each parser")
    parser.add_argument("--examples", type=int, default=25, help="random requests for each route")
    parser.add_argument("--jobs", type=int, default=1, help="parsers that run at one time")
    parser.add_argument("--folder", type=Path, default=".cache/fuzz", help="corpus and findings")
    options = parser.parse_args()
    if unknown := set(options.targets) - set(_ALL):
        parser.error(f"no such target: {', '.join(sorted(unknown))}")
    (options.folder / "findings").mkdir(parents=True, exist_ok=True)
    targets, passed = options.targets or _ALL, True
    if names := [name for name in targets if name != "api"]:
        from fuzz import parsers

        passed &= parsers.run(names, options.seconds, options.jobs, options.folder)
    if "api" in targets:
        from fuzz import api

        passed &= api.run(options.examples, options.folder)
    sys.exit(not passed)


main()
