"""Measures the judge or step certainty on a sample of labelled runs, with any backend.

    python benchmarks/bought_signals.py judge RUNS/*.jsonl.gz --config sidecar.toml

The files are those of `sidecar evaluate runs`. Every model call is kept under `--output`, so the
same command goes on where it stopped. It prints one line of JSON for each file, and one for all.
"""

import argparse
import json
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import zip_longest
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from sidecar.answers.methods import obstacle
from sidecar.answers.previewing import StreamHistory
from sidecar.answers.scoring import Scorer
from sidecar.config.load import load_settings
from sidecar.config.settings import Settings
from sidecar.domain.answer import StoredAnswer
from sidecar.domain.chat import ToolDefinition
from sidecar.domain.evidence import Method
from sidecar.evaluation.backends import JournalledBackends
from sidecar.evaluation.bootstrap import TaskBootstrap
from sidecar.evaluation.journal import Journal
from sidecar.evaluation.results import figure
from sidecar.evaluation.runs.reading import LabelledRun, read_runs
from sidecar.evidence.resampler import EvidenceTask, Resampler
from sidecar.signals import Run
from sidecar.signals.registry import BOUGHT_SIGNALS

_TYPES = {bool: "boolean", int: "number", float: "number", list: "array", dict: "object"}

Case = tuple[str, LabelledRun, StoredAnswer]  # With the name of its file.


def sample_of(path: Path, settings: Settings, options: argparse.Namespace) -> list[Case]:
    """The first runs, in a seeded order, that are short enough and that the method can serve."""
    runs, scorer = read_runs(path, options.seed), Scorer(settings)
    history, now = StreamHistory(settings.history), datetime.now(UTC)
    drafts = [
        scorer.draft_record(replace(run.record, id=run.name, model=run.model or None), now)
        for run in runs
    ]
    tools, cases = tools_called(drafts), []
    for run, draft in zip(runs, drafts, strict=True):
        scored = with_tools(scorer.judged(history.measure(draft)), tools)
        if run.length <= options.longest and not obstacle(options.method, scored.turn, settings):
            cases.append((path.name, run, scored))
        if len(cases) == options.count:
            break
    return cases


def tools_called(drafts: Sequence[StoredAnswer]) -> dict[str, ToolDefinition]:
    """Definitions with the arguments that most calls of each tool have."""
    calls: Counter[str] = Counter()
    keys: defaultdict[str, Counter[tuple[str, str]]] = defaultdict(Counter)
    for call in (call for draft in drafts for call in Run(draft.turn).calls):
        calls[call.name] += 1
        given = call.use.arguments if isinstance(call.use.arguments, dict) else {}
        keys[call.name].update((key, _TYPES.get(type(v), "string")) for key, v in given.items())
    tools = {}
    for name, count in calls.items():
        usual = {key: {"type": kind} for (key, kind), n in keys[name].items() if 2 * n > count}
        tools[name] = ToolDefinition(name, None, {"type": "object", "properties": usual})
    return tools


def with_tools(scored: StoredAnswer, tools: dict[str, ToolDefinition]) -> StoredAnswer:
    """A run without definitions is offered the tools that it called, which favours agreement."""
    turn = scored.turn
    if turn.request is None or turn.request.tools:
        return scored
    offered = tuple(tools[name] for name in sorted({call.name for call in Run(turn).calls}))
    return replace(scored, turn=replace(turn, request=replace(turn.request, tools=offered)))


def measured(
    cases: Sequence[Case], settings: Settings, options: argparse.Namespace
) -> Iterator[tuple[Case, StoredAnswer]]:
    options.output.mkdir(parents=True, exist_ok=True)
    backends = JournalledBackends(settings, Journal(options.output / "calls.jsonl"))
    resampler, scorer = Resampler(settings, backends=backends), Scorer(settings)
    stop_at = time.monotonic() + options.seconds
    for case in cases:
        if time.monotonic() > stop_at:
            return
        scored = case[2]
        [evidence] = resampler.resample([EvidenceTask(scored.turn, methods=(options.method,))])
        yield case, scorer.rescore(scored, evidence)


def figures(done: Sequence[tuple[Case, StoredAnswer]], method: Method) -> dict[str, Any]:
    [signal] = (each for each in BOUGHT_SIGNALS.values() if each.method == method)
    runs, free = [case[1] for case, _ in done], [case[2] for case, _ in done]
    bought, files = [scored for _, scored in done], [case[0] for case, _ in done]
    wrong = np.array([not run.correct for run in runs])
    values = np.array([each.assessment.signals.get(signal.name) for each in bought], dtype=float)
    doubts = {
        "signal": values if signal.direction == "high" else 1 - values,
        "free_doubt": np.array([each.verdict.doubt for each in free], dtype=float),
        "doubt_with_signal": np.array([each.verdict.doubt for each in bought], dtype=float),
        "length": np.array([run.length for run in runs], dtype=float),
    }
    bootstrap, has = TaskBootstrap([run.task for run in runs], wrong, 0), ~np.isnan(values)
    pairs = zip(free, bought, strict=True)
    added = np.array([bool(b.verdict.flagged and not f.verdict.flagged) for f, b in pairs])
    return {
        "runs": len(runs),
        "wrong": int(wrong.sum()),
        "with_signal": int(has.sum()),
        "mean": round(float(values[has].mean()), 3) if has.any() else None,
        "auroc": {
            name: figure(bootstrap.auroc(np.where(has, doubt, np.nan), files), "too few runs")
            for name, doubt in doubts.items()
        },
        "doubted": {
            name: [int((doubts["signal"][rows] > 0.5).sum()), int((rows & has).sum())]
            for name, rows in (("wrong", wrong), ("right", ~wrong))
        },
        "flags_added": {"wrong": int((added & wrong).sum()), "right": int((added & ~wrong).sum())},
        "tokens_per_run": round(np.mean([each.evidence.tokens for each in bought])),
        "missing": Counter(
            filter(None, (e.assessment.unavailable.get(signal.name) for e in bought))
        ),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("method", choices=["judge", "steps"])
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--config", type=Path, required=True, help="Settings with a backend.")
    parser.add_argument("--count", type=int, default=100, help="The most runs of each file.")
    parser.add_argument("--longest", type=int, default=10**9, help="In characters.")
    parser.add_argument("--seconds", type=float, default=10**9, help="Stop asking after this.")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", type=Path, default=Path("sidecar-evaluation/bought"))
    options = parser.parse_args()
    settings = load_settings(options.config)
    samples = [sample_of(path, settings, options) for path in options.files]
    cases = [case for row in zip_longest(*samples) for case in row if case]
    if not (done := list(measured(cases, settings, options))):
        parser.exit(1, "No run is short enough and has a backend that the method can use.\n")
    parts = {path.name: [d for d in done if d[0][0] == path.name] for path in options.files}
    for name, part in (parts | {"all": done}).items():
        if part:
            print(json.dumps({"file": name} | msgspec.to_builtins(figures(part, options.method))))


if __name__ == "__main__":
    main()
