"""Simulates how many labels an error rate needs, with and without a judge.

    python -m benchmarks.fewer_labels [--runs 400] [--labels 1200]

The answers are those of benchmarks/calibration.py. The judge sees the audit sample, and a share of
the others that are nearest the threshold. Labels come as the queue deals them: a third from the
audit sample by priority, and the rest from the most doubtful flagged answers.
"""

import argparse
from dataclasses import replace

import numpy as np
from scipy.special import expit

from benchmarks.calibration import ERROR_RATE, FLAGGED_SHARE, SCORE, as_stored, simulate
from sidecar.calibration.features import RISK_FEATURE
from sidecar.calibration.fitted import Ranking
from sidecar.calibration.label_priority import priority_of
from sidecar.calibration.rates import error_rate
from sidecar.calibration.risk import learn, ranks
from sidecar.calibration.traffic import FLAGGED, UNFLAGGED
from sidecar.calibration.weights import weigh_by_lead
from sidecar.config.flag import FlagSettings
from sidecar.config.review import ReviewSettings
from sidecar.domain.scores import Verdict

JUDGE = "judge/"
# The chance that it says "wrong" of a wrong answer, and of a right one.
JUDGES = {"none": None, "good": (0.75, 0.10), "useless": (0.17, 0.17)}
ANSWERS, NEAR_THRESHOLD, EARLIER_LABELS = 40_000, 0.03, 600
# The judge, the share of the labels, and the share of answers outside the audit that it sees.
CASES = (
    ("none", 1, 0),
    ("good", 0.75, NEAR_THRESHOLD),
    ("good", 0.75, 1),
    ("useless", 1, NEAR_THRESHOLD),
)
FLAG = FlagSettings()


def judged(traffic, judge, rows, random):
    if judge is None:
        return traffic
    says = random.random(len(traffic)) < np.where(traffic.wrong == 1, *judge)
    seen = traffic.with_feature(JUDGE, np.where(rows, says, np.nan))
    return replace(seen, bought={JUDGE: rows})


def earlier_model(judge, random):
    """What the labels of an earlier window taught. It sets the flags and the priorities."""
    traffic = simulate(random, EARLIER_LABELS)
    rows = random.random(len(traffic)) < 0.4
    return Ranking(model=learn(judged(traffic, judge, rows, random)).model)


def shown(random, judge, ranking, size, reach):
    """A window of answers as the sidecar would have stored them, with every label."""
    free = simulate(random, size)
    free_risk = expit(ranks(ranking, free))
    cut = np.quantile(free_risk, 1 - FLAGGED_SHARE)
    distance = np.abs(free_risk - cut)
    rows = (free.audit | (distance <= np.quantile(distance, reach))) & (judge is not None)
    traffic = judged(free, judge, rows, random)
    risk = expit(ranks(ranking, traffic))
    steps = [priority_of(Verdict(p_correct=1 - step / 1000), FLAG) for step in range(1001)]
    return replace(
        traffic,
        flag=np.where(risk > cut, FLAGGED, UNFLAGGED),
        shown_risk=risk,
        priority=np.array(steps)[(risk * 1000).astype(int)],
        free_flag=np.where(rows, np.where(free_risk > cut, FLAGGED, UNFLAGGED), -1),
        free_risk=np.where(rows, free_risk, np.nan),
    )


def reviewed(traffic, labels, random):
    from_audit = round(labels * ReviewSettings().audit_share)
    waits = np.where(traffic.audit, random.exponential(1 / traffic.priority), np.inf)
    queued = (traffic.flag == FLAGGED) & ~traffic.audit
    # Reviewers come at intervals, and take the most doubtful of what has arrived by then.
    doubts = np.where(queued, traffic.shown_risk * random.lognormal(0, 0.3, len(traffic)), -1)
    rows = np.zeros(len(traffic), dtype=bool)
    rows[np.argsort(waits)[:from_audit]] = rows[np.argsort(-doubts)[: labels - from_audit]] = True
    return traffic.keep_labels(rows)


def estimate(random, judge, ranking, labels, reach=NEAR_THRESHOLD, size=ANSWERS):
    traffic = as_stored(reviewed(shown(random, judge, ranking, size, reach), labels, random))
    plain = error_rate(traffic.only(SCORE), weigh_by_lead(traffic))
    traffic = traffic.with_feature(RISK_FEATURE, learn(traffic).values)
    rate = error_rate(traffic, weigh_by_lead(traffic))
    return {
        "covers": rate.low <= ERROR_RATE <= rate.high,
        "width": rate.high - rate.low,
        "width with no predictor": plain.high - plain.low,
        "estimate": np.nan if rate.estimate is None else rate.estimate,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--runs", type=int, default=400)
    parser.add_argument("--labels", type=int, default=1200)
    options = parser.parse_args()
    for name, share, reach in CASES:
        labels, results = round(share * options.labels), []
        for seed in range(options.runs):
            random = np.random.default_rng(seed)
            if seed % 10 == 0:
                ranking = earlier_model(JUDGES[name], random)
            results.append(estimate(random, JUDGES[name], ranking, labels, reach))
        means = {key: np.nanmean([each[key] for each in results]) for key in results[0]}
        spread = np.nanstd([each["estimate"] for each in results])
        figures = ", ".join(f"{key} {value:.4f}" for key, value in means.items())
        print(
            f"{name} judge on {reach:.0%}, {labels} labels: {figures} (sd {spread:.4f})", flush=True
        )


if __name__ == "__main__":
    main()
