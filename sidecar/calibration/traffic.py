"""A window of answers as columns: every labelled answer, and a sample that stands for the rest."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sidecar.calibration.features import DOUBT_FEATURE, is_own, measure_of

Floats = NDArray[np.float64]
Integers = NDArray[np.intp]
Mask = NDArray[np.bool_]

UNJUDGED, UNFLAGGED, FLAGGED = 0, 1, 2
# What was said of an answer's whole conversation, where that has several turns.
NO_VERDICT, JUDGED_RIGHT, JUDGED_WRONG = 0, 1, 2

# Other answers must have a resampled score this often, next to the audit, to count with it.
_FULL_COVERAGE = 0.95


@dataclass(frozen=True)
class Traffic:
    features: dict[str, Floats]  # By `feature_name`; NaN where an answer lacks it.
    bought: dict[str, Mask]  # By feature: where resampling made it.
    wrong: Floats  # 1, 0, or NaN without a label.
    flag: Integers  # As it is shown: UNJUDGED, UNFLAGGED or FLAGGED.
    first_flag: Integers  # What was shown before `sidecar rescore` changed it; else -1.
    verdict: Integers  # NO_VERDICT, JUDGED_RIGHT or JUDGED_WRONG.
    mass: Floats  # How many answers the row stands for.
    uniform: Mask  # Rows that were drawn whatever their label and age.
    audit: Mask
    audit_rate: Floats
    sample_key: Floats
    time: Floats  # The answer's own, in seconds.
    tokens: Floats
    method_tokens: Floats  # With a column for each of `METHODS`.
    true_share: Floats  # The true label's share of the votes; NaN when either is unknown.
    group: Integers  # Tells services and models apart where several are joined.
    classes: NDArray[np.object_]  # For each row a tuple: its predicted class and its tools.
    shown_risk: Floats  # 1 - `p_correct` as it is shown; NaN without one.
    terms: NDArray[np.object_]  # By `packed_terms`; None where the text has been removed.
    priority: Integers  # How often the queue would deal it from the audit sample.
    # As `flag`, `shown_risk` and the label-free doubt, before model calls bought evidence.
    free_flag: Integers  # -1 where none was bought.
    free_risk: Floats
    free_doubt: Floats

    def __len__(self) -> int:
        return len(self.wrong)

    @property
    def labelled(self) -> Mask:
        return ~np.isnan(self.wrong)

    @cached_property
    def judged(self) -> Mask:
        """Something that could show doubt was measured, if only by the team itself."""
        own = (self.has([name]) for name in self.features if is_own(measure_of(name)))
        return np.asarray(np.logical_or.reduce([self.flag != UNJUDGED, *own]))

    @property
    def has_evidence(self) -> Mask:
        return self.free_flag >= 0

    @cached_property
    def evidence_is_selective(self) -> bool:
        """The audit sample got evidence that most others lack, so its flags are not like theirs."""
        if not self.has_evidence.any() or self.audit.all():
            return False
        in_audit, others = (self.share(self.has_evidence, a) for a in (self.audit, ~self.audit))
        return others < _FULL_COVERAGE * (in_audit or 1) and self.share(self.labelled) < 1

    @property
    def has_selective_evidence(self) -> Mask:
        return self.has_evidence & self.evidence_is_selective

    @cached_property
    def before_evidence(self) -> "Traffic":
        """Every answer as it stood without selective evidence, so that all can be compared.

        Outside the audit, one that got some was dealt by what that showed, so it loses its label.
        """
        if not self.evidence_is_selective:
            return self
        has = self.has_evidence
        features = {name: each for name, each in self.features.items() if not self.is_bought(name)}
        if DOUBT_FEATURE in features:
            features[DOUBT_FEATURE] = np.where(has, self.free_doubt, features[DOUBT_FEATURE])
        return replace(
            self,
            features=features,
            bought={},
            wrong=np.where(has & ~self.audit, np.nan, self.wrong),
            flag=np.where(has, self.free_flag, self.flag),
            shown_risk=np.where(has, self.free_risk, self.shown_risk),
            free_flag=np.full(len(self), -1),
        )

    def has(self, features: Sequence[str]) -> Mask:
        present = np.ones(len(self), dtype=bool)
        for name in features:
            present &= ~np.isnan(self.column(name))
        return present

    def column(self, feature: str) -> Floats:
        return self.features[feature] if feature in self.features else np.full(len(self), np.nan)

    def variants(self, measure: str) -> list[str]:
        """The features of one score, one for each method."""
        return sorted(name for name in self.features if measure_of(name) == measure)

    def where(self, rows: Mask) -> "Traffic":
        return self if rows.all() else self.take(np.flatnonzero(rows))

    def take(self, rows: Integers) -> "Traffic":
        columns = {name: getattr(self, name)[rows] for name in _COLUMNS}
        features = {name: values[rows] for name, values in self.features.items()}
        present = {name: values for name, values in features.items() if not np.isnan(values).all()}
        bought = {name: mask[rows] for name, mask in self.bought.items() if name in present}
        return Traffic(present, bought, **columns)

    def only(self, *features: str) -> "Traffic":
        """Without the other features, which every selection of rows would copy."""
        kept = {name: self.features[name] for name in features if name in self.features}
        return replace(self, features=kept)

    def of_class(self, name: str) -> "Traffic":
        return self.where(np.array([name in classes for classes in self.classes], dtype=bool))

    def keep_labels(self, rows: Mask) -> "Traffic":
        return replace(self, wrong=np.where(rows, self.wrong, np.nan))

    def with_feature(self, name: str, values: Floats) -> "Traffic":
        return replace(self, features=self.features | {name: values})

    def is_bought(self, feature: str) -> bool:
        return feature in self.bought and bool(self.bought[feature].any())

    def is_selective(self, *features: str) -> bool:
        """Whether the sidecar chose which answers outside the audit would get these features."""
        if not any(map(self.is_bought, features)):
            return False
        present = self.has(features)
        in_audit = self.share(present, among=self.audit) or 1.0
        return self.share(present, among=~self.audit) < _FULL_COVERAGE * in_audit

    def unselected(self, *features: str) -> "Traffic":
        """The answers with some features: only the audited ones, if others got them by choice."""
        if not self.is_selective(*features):
            return self.where(self.has(features))
        audited = self.where(self.has(features) & self.audit)
        # The rate may have changed within the window.
        scale = audited.audit_rate.max(initial=0) / audited.audit_rate
        return replace(audited, mass=audited.mass * scale)

    def share(self, rows: Mask, among: Mask | None = None) -> float:
        """The share of the traffic in some rows; 0 when there is none."""
        mass = self.mass if among is None else self.mass * among
        return float(mass[rows].sum() / mass.sum()) if mass.any() else 0.0


_COLUMNS = [field.name for field in fields(Traffic) if field.name not in ("features", "bought")]


def join(groups: Sequence[Traffic]) -> Traffic:
    """One table of several groups, which are still weighted apart."""
    numbers = np.repeat(np.arange(len(groups)), [len(group) for group in groups])
    return replace(stack(groups), group=numbers)


def stack(parts: Sequence[Traffic]) -> Traffic:
    columns: dict[str, Any] = {
        name: np.concatenate([getattr(part, name) for part in parts]) for name in _COLUMNS
    }
    features = {
        name: np.concatenate([part.column(name) for part in parts])
        for name in sorted({name for part in parts for name in part.features})
    }
    bought = {
        name: np.concatenate([part.bought.get(name, np.zeros(len(part), bool)) for part in parts])
        for name in {name for part in parts for name in part.bought}
    }
    return Traffic(features, bought, **columns)


def totals(bins: Integers, values: Floats | Mask, count: int = 0) -> Floats:
    """The sum of the values in each bin."""
    return np.bincount(bins, values, count).astype(float)


def mass_bins(values: Floats, mass: Floats, count: int) -> Integers:
    """Number bins of about equal mass from 0 upwards. Equal values share a bin."""
    _, position = np.unique(values, return_inverse=True)
    each = np.bincount(position, mass)
    middle = (np.cumsum(each) - each / 2) / each.sum()
    _, bins = np.unique((middle * count).astype(np.intp), return_inverse=True)
    return bins[position]
