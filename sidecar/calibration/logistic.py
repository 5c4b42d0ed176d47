"""A logistic model of errors, shrunk towards the best single score."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, softmax

from sidecar.calibration.fitted import MAX_DEVIATIONS, Logistic
from sidecar.calibration.traffic import Floats, Mask, Traffic
from sidecar.calibration.weights import effective_size, strength

FOLDS = 5

# Priors, as standard deviations of the log-odds for one standard deviation of a score.
_INTERCEPT_PRIOR = 10.0
_LEAD_PRIOR = 2.5
# For every other term, with the belief in each: mostly, that the best score says it all.
_OTHER_PRIORS = ((0.01, 0.6), (0.15, 0.2), (0.5, 0.15), (1.5, 0.05))
# Weights remove bias and add variance, so they take half effect at this many labels.
_HALF_WEIGHT_LABELS = 500


@dataclass(frozen=True)
class Examples:
    features: tuple[str, ...]
    values: Floats  # A row for each label, a column for each feature.
    wrong: Floats
    weights: Floats

    def where(self, rows: Mask) -> "Examples":
        return Examples(self.features, self.values[rows], self.wrong[rows], self.weights[rows])


def matrix(traffic: Traffic, features: Sequence[str]) -> Floats:
    return np.column_stack([traffic.column(name) for name in features])


def fit(examples: Examples) -> Logistic:
    """Average the fits under each prior by how well it explains the labels."""
    strengths = [strength(column, examples.wrong) for column in examples.values.T]
    order = np.argsort(np.negative(strengths), kind="stable")
    values = examples.values[:, order]
    centres = np.average(values, axis=0, weights=examples.weights)
    spreads = np.sqrt(np.average((values - centres) ** 2, axis=0, weights=examples.weights))
    spreads[spreads < 1e-9] = 1.0
    terms = _terms(values, centres, spreads)
    count = len(examples.wrong)
    weights = examples.weights ** (count / (count + _HALF_WEIGHT_LABELS))
    weights *= effective_size(weights) / weights.sum()

    fits, start = [], np.zeros(terms.shape[1])
    for prior, _ in _OTHER_PRIORS:
        priors = np.array([_INTERCEPT_PRIOR, _LEAD_PRIOR] + [prior] * len(order))
        fits.append(_posterior(terms, examples.wrong, weights, priors**-2, start))
        start = fits[-1][0]
    means, covariances, evidence = (np.array(part) for part in zip(*fits, strict=True))
    beliefs = softmax(evidence + np.log([belief for _, belief in _OTHER_PRIORS]))
    mean = beliefs @ means
    between = (means - mean).T * beliefs @ (means - mean)
    covariance = np.tensordot(beliefs, covariances, axes=1) + between
    return Logistic(
        features=tuple(examples.features[index] for index in order),
        centres=tuple(centres.tolist()),
        spreads=tuple(spreads.tolist()),
        coefficients=tuple(mean.tolist()),
        covariance=tuple(tuple(row) for row in covariance.tolist()),
    )


def logits(model: Logistic, features: Sequence[str], values: Floats) -> Floats:
    """`Logistic.logit` for many answers at once."""
    columns = values[:, [features.index(name) for name in model.features]]
    terms = _terms(columns, np.array(model.centres), np.array(model.spreads))
    return np.asarray(terms @ np.array(model.coefficients))


def held_out_logits(examples: Examples, lots: Floats) -> Floats:
    """Each label's log-odds from a model that never saw it, not even to choose the best score."""
    folds = np.empty(len(lots), dtype=int)
    folds[np.lexsort((lots, examples.wrong))] = np.arange(len(lots)) % FOLDS
    result = np.empty(len(lots))
    for fold in range(FOLDS):
        held = folds == fold
        result[held] = logits(fit(examples.where(~held)), examples.features, examples.values[held])
    return result


def log_loss(log_odds: Floats, wrong: Floats, weights: Floats) -> float:
    return float(weights @ (np.logaddexp(0, log_odds) - wrong * log_odds))


def _terms(values: Floats, centres: Floats, spreads: Floats) -> Floats:
    scaled = np.clip((values - centres) / spreads, -MAX_DEVIATIONS, MAX_DEVIATIONS)
    return np.column_stack([np.ones(len(scaled)), scaled, np.maximum(scaled[:, 0], 0)])


def _posterior(
    terms: Floats, wrong: Floats, weights: Floats, precision: Floats, start: Floats
) -> tuple[Floats, Floats, float]:
    """Laplace's approximation: the mode, its sandwich covariance, and the log evidence.

    scikit-learn has no penalty for each term, and gives neither of the last two.
    """

    def loss(coefficients: Floats) -> float:
        penalty = float(precision @ coefficients**2) / 2
        return log_loss(terms @ coefficients, wrong, weights) + penalty

    mode, lowest = start, loss(start)
    for _ in range(50):
        risk = expit(terms @ mode)
        information = weights * risk * (1 - risk)
        hessian = terms.T * information @ terms + np.diag(precision)
        gradient = terms.T @ (weights * (risk - wrong)) + precision * mode
        step = np.linalg.solve(hessian, gradient)
        if gradient @ step < 1e-6:
            break
        while (reached := loss(mode - step)) > lowest and np.abs(step).max() > 1e-12:
            step /= 2
        mode, lowest = mode - step, reached
    inverse = np.linalg.inv(hessian)
    noise = terms.T * (weights * information) @ terms + np.diag(precision)
    evidence = -lowest + (np.log(precision).sum() - np.linalg.slogdet(hessian)[1]) / 2
    return mode, inverse @ noise @ inverse, float(evidence)
