"""Runs the targets under atheris. Import it before `sidecar`, which it instruments.

A run goes on after a finding, and keeps the first input that fails at each line.
"""

import hashlib
import multiprocessing
import os
import time
import traceback
from multiprocessing.connection import wait
from pathlib import Path

import atheris

# Instrumenting is slow, so only what reads input gets it.
with atheris.instrument_imports(include=["sidecar"]):
    import sidecar.config.load
    import sidecar.ingest.evaluations
    import sidecar.ingest.files.gathering
    import sidecar.parsing.body_limits
    import sidecar.review.label_files.csv_rows  # noqa: F401

from fuzz.mutation import mutated
from fuzz.seeds import SEEDS
from fuzz.targets import TARGETS
from sidecar.domain.errors import SidecarError

_SLOW_SECONDS = 3
_JSON_TARGETS = ("otlp_json", "record", "tool_result", "feedback")


class Run:
    def __init__(self, name, seconds, folder):
        self.name, self.folder = name, folder
        self.inputs = self.accepted = 0
        self.findings = set()
        self.start = time.process_time()
        self.seconds = seconds

    def try_input(self, data):
        start = time.process_time()
        self.inputs += 1
        try:
            TARGETS[self.name](data)
            self.accepted += 1
        except SidecarError:
            pass
        except Exception as error:
            self._keep(_place_of(error), data, traceback.format_exc())
        if time.process_time() - start > _SLOW_SECONDS:
            self._keep("slow", data, f"It took over {_SLOW_SECONDS} CPU-seconds.\n")
        if time.process_time() - self.start > self.seconds:
            self._finish()

    def _keep(self, place, data, report):
        if place not in self.findings:
            self.findings.add(place)
            path = self.folder / "findings" / f"{self.name}-{place}"
            path.write_bytes(data)
            print(f"{path}\n{report}", flush=True)

    def _finish(self):
        """libFuzzer counts time by the wall clock, and takes `sys.exit` for a crash."""
        counts = f"{self.inputs} inputs, {self.accepted} accepted, {len(self.findings)} findings"
        print(f"{self.name}: {counts}", flush=True)
        os._exit(bool(self.findings))


def _place_of(error):
    frames = traceback.extract_tb(error.__traceback__)
    *_, last = (f for f in frames if Path(f.filename).is_relative_to(Path(__file__).parents[1]))
    return f"{type(error).__name__}-{Path(last.filename).stem}-{last.lineno}"


def _mutate_json(data, max_size, seed):
    changed = mutated(data, seed) if seed % 5 else None
    return changed if changed and len(changed) <= max_size else atheris.Mutate(data, max_size)


def run(names, seconds, jobs, folder):
    """Whether nothing was found. libFuzzer never returns, so each target has a process."""
    fork = multiprocessing.get_context("fork")
    processes = [fork.Process(target=_fuzz, args=(n, seconds, folder), name=n) for n in names]
    for process in processes:
        while len(running := multiprocessing.active_children()) >= jobs:
            wait([each.sentinel for each in running])
        process.start()
    for process in processes:
        process.join()
        if process.exitcode:
            print(f"{process.name} failed; libFuzzer's log is {folder / process.name}.log")
    return not any(process.exitcode for process in processes)


def _fuzz(name, seconds, folder):
    with (folder / f"{name}.log").open("w") as log:
        os.dup2(log.fileno(), 2)
    corpus = folder / "corpus" / name
    corpus.mkdir(parents=True, exist_ok=True)
    seeds = SEEDS[name]()
    for seed in seeds:
        (corpus / hashlib.sha1(seed).hexdigest()).write_bytes(seed)
    options = [
        f"-max_len={max(4096, 2 * max(map(len, seeds)))}",
        f"-artifact_prefix={folder}/findings/{name}-",
        "-timeout=300",
        "-report_slow_units=300",  # By the wall clock; `Run` goes by CPU time.
        "-rss_limit_mb=1024",
    ]
    mutator = {"custom_mutator": _mutate_json} if name in _JSON_TARGETS else {}
    atheris.Setup([name, str(corpus), *options], Run(name, seconds, folder).try_input, **mutator)
    atheris.Fuzz()
