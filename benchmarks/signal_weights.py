"""Fits the free signals' default weights, and tests them on sets that they were not fitted to.

sidecar evaluate runs --data DIR
python benchmarks/signal_weights.py sidecar-evaluation/runs
"""

import json
import sys
from pathlib import Path

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from sidecar.domain.findings import StoredFinding
from sidecar.signals.weighing import RECENT, WEIGHTS, transformed, usual_of, weigh

EQUAL = 0.3  # Every weight is drawn towards this.
PENALTY = 0.1


def replay(runs, weights):
    """Each run with what was usual before it."""
    due = 0
    for number, run in enumerate(runs):
        if number >= due:
            past = [each["signals"] for each in runs[max(number - RECENT, 0) : number]]
            usual, due = usual_of(past, weights), number + min(max(number // 10, 1), 50)
        yield run, usual


def standardised(runs):
    rows = []
    for run, usual in replay(runs, dict.fromkeys(WEIGHTS, 1.0)):
        values = run["signals"]
        rows.append(
            [
                slope * (transformed(name, values[name]) - mean) if name in values else 0.0
                for name, (mean, slope) in usual.scales.items()
            ]
        )
    return np.array(rows), np.array([not run["correct"] for run in runs])


def fit(sets):
    """Logistic regression with an intercept for each set. Each set counts the same."""
    count = len(WEIGHTS)

    def loss(point):
        weights, gradient = point[:count], np.zeros_like(point)
        total = PENALTY * ((weights - EQUAL) ** 2).sum()
        gradient[:count] = 2 * PENALTY * (weights - EQUAL)
        for place, (values, wrong) in enumerate(sets, count):
            odds = values @ weights + point[place]
            total += np.mean(np.logaddexp(0, odds) - wrong * odds)
            errors = (expit(odds) - wrong) / len(odds)
            gradient[:count] += errors @ values
            gradient[place] = errors.sum()
        return total, gradient

    bounds = [(0, None)] * count + [(None, None)] * len(sets)
    best = minimize(loss, np.zeros(count + len(sets)), jac=True, bounds=bounds)
    return dict(zip(WEIGHTS, best.x[:count].tolist(), strict=True))


def figures(runs, weights):
    odds = []
    for run, usual in replay(runs, weights):
        found = [StoredFinding(f["code"], 0, turns_ago=f["turns_ago"]) for f in run["findings"]]
        odds.append(weigh(run["signals"], found, usual).log_odds)
    flagged, wrong = np.array(odds) >= 0, np.array([not run["correct"] for run in runs])
    return roc_auc_score(wrong, odds), flagged[~wrong].mean(), flagged[wrong].mean()


def main(folder):
    sets = {
        path.parent.name: [json.loads(line) for line in path.read_bytes().splitlines()]
        for path in sorted(Path(folder).glob("*/answers.jsonl"))
    }
    tables = {name: standardised(runs) for name, runs in sets.items()}
    print("Fitted to all sets:", {name: round(w, 2) for name, w in fit(tables.values()).items()})
    choices = {
        "default weights": lambda name: WEIGHTS,
        "equal weights": lambda name: dict.fromkeys(WEIGHTS, EQUAL),
        "fitted to the others": lambda name: fit([t for key, t in tables.items() if key != name]),
    }
    for title, choose in choices.items():
        rows = {name: figures(runs, choose(name)) for name, runs in sets.items()}
        print(f"\n{title}: mean AUROC {np.mean([row[0] for row in rows.values()]):.3f}")
        for name, (auroc, right, wrong) in rows.items():
            print(f"  {name:16} {auroc:.3f}  flags {right:.0%} of right, {wrong:.0%} of wrong")


if __name__ == "__main__":
    main(sys.argv[1])
