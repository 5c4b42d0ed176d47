"""Estimators from the literature, for comparing on stored samples. No score uses them.

Each gives None when a sample's logprobs are missing or cannot be real.
"""

from collections.abc import Sequence

from sidecar.domain.evidence import Sample
from sidecar.uncertainty.entropy import entropy, softmax
from sidecar.uncertainty.likelihood import total_logprob


def sequence_entropy(samples: Sequence[Sample]) -> float | None:
    """Predictive entropy without length normalisation: minus the mean summed logprob."""
    likelihoods = _log_likelihoods(samples, per_token=False)
    return -sum(likelihoods) / len(likelihoods) if likelihoods else None


def weighted_semantic_entropy(
    samples: Sequence[Sample], *, per_token: bool = True, distinct: bool = False
) -> float | None:
    """The entropy of grouped samples' meanings, each weighted by its samples' likelihood.

    A likely text is both drawn often and weighted highly, so unless `distinct` counts each text
    once, a 90/10 answer of entropy 0.325 scores 0.066.
    """
    likelihoods = _log_likelihoods(samples, per_token)
    if not likelihoods or any(sample.meaning is None for sample in samples):
        return None
    masses: dict[int | None, float] = {}
    seen = set()
    for sample, weight in zip(samples, softmax(likelihoods), strict=True):
        if not (distinct and sample.text in seen):
            masses[sample.meaning] = masses.get(sample.meaning, 0.0) + weight
        seen.add(sample.text)
    return entropy(masses.values())


def _log_likelihoods(samples: Sequence[Sample], per_token: bool) -> list[float] | None:
    likelihoods = []
    for sample in samples:
        logprobs = sample.token_logprobs or ()
        total = total_logprob(logprobs)
        if total is None:
            return None
        likelihoods.append(total / len(logprobs) if per_token else total)
    return likelihoods
