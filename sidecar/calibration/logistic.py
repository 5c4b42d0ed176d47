"""A logistic model of errors, averaged over beliefs about how much labels should move it.

A belief says whether the label-free doubt holds in this app, whether one input stands out, how
much the other inputs may add, and how much words may. Each counts by how well it explains the
labels. scikit-learn has no prior for each term, and gives neither covariance nor evidence.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.special import expit, logit, softmax

from sidecar.calibration.traffic import Floats, Mask

Choices = tuple[tuple[float, float], ...]  # Each value with the belief in it.


@dataclass(frozen=True)
class Priors:
    """In log-odds for one standard deviation of an input."""

    doubt_means: Choices
    other_spreads: Choices
    word_spreads: Choices
    standout_belief: float


# Free signals are each weak, and work together. Near-copies of a request make words look better
# than they prove on new requests, so no wider spread is offered for words.
OF_SIGNALS = Priors(
    doubt_means=((1.0, 0.6), (0.5, 0.25), (0.0, 0.15)),
    other_spreads=((0.02, 0.3), (0.2, 0.5), (0.5, 0.15), (1.2, 0.05)),
    word_spreads=((0.02, 0.05), (1.3, 0.95)),
    standout_belief=0.5,
)
# Among the papers' scores, one usually says it all, and which one differs from app to app.
OF_SCORES = Priors(
    doubt_means=((1.0, 0.15), (0.5, 0.15), (0.0, 0.7)),
    other_spreads=((0.02, 0.75), (0.2, 0.17), (0.5, 0.06), (1.2, 0.02)),
    word_spreads=((0.02, 0.85), (1.3, 0.15)),
    standout_belief=0.85,
)
_INTERCEPT_SPREAD = 10.0
_DOUBT_SPREAD = 0.1
_BEND_SPREAD = 0.3
_STANDOUT_SPREAD = 1.5
_BASE_RATE_SPREAD = 1.0
_MAX_STEPS = 30
_SETTLED = 0.01  # The largest change of a label's log-odds at which a fit is done.
_LONGEST_STEP = 3.0
_NEGLIGIBLE = 1e-3


@dataclass(frozen=True)
class ColumnLayout:
    """The columns: intercept, inputs, words, and whether the label has another base rate."""

    inputs: int  # The last is the bend.
    words: int
    doubt: int | None  # The label-free doubt's place among the inputs.
    promise: Floats  # For each input: how likely it is to stand out, next to the others.
    priors: Priors

    @property
    def of_inputs(self) -> slice:
        return slice(1, 1 + self.inputs)

    @property
    def of_words(self) -> slice:
        return slice(1 + self.inputs, 1 + self.inputs + self.words)


@dataclass(frozen=True)
class Examples:
    values: Floats  # A row for each label.
    wrong: Floats
    weights: Floats

    def where(self, rows: Mask) -> "Examples":
        return Examples(self.values[rows], self.wrong[rows], self.weights[rows])


@dataclass(frozen=True)
class _Posterior:
    """Under one pair of spreads. Each column of `means` is a belief about the rest."""

    means: Floats
    evidence: Floats  # A logarithm for each column, with the belief before the labels.
    covariance: Floats  # With no input standing out.
    widening: Floats  # For each column: what standing out adds, along that input's covariances.


def fit(examples: Examples, layout: ColumnLayout) -> tuple[Floats, Floats]:
    """The mean and covariance of the coefficients.

    Each step approximates the likelihood by a normal one around the last mean. Every belief's
    posterior and evidence then have a closed form.
    """
    values, wrong, weights = examples.values, examples.wrong, examples.weights
    mean = np.zeros(values.shape[1])
    mean[0] = logit((weights @ wrong + 0.5) / (weights.sum() + 1))
    words = layout.priors.word_spreads if layout.words else ((1.0, 1.0),)
    spreads = list(product(layout.priors.other_spreads, words))
    for step in range(_MAX_STEPS):
        log_odds = values @ mean
        risk = expit(log_odds)
        information = weights * risk * (1 - risk)
        scaled = values * np.sqrt(information)[:, None]
        gram = scaled.T @ scaled
        pull = values.T @ (information * log_odds + weights * (wrong - risk))
        posteriors = [_posterior(gram, pull, layout, *pair) for pair in spreads]
        beliefs = softmax(np.array([each.evidence for each in posteriors]))
        move = sum(each.means @ b for each, b in zip(posteriors, beliefs, strict=True)) - mean
        longest = np.abs(values @ move).max()
        # Later steps are halved, or two beliefs could take turns for ever.
        mean = mean + move * min(1 if step < 8 else 0.5, _LONGEST_STEP / max(longest, 1e-9))
        if longest < _SETTLED:
            break
        if step >= 2:
            spreads = [s for s, b in zip(spreads, beliefs, strict=True) if b.sum() > _NEGLIGIBLE]
    within, between = _covariances(posteriors, beliefs, mean, layout)
    # Unequal weights make a fit noisier than its likelihood says.
    excess = scaled.T * weights @ scaled - gram
    return mean, within + within @ excess @ within + between


def _posterior(
    gram: Floats,
    pull: Floats,
    layout: ColumnLayout,
    others: tuple[float, float],
    words: tuple[float, float],
) -> _Posterior:
    precision = np.full(len(pull), _BASE_RATE_SPREAD**-2)
    precision[0] = _INTERCEPT_SPREAD**-2
    precision[layout.of_inputs], precision[layout.of_words] = others[0] ** -2, words[0] ** -2
    if layout.doubt is not None:
        precision[1 + layout.doubt] = max(_DOUBT_SPREAD, others[0]) ** -2
    precision[layout.inputs] = max(_BEND_SPREAD, others[0]) ** -2
    hessian = gram + np.diag(precision)
    covariance = np.linalg.inv(hessian).astype(float)
    shared = (np.log(precision).sum() - np.linalg.slogdet(hessian)[1]) / 2
    shared += np.log(others[1] * words[1])

    # Widening one input's prior changes the Hessian by rank one.
    inputs = layout.of_inputs
    change = _STANDOUT_SPREAD**-2 - precision[inputs]
    ratio = 1 + change * covariance.diagonal()[inputs]
    widening = -change / ratio
    standout = layout.priors.standout_belief
    odds = standout / (1 - standout) * layout.promise / layout.promise.sum()
    cost = np.log(odds) - np.log(_STANDOUT_SPREAD**2 * precision[inputs] * ratio) / 2

    means, evidence = [], []
    for slope, belief in layout.priors.doubt_means if layout.doubt is not None else ((0.0, 1.0),):
        prior = np.zeros(len(pull))
        if layout.doubt is not None:
            prior[1 + layout.doubt] = slope
        residual = pull - gram @ prior
        shift = covariance @ residual
        plain = shared + np.log(belief) + (prior @ (pull + residual) + residual @ shift) / 2
        mean = (prior + shift)[:, None]
        means += [mean, mean + covariance[:, inputs] * (widening * shift[inputs])]
        evidence += [[plain], plain + cost + widening * shift[inputs] ** 2 / 2]
    return _Posterior(np.hstack(means), np.concatenate(evidence), covariance, widening)


def _covariances(
    posteriors: list[_Posterior], beliefs: Floats, mean: Floats, layout: ColumnLayout
) -> tuple[Floats, Floats]:
    """Within the beliefs, and between them."""
    within, between = np.zeros((2, len(mean), len(mean)))
    for each, shares in zip(posteriors, beliefs, strict=True):
        standing_out = shares.reshape(-1, 1 + layout.inputs).sum(axis=0)[1:]
        columns = each.covariance[:, layout.of_inputs]
        within += shares.sum() * each.covariance
        within += columns * (standing_out * each.widening) @ columns.T
        apart = each.means - mean[:, None]
        between += apart * shares @ apart.T
    return within, between


def log_loss(log_odds: Floats, wrong: Floats, weights: Floats) -> float:
    return float(weights @ (np.logaddexp(0, log_odds) - wrong * log_odds))
