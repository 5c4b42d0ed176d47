"""Checks the statistics against simulated traffic whose truth is known.

    python benchmarks/calibration.py [--runs 1000] [--results FILE] [--only EXPERIMENT]

A hidden x ~ N(0, 1) gives P(wrong) = sigmoid(a + 1.7 x), 11% in all. The top 20% are flagged;
80% of those and 5% of the rest are labelled. With `--results`, a stopped run resumes.
"""

import argparse
import json
from collections import defaultdict
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, ndtri

from sidecar.calibration.features import DOUBT_FEATURE
from sidecar.calibration.figures import ScoreStudy
from sidecar.calibration.fitted import CertificationState, Ranking
from sidecar.calibration.rates import audit_disagreement, error_rate
from sidecar.calibration.risk import learn, ranks
from sidecar.calibration.separation import Labelled, auroc_terms
from sidecar.calibration.targets import advance, flagged_now
from sidecar.calibration.traffic import FLAGGED, UNFLAGGED, Traffic
from sidecar.calibration.weights import weigh_by_lead
from sidecar.config.calibration import CalibrationSettings
from sidecar.config.flag import FlagSettings
from sidecar.domain.answer import USUAL_PRIORITY
from sidecar.domain.evidence import METHODS

SLOPE, ERROR_RATE, FLAGGED_SHARE, AUDIT_RATE, FLAGGED_LABELLED = 1.7, 0.11, 0.2, 0.05, 0.8
TARGET = 0.05
SCORE, SECOND = "tool_entropy/sum", "predictive_entropy/served"
ADDED = (SECOND, "semantic_entropy/counts", "sta_s/counts")

QUANTILES = ndtri((np.arange(20_000) + 0.5) / 20_000)
INTERCEPT = brentq(lambda a: expit(a + SLOPE * QUANTILES).mean() - ERROR_RATE, -10, 0)


def true_risk(x):
    return expit(INTERCEPT + SLOPE * x)


def entropy(x):
    """A score is x on the scale of an entropy."""
    return 1 + x / 5


def make_traffic(features, wrong, flagged, **columns):
    """Every row stands for itself, and arrives a second after the one before."""
    size = len(wrong)
    defaults = {
        "bought": {},
        "first_flag": np.full(size, -1),
        "verdict": np.zeros(size, dtype=np.intp),
        "mass": np.ones(size),
        "uniform": np.ones(size, dtype=bool),
        "audit": np.zeros(size, dtype=bool),
        "audit_rate": np.full(size, AUDIT_RATE),
        "sample_key": np.arange(size) * 0.6180339887498949 % 1,
        "time": np.arange(size, dtype=float),
        "tokens": np.zeros(size),
        "true_share": np.full(size, np.nan),
        "group": np.zeros(size, dtype=np.intp),
        "classes": np.full(size, None),
        "shown_risk": np.full(size, np.nan),
        "terms": np.full(size, None),
        "priority": np.full(size, USUAL_PRIORITY),
        "free_flag": np.full(size, -1),
        "free_risk": np.full(size, np.nan),
        "free_doubt": np.full(size, np.nan),
        "method_tokens": np.zeros((size, len(METHODS))),
    }
    defaults["classes"].fill(())
    flag = np.where(flagged, FLAGGED, UNFLAGGED)
    return Traffic(features, wrong=np.asarray(wrong, float), flag=flag, **defaults | columns)


def simulate(random, size, second=None):
    """Traffic with every label. A `second` score flags too: `noise`, or `half` of the signal."""
    x = random.standard_normal(size)
    scores, edge = {SCORE: x}, ndtri(1 - FLAGGED_SHARE)
    if second:
        scores[SECOND], edge = random.standard_normal(size), ndtri((1 - FLAGGED_SHARE) ** 0.5)
    hidden = (x + scores[SECOND]) / 2**0.5 if second == "half" else x
    return make_traffic(
        {name: entropy(values) for name, values in scores.items()},
        wrong=random.random(size) < true_risk(hidden),
        flagged=np.max(list(scores.values()), axis=0) > edge,
        audit=random.random(size) < AUDIT_RATE,
        sample_key=random.random(size),
    )


def reviewed(traffic, random):
    """Keep the labels that people would give: the audit, and most of what was flagged."""
    chance = (FLAGGED_LABELLED - AUDIT_RATE) / (1 - AUDIT_RATE)
    picked = (traffic.flag == FLAGGED) & (random.random(len(traffic)) < chance)
    return traffic.keep_labels(traffic.audit | picked)


def as_stored(traffic):
    """What the store reads of a large window: the labels, and the lowest sample keys."""
    size, sample_keys = CalibrationSettings().sample_size, traffic.sample_key[~traffic.labelled]
    if len(sample_keys) <= size:
        return traffic
    cut = np.partition(sample_keys, size - 1)[size - 1]
    certain = traffic.labelled | (traffic.audit & traffic.has_evidence.any())
    sampled = replace(traffic, mass=np.where(certain, 1, 1 / cut), uniform=traffic.sample_key < cut)
    return sampled.where(certain | sampled.uniform)


@cache
def population():
    """Fresh answers at even quantiles of x. Their risk is known, so they need no labels."""
    flagged = ndtri(1 - FLAGGED_SHARE) < QUANTILES
    return make_traffic({SCORE: entropy(QUANTILES)}, np.full(len(QUANTILES), np.nan), flagged)


def expected_auroc(score, risk):
    both = np.repeat([False, True], len(risk))
    return auroc_terms(Labelled(np.tile(score, 2), both, np.concatenate([1 - risk, risk])))[0]


@cache
def true_auroc():
    return expected_auroc(QUANTILES, true_risk(QUANTILES))


def ideal_flag_rate():
    below = np.cumsum(true_risk(QUANTILES)) / np.arange(1, len(QUANTILES) + 1)
    return float(np.mean(below > TARGET))


def estimate_error_rate(random, second=None):
    traffic = reviewed(simulate(random, 10_000, second), random)
    rate = error_rate(traffic, weigh_by_lead(traffic))
    return {
        "within 2 points": rate.estimate is not None and abs(rate.estimate - ERROR_RATE) <= 0.02,
        "interval covers": rate.low <= ERROR_RATE <= rate.high,
        "interval width": rate.high - rate.low,
        "unweighted estimate": np.nanmean(traffic.wrong),
        "false warning": audit_disagreement(traffic) is not None,
    }


def predict(random):
    traffic = reviewed(simulate(random, 10_000), random)
    model, risk = learn(traffic).model, true_risk(QUANTILES)
    foreseen = expit(ranks(Ranking(model=model), population()))
    gaps = (foreseen - risk)[np.argsort(foreseen)].reshape(10, -1).mean(axis=1)
    calibration_error, excess = np.abs(gaps).mean(), np.mean((foreseen - risk) ** 2)
    x = random.standard_normal()
    _, low, high = model.p_correct({SCORE: entropy(x)})
    auroc_low, auroc_high = ScoreStudy(traffic, SCORE).figures().auroc_interval
    return {
        "calibration error": calibration_error,
        "Brier above the oracle": excess,
        "both within bounds": calibration_error <= 0.03 and excess <= 0.005,
        "p_correct interval covers": low <= 1 - true_risk(x) <= high,
        "AUROC interval covers": auroc_low <= true_auroc() <= auroc_high,
    }


def certify(random, follow_flags=False, size=50_000, batch=2_500):
    """With `follow_flags`, reviewers label what the learned threshold flags once there is one."""
    flag, progress = FlagSettings(target_error_rate=TARGET), CertificationState()
    world, risk = simulate(random, size), true_risk(QUANTILES)
    seen, held, flag_rate = reviewed(world, random), True, 1.0
    for end in range(batch, size + 1, batch):
        if follow_flags and progress.gate:
            rows = np.arange(end - batch, end)
            new = world.take(rows)
            new = replace(new, flag=np.where(flagged_now(new, progress.gate), FLAGGED, UNFLAGGED))
            seen.flag[rows], seen.wrong[rows] = new.flag, reviewed(new, random).wrong
        progress = advance(progress, as_stored(seen.take(np.arange(end))), None, flag, end, np.inf)
        flag_rate = 1.0
        if progress.gate:
            flagged = flagged_now(population(), progress.gate)
            held, flag_rate = held and risk[~flagged].mean() <= TARGET, flagged.mean()
    return {
        "promise held throughout": held,
        "certified": progress.gate is not None,
        "flagged beyond the ideal": flag_rate - ideal_flag_rate(),
    }


def add_useless_scores(random, biased, labels=150):
    """Two scores of noise and one that runs the wrong way, against the true score alone."""

    def with_added(traffic):
        x, noise = (traffic.features[SCORE] - 1) * 5, random.standard_normal((3, len(traffic)))
        noise[2] = -0.5 * x + 0.75**0.5 * noise[2]
        return replace(
            traffic, features=traffic.features | dict(zip(ADDED, entropy(noise), strict=True))
        )

    traffic = with_added(simulate(random, 2_000 if biased else labels))
    if biased:
        traffic = reviewed(traffic, random)
        traffic = traffic.take(np.arange(np.flatnonzero(traffic.labelled)[labels]))
    model = learn(traffic).model
    if not model:
        return {"refused": True}
    score = ranks(Ranking(model=model), with_added(population()))
    return {
        "refused": False,
        "AUROC lost": true_auroc() - expected_auroc(score, true_risk(QUANTILES)),
    }


def with_doubt(traffic, log_odds):
    """Flagged where the label-free log-odds are above 0, as the fixed rules do."""
    flagged = log_odds > 0
    traffic = traffic.with_feature(DOUBT_FEATURE, (flagged + expit(log_odds)) / 2)
    return replace(traffic, flag=np.where(flagged, FLAGGED, UNFLAGGED))


def agent_traffic(random, size, share_seen=1.0):
    """The doubt sees this share of the variance of x, and the signal `policy` the rest.

    Twenty more signals are noise: rare, and missing on a fifth of the answers. Also gives the risk.
    """
    seen, unseen = random.standard_normal((2, size))
    risk = true_risk(share_seen**0.5 * seen + (1 - share_seen) ** 0.5 * unseen)
    noise = np.where(random.random((20, size)) < 0.2, np.nan, random.poisson(0.1, (20, size)))
    features = {f"noise{n}/": values for n, values in enumerate(noise)}
    traffic = make_traffic(
        features | {"policy/": 1000 * np.exp(-unseen)},
        wrong=random.random(size) < risk,
        flagged=np.zeros(size, dtype=bool),
        audit=random.random(size) < AUDIT_RATE,
        sample_key=random.random(size),
    )
    return with_doubt(traffic, seen - ndtri(1 - FLAGGED_SHARE)), risk


def review_by_doubt(random, learned=False):
    """A third of the labels are the audit's, and the rest the very top of the flagged answers."""
    world, risk = agent_traffic(random, 4000, share_seen=0.5)
    order = risk if learned else world.column(DOUBT_FEATURE)
    queue = np.argsort(-np.where((world.flag == FLAGGED) & ~world.audit, order, 0))
    picked = world.audit.copy()
    picked[queue[: 2 * world.audit.sum()]] = True
    traffic = world.keep_labels(picked)
    if learned:
        traffic = replace(traffic, shown_risk=risk)
    rate = error_rate(traffic, weigh_by_lead(traffic))
    return {
        "interval covers": rate.low <= ERROR_RATE <= rate.high,
        "unweighted estimate": np.nanmean(traffic.wrong),
    } | ({} if rate.estimate is None else {"estimate": rate.estimate})


def add_noise_signals(random, labels):
    """The label-free doubt is the best that there is, so labels can only do harm."""
    model = learn(agent_traffic(random, labels)[0]).model
    if not model:
        return {"refused": True}
    fresh, risk = agent_traffic(random, 4000)
    scores = fresh.column(DOUBT_FEATURE), ranks(Ranking(model=model), fresh)
    before, after = (expected_auroc(score, risk) for score in scores)
    return {"refused": False, "AUROC lost": before - after}


def take_over(random, share_seen, size=600, batch=30):
    """Every answer is labelled, and the risk is tested against the fixed rules after each batch."""
    (world, _), progress, states = agent_traffic(random, size, share_seen), CertificationState(), []
    for end in range(batch, size + 1, batch):
        seen = world.take(np.arange(end))
        progress = advance(progress, seen, learn(seen), FlagSettings(), end, np.inf)
        states.append(progress.gate is not None)
    figures = {"ever took over": any(states), "went back": any(np.diff(np.int8(states)) < 0)}
    if not progress.gate:
        return figures
    fresh, risk = agent_traffic(random, 10_000, share_seen)
    now, before = flagged_now(fresh, progress.gate), fresh.flag == FLAGGED
    return figures | {
        "labels it took": batch * (1 + states.index(True)),
        "flag rate": now.mean(),
        "errors caught": risk[now].sum() / risk.sum(),
        "errors caught before": risk[before].sum() / risk.sum(),
    }


EXPERIMENTS = {
    "error-rate": estimate_error_rate,
    "error-rate-second-score": partial(estimate_error_rate, second="half"),
    "error-rate-noise-flags": partial(estimate_error_rate, second="noise"),
    "p-correct": predict,
    "useless-scores": partial(add_useless_scores, biased=False),
    "useless-scores-biased": partial(add_useless_scores, biased=True),
    "threshold": certify,
    "threshold-followed": partial(certify, follow_flags=True),
    "queue": review_by_doubt,
    "queue-learned": partial(review_by_doubt, learned=True),
    "noise-signals-50": partial(add_noise_signals, labels=50),
    "noise-signals-150": partial(add_noise_signals, labels=150),
    "takeover-needless": partial(take_over, share_seen=1.0),
    "takeover": partial(take_over, share_seen=0.25),
}


def run(experiment, seed):
    random = np.random.default_rng([seed, list(EXPERIMENTS).index(experiment)])
    return {name: float(value) for name, value in EXPERIMENTS[experiment](random).items()}


def by_figure(results):
    figures = defaultdict(list)
    for result in results:
        for name, value in result.items():
            figures[name].append(value)
    return {name: np.array(values) for name, values in figures.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--results", type=Path, help="a JSON file that keeps finished runs")
    parser.add_argument("--only", choices=EXPERIMENTS, action="append")
    options = parser.parse_args()
    resuming = options.results and options.results.exists()
    done = json.loads(options.results.read_text()) if resuming else {}
    for experiment in options.only or EXPERIMENTS:
        results = done.setdefault(experiment, [])
        for seed in range(len(results), options.runs):
            results.append(run(experiment, seed))
            if options.results and (seed % 50 == 49 or seed == options.runs - 1):
                options.results.write_text(json.dumps(done))
        print(f"{experiment}, {options.runs} runs")
        for name, values in by_figure(results[: options.runs]).items():
            print(
                f"  {name:28} mean {values.mean():.4f}  median {np.median(values):.4f}", flush=True
            )


if __name__ == "__main__":
    main()
