"""Checks comparisons of releases against a simulated truth, or on recorded runs.

    python benchmarks/comparison.py [--runs 400]
    python benchmarks/comparison.py --recorded FOLDER

The folder holds labelled runs, as for `sidecar evaluate runs`. The sidecar never sees their labels.
"""

import argparse
import itertools
import json
import random
import tempfile
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from msgspec.structs import replace
from scipy.special import expit

from sidecar.answers.context import Context
from sidecar.calibration.comparison.changes import latest_change
from sidecar.calibration.comparison.judging import (
    ONCE,
    WATCHING,
    SamplePair,
    judge,
    with_trusted_labels,
)
from sidecar.calibration.comparison.sample import sample_of
from sidecar.config.flag import ThresholdSettings
from sidecar.config.load import settings_from
from sidecar.evaluation.runs.reading import files_in, read_runs
from sidecar.ingest.records import store_records
from sidecar.store import samples
from sidecar.store.schema import migrate

THRESHOLDS = ThresholdSettings()
CLEAR_GAP = 0.25  # Between two models' true error rates.


@dataclass(frozen=True)
class App:
    """A conversation's turns are all right or all wrong, which is the hardest case."""

    conversations: int = 300
    turns: float = 1  # The mean of a geometric distribution.
    session_ids: bool = True
    labelled: tuple[float, float] = (0, 0)  # The share of unflagged answers, and of flagged ones.
    whole: bool = False  # A label goes to every turn of a conversation.

    def sample(self, rng, error_rate, start=0.0):
        """Wrong answers have a finding four times as often. The times fill one unit."""
        lengths = rng.geometric(1 / self.turns, self.conversations)
        of = np.repeat(np.arange(self.conversations), lengths)
        wrong = rng.random(self.conversations) < error_rate
        found = rng.random(self.conversations) < np.where(wrong, 0.6, 0.15)
        wrong, found = wrong[of], found[of]
        doubt = expit(np.where(found, 1, -1) * rng.exponential(1 + wrong * found))
        lot = rng.random(self.conversations)[of] if self.whole else rng.random(len(of))
        has_label = lot < np.where(found, self.labelled[1], self.labelled[0])
        turn = np.concatenate([np.arange(length) + 1 for length in lengths])
        return {
            "id": [f"{start}-{number}" for number in range(len(of))],
            "session_id": [f"{start}-{each}" if self.session_ids else None for each in of],
            "time": (start + of / self.conversations).tolist(),
            "sample_key": rng.random(len(of)).tolist(),
            "label": np.where(has_label, ~wrong, None).tolist(),
            "flagged": found.tolist(),
            "fixed_doubt": doubt.tolist(),
            "finding_codes": ['["unsupported_value"]' if each else None for each in found],
            "signals": [
                json.dumps({"unsupported_values": has, "user_turns": place})
                for has, place in zip(found.astype(int).tolist(), turn.tolist(), strict=True)
            ],
            "methods": ["{}"] * len(of),
        }


def as_sample(*parts):
    size = sum(len(part["id"]) for part in parts)
    columns = defaultdict(lambda: [None] * size)
    columns.update({name: [v for part in parts for v in part[name]] for name in parts[0]})
    return sample_of(columns, np.ones(size))


def compared(a, b, strictness=ONCE):
    pair = SamplePair("app", "release", ("a", "b"), with_trusted_labels(a, b), THRESHOLDS)
    return judge(pair, strictness)


def trials(runs, app, rates, other=None):
    """The comparisons of two releases with these true error rates. `other` is the second's app."""
    for seed in range(runs):
        rng = np.random.default_rng(seed)
        a, b = app.sample(rng, rates[0]), (other or app).sample(rng, rates[1], start=1.0)
        yield compared(as_sample(a), as_sample(b))


def alerts(runs, app, rates, looks=40):
    """For each run, the share of the new release's answers at which the alert first fired."""
    for seed in range(runs):
        rng = np.random.default_rng(seed)
        a, b = as_sample(app.sample(rng, rates[0])), as_sample(app.sample(rng, rates[1], 1.0))
        shares = np.geomspace(0.01, 1, looks)
        verdicts = (compared(a, b.between(1, 1 + share), WATCHING).verdict for share in shares)
        yield next((s for s, v in zip(shares, verdicts, strict=True) if v == "worse"), None)


def changes(runs, app, rates):
    """The change that the overview would name, when the rate goes through these in turn."""
    for seed in range(runs):
        rng = np.random.default_rng(seed)
        parts = (app.sample(rng, rate, float(start)) for start, rate in enumerate(rates))
        yield latest_change("app", as_sample(*parts), THRESHOLDS)


APPS = {
    "No labels": App(),
    "No labels, 30 conversations": App(30),
    "No labels, 5 turns": App(turns=5),
    "No labels, 5 turns, no session ids": App(turns=5, session_ids=False),
    "All labelled": App(200, labelled=(1, 1)),
    "5% of unflagged and 50% of flagged labelled": App(1500, labelled=(0.05, 0.5)),
    "5 turns, whole conversations labelled, 15% and 60%": App(
        400, 5, labelled=(0.15, 0.6), whole=True
    ),
}


def simulate(runs):
    print("| App | Same rate: called different | 7% to 33%: worse | Covered |")
    print("|---|--:|--:|--:|")
    for name, app in APPS.items():
        same = [each.verdict != "unclear" for each in trials(runs, app, (0.2, 0.2))]
        rise = list(trials(runs // 2, app, (0.07, 0.33)))
        by_labels = [
            e.error_rate_difference for e in rise if e.error_rate_difference.low is not None
        ]
        covered = (
            f"{np.mean([d.low <= 0.26 <= d.high for d in by_labels]):.1%}" if by_labels else ""
        )
        worse = np.mean([each.verdict == "worse" for each in rise])
        print(
            f"| {name} | {np.mean(same):.1%} | {worse:.0%} | {covered} |",
            flush=True,
        )
    evenly, by_flag = App(1500, labelled=(0.15, 0.15)), App(1500, labelled=(0.05, 0.6))
    unlike = [each.verdict != "unclear" for each in trials(runs, evenly, (0.2, 0.2), by_flag)]
    print(f"\nOne side labelled evenly, one by its flags: called different {np.mean(unlike):.1%}")
    watched = {
        "no labels": App(1500),
        "5 turns": App(600, 5),
        "biased labels": App(1500, labelled=(0.1, 0.6)),
    }
    for name, app in watched.items():
        false = [each is not None for each in alerts(runs // 4, app, (0.2, 0.2))]
        true = [each or np.inf for each in alerts(runs // 20, app, (0.07, 0.33))]
        print(
            f"Alert, {name}: false in {sum(false)} of {len(false)} runs; on a rise it fires after "
            f"a median of {np.median(true) * app.conversations:.0f} conversations",
            flush=True,
        )
    for name in ("No labels, 5 turns", "All labelled", list(APPS)[5]):
        false = [each is not None for each in changes(runs // 2, APPS[name], (0.2, 0.2))]
        true = [each and each.verdict for each in changes(runs // 4, APPS[name], (0.07, 0.33))]
        print(
            f"Overview, {name}: a false change in {np.mean(false):.1%}; "
            f"the rise is named in {true.count('worse') / len(true):.0%}",
            flush=True,
        )


def stored_samples(runs):
    """Each model's runs, sent one model after another, as releases follow each other."""
    models = sorted({run.model for run in runs})
    random.Random(1).shuffle(models)
    runs = sorted(runs, key=lambda run: models.index(run.model))
    with tempfile.TemporaryDirectory() as folder:
        context = Context(settings_from({"database": f"sqlite:///{folder}/runs.db"}))
        migrate(context.database)
        for start in range(0, len(runs), 200):
            records = [
                replace(run.record, id=f"run-{start + n}", service="app", model=run.model)
                for n, run in enumerate(runs[start : start + 200])
            ]
            with context.transaction() as tx:
                store_records(tx, records)
        with context.database.read() as connection:
            stretches = {name: samples.Stretch("app", value=("model", name)) for name in models}
            found = {name: samples.read(connection, [s], 10**6) for name, s in stretches.items()}
        context.database.close()
    return found


def recorded(folder, runs):
    print("| Set | Pairs | Worse | Unclear | Better | Weakest against strongest | Random halves |")
    print("|---|--:|--:|--:|--:|---|--:|")
    for name, path in files_in(folder).items():
        given = read_runs(path, seed=0)
        sides, rng = stored_samples(given), np.random.default_rng(0)
        wrong = {m: np.mean([not run.correct for run in given if run.model == m]) for m in sides}
        models = sorted(sides, key=wrong.get)
        pairs = [
            p for p in itertools.combinations(models, 2) if wrong[p[1]] - wrong[p[0]] >= CLEAR_GAP
        ]
        verdicts = Counter(compared(sides[a], sides[b]).verdict for a, b in pairs)
        halves = []
        for model in itertools.islice(itertools.cycle(models), runs):
            first = rng.permutation(len(sides[model])) % 2 == 0
            halves.append(compared(sides[model].where(first), sides[model].where(~first)).verdict)
        print(
            f"| {name} | {len(pairs)} | {verdicts['worse']} | {verdicts['unclear']} "
            f"| {verdicts['better']} | {compared(sides[models[0]], sides[models[-1]]).verdict} "
            f"| {1 - halves.count('unclear') / len(halves):.1%} |",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=400)
    parser.add_argument("--recorded", type=Path)
    options = parser.parse_args()
    recorded(options.recorded, options.runs) if options.recorded else simulate(options.runs)
