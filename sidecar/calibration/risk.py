"""Learns the risk of a wrong answer from whichever signals each answer has."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from msgspec.structs import replace
from scipy.special import expit

from sidecar.calibration import logistic
from sidecar.calibration.features import DOUBT_FEATURE, doubt_line, measure_of
from sidecar.calibration.fitted import Logistic, Ranking
from sidecar.calibration.inputs import inputs_for, numbers
from sidecar.calibration.logistic import ColumnLayout, Examples
from sidecar.calibration.model import MAX_DEVIATIONS, Input, RiskModel
from sidecar.calibration.rates import trusted, without_one_sided_verdicts
from sidecar.calibration.traffic import Floats, Integers, Mask, Traffic, join, totals
from sidecar.calibration.weights import effective_size, strength, weigh_by_lead
from sidecar.calibration.word_components import directions_of, effects
from sidecar.domain.scores import MEASURES
from sidecar.signals.registry import FREE_SIGNALS

MIN_LABELS = 30
MIN_OF_EACH = 5
# With this many labels of its own, a model of a service learns from no other.
ENOUGH_ALONE = 1000
_BORROWED_WORTH = 300  # Other models' labels together count for at most this many.
_MAX_EXAMPLES = 10_000  # More would slow a refit and change nothing that can be seen.
_FOLDS = 5
_SLIGHT_PROMISE = 0.1
_COMMON_SCORE = 0.25  # The share of labels on which it is there, and not at its usual value.
# Weights remove bias and add variance, so they take half effect at this many labels.
_HALF_WEIGHT_LABELS = 500


@dataclass(frozen=True)
class Risk:
    """`traffic` is what it learned from: a group's own rows first, then any that it borrowed."""

    traffic: Traffic
    own: int  # How many of those rows are its own.
    log_odds: Floats  # For each row, from a model that never saw its label; NaN without a model.
    model: RiskModel | None = None
    reason: str | None = None  # Why there is no model.

    @cached_property
    def values(self) -> Floats:
        """The chance that each of the group's own answers is wrong."""
        return np.asarray(expit(self.log_odds[: self.own]))

    @property
    def labels(self) -> int:
        return int(self.traffic.labelled.sum())

    @property
    def borrowed_labels(self) -> int:
        return int(self.traffic.labelled[self.own :].sum())


def shortfall(wrong: Floats) -> str | None:
    """What a model still needs of these labels."""
    errors = int(wrong.sum())
    if len(wrong) >= MIN_LABELS and min(errors, len(wrong) - errors) >= MIN_OF_EACH:
        return None
    return (
        f"uncalibrated: needs {MIN_LABELS} labels with at least {MIN_OF_EACH} correct and "
        f"{MIN_OF_EACH} incorrect, and has {len(wrong) - errors} and {errors}; send feedback"
    )


def learn(traffic: Traffic, lenders: Sequence[Traffic] = (), words: bool = True) -> Risk:
    """`lenders` are the service's other models. Their labels count while they help this one."""
    alone = _learn(traffic, len(traffic), words)
    if not any(each.labelled.any() for each in lenders):
        return alone
    pooled = _learn(join([traffic, *lenders]), len(traffic), words)
    if alone.model is None or pooled.model is None:
        return alone if alone.model else pooled
    both = alone.log_odds, pooled.log_odds[: len(traffic)]
    rows = traffic.labelled & ~np.isnan(both[0] + both[1])
    losses = [logistic.log_loss(x[rows], traffic.wrong[rows], np.ones(rows.sum())) for x in both]
    return alone if losses[0] < losses[1] else pooled


def ranks(ranking: Ranking, traffic: Traffic) -> Floats:
    """`Ranking.rank` for every row; NaN where it gives None or nothing was judged."""
    result = np.full(len(traffic), np.nan)
    if ranking.model:
        result = _logits(ranking.model, traffic)
    elif ranking.by_doubt:
        result = traffic.column(DOUBT_FEATURE)
    for model in ranking.models:
        result = np.where(np.isnan(result), _released_logits(model, traffic), result)
    for name, column in traffic.features.items():
        if measure_of(name) in ranking.scales:
            offset, slope = doubt_line(measure_of(name), ranking.scales[measure_of(name)])
            result = np.fmax(result, offset + slope * column)
    return np.where(traffic.judged, result, np.nan)


def leading_features(risk: Risk) -> list[str]:
    """Those that move the risk, the one that moves it most first."""
    effect: dict[str, Floats] = {}
    model, rows = risk.model, np.flatnonzero(risk.traffic.labelled)[:ENOUGH_ALONE]
    for each, slope in zip(model.inputs, model.coefficients[1:], strict=True) if model else ():
        part = slope * numbers(each, risk.traffic.column(each.feature)[rows])
        effect[each.feature] = effect.get(each.feature, 0) + part
    spreads = {feature: float(part.std()) for feature, part in effect.items()}
    return sorted(spreads, key=lambda feature: -spreads[feature])


def _learn(traffic: Traffic, own: int, words: bool) -> Risk:
    traffic = without_one_sided_verdicts(traffic)
    nothing = np.full(len(traffic), np.nan)
    usable = traffic.judged & traffic.labelled
    if reason := shortfall(traffic.wrong[usable]):
        return Risk(traffic, own, nothing, reason=reason)
    used = np.flatnonzero(usable)
    used = used[np.argsort(traffic.sample_key[used], kind="stable")[:_MAX_EXAMPLES]]
    inputs = inputs_for(traffic, usable)
    if not inputs:
        reason = "uncalibrated: too few labelled answers share a score"
        return Risk(traffic, own, nothing, reason=reason)
    wrong, borrowed = traffic.wrong[used], used >= own
    columns = np.column_stack(
        [numbers(each, traffic.column(each.feature)[used]) for each in inputs]
    )
    directions = directions_of(traffic.terms[used]) if words else None
    of_words = directions.numbers(traffic.terms[used]) if directions else np.empty((len(used), 0))
    # Labels of other models, and of volunteers who disagree with the audit, have another base rate.
    apart = ~np.isin(
        used, np.flatnonzero(trusted(traffic.where(np.arange(len(traffic)) < own)).labelled)
    )
    # The column after the inputs is for the bend, which each fit chooses from its own labels.
    values = np.column_stack([np.ones(len(used)), columns, np.zeros(len(used)), of_words, apart])
    examples = Examples(values, wrong, _training_weights(traffic, used, borrowed))
    layout = _layout(inputs, columns, of_words.shape[1])

    lead, mean, covariance = _fit(examples, inputs, layout)
    kept, in_words = slice(0, 1 + layout.inputs), layout.of_words
    vocabulary = None
    if directions:
        second_moments = values.T @ values / len(values)
        products = covariance * second_moments
        added = products[in_words, in_words].sum() + 2 * products[kept, in_words].sum()
        vocabulary = directions.vocabulary(mean[in_words], max(float(added), 0.0))
    model = RiskModel(
        inputs=(*inputs, replace(inputs[lead], form="upper")),
        coefficients=tuple(mean[kept].tolist()),
        covariance=tuple(map(tuple, np.round(covariance[kept, kept], 8).tolist())),
        vocabulary=vocabulary,
    )
    log_odds = ranks(Ranking(model=model), traffic)
    held_out = _held_out(examples, inputs, layout)
    log_odds[used] = np.where(np.isnan(log_odds[used]), np.nan, held_out)
    return Risk(traffic, own, log_odds, model)


def _layout(inputs: list[Input], columns: Floats, words: int) -> ColumnLayout:
    doubt, priors = None, logistic.OF_SIGNALS
    # A score or a team's own signal often says it all. One free signal seldom does.
    promise = np.full(len(inputs) + 1, _SLIGHT_PROMISE)
    for place, (each, column) in enumerate(zip(inputs, columns.T, strict=True)):
        measure = measure_of(each.feature)
        if not np.ptp(column):
            promise[place] = 1e-6
        elif each.form == "value" and measure not in FREE_SIGNALS:
            promise[place] = 1.0
            if measure in MEASURES and np.mean(column != 0) >= _COMMON_SCORE:
                priors = logistic.OF_SCORES
        if each.feature == DOUBT_FEATURE and each.form == "value":
            doubt = place
    return ColumnLayout(len(inputs) + 1, words, doubt, promise, priors)


def _training_weights(traffic: Traffic, used: Integers, borrowed: Mask) -> Floats:
    """Each side's weights add up to the number of equal labels that would say as much."""
    weighting = weigh_by_lead(traffic)
    # A label that speaks for no other answer still shows what its own evidence means.
    weights = np.where(weighting.usable, weighting.weights, traffic.mass)[used]
    for rows, most in ((~borrowed, np.inf), (borrowed, _BORROWED_WORTH)):
        if count := rows.sum():
            tempered = weights[rows] ** (count / (count + _HALF_WEIGHT_LABELS))
            # Verdicts choose turns by their outcome, so that much of the weights takes full effect.
            verdicts = traffic.verdict[used][rows]
            if verdicts.any():
                full, part = (totals(verdicts, w)[verdicts] for w in (weights[rows], tempered))
                tempered *= full / part
            weights[rows] = tempered * min(effective_size(tempered), most) / tempered.sum()
    return weights


def _fit(
    examples: Examples, inputs: list[Input], layout: ColumnLayout
) -> tuple[int, Floats, Floats]:
    """The input most related to errors may have another slope above its centre than below."""
    candidates = [place for place, each in enumerate(inputs) if each.form == "value"]
    lead = max(candidates, key=lambda at: strength(examples.values[:, 1 + at], examples.wrong))
    bent = Examples(_bent(examples.values, lead, layout), examples.wrong, examples.weights)
    return lead, *logistic.fit(bent, layout)


def _bent(values: Floats, lead: int, layout: ColumnLayout) -> Floats:
    values = values.copy()
    values[:, layout.inputs] = np.maximum(values[:, 1 + lead], 0)
    return values


def _held_out(examples: Examples, inputs: list[Input], layout: ColumnLayout) -> Floats:
    """Each label's log-odds, with the group's own base rate, from a model that never saw it."""
    count = len(examples.wrong)
    folds, result = np.empty(count, dtype=int), np.empty(count)
    order = np.lexsort((examples.wrong, examples.values[:, -1]))
    folds[order] = np.arange(count) % _FOLDS
    for fold in range(_FOLDS):
        held = folds == fold
        lead, mean, _ = _fit(examples.where(~held), inputs, layout)
        result[held] = _bent(examples.values[held], lead, layout)[:, :-1] @ mean[:-1]
    return result


def _logits(model: RiskModel, traffic: Traffic) -> Floats:
    result = np.full(len(traffic), model.coefficients[0])
    covered = np.zeros(len(traffic), dtype=bool)
    for each, slope in zip(model.inputs, model.coefficients[1:], strict=True):
        result += slope * numbers(each, traffic.column(each.feature))
        covered |= traffic.has([each.feature])
    if model.vocabulary:
        result += effects(model.vocabulary, traffic.terms)
    return np.where(covered, result, np.nan)


def _released_logits(model: Logistic, traffic: Traffic) -> Floats:
    values = np.column_stack([traffic.column(name) for name in model.features])
    scaled = np.clip((values - model.centres) / model.spreads, -MAX_DEVIATIONS, MAX_DEVIATIONS)
    terms = np.column_stack([np.ones(len(scaled)), scaled, np.maximum(scaled[:, 0], 0)])
    return np.asarray(terms @ np.array(model.coefficients))
