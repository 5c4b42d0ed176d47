"""Decides whether the draws that are left could still change an answer's flag."""

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import product

from msgspec.structs import replace

from sidecar.domain.evidence import Evidence, Sample, Vote

Flag = Callable[[Evidence], bool | None]

# The least and the most likely that a drawn token can be reported to be.
_LOGPROBS = (0.0, -999.0)


def is_decided(
    evidence: Evidence, flag: Flag, samples_left: int, votes_left: int, served: Vote | None
) -> bool:
    """Whether the flag is the same now as after the most extreme draws that could follow.

    A flag is monotone in each score, so what holds at the extremes holds between them.
    """
    now = flag(evidence)
    endings = product(
        _sample_endings(evidence.samples, samples_left),
        _vote_endings(evidence.votes, votes_left, served),
    )
    return now is not None and all(
        flag(replace(evidence, samples=evidence.samples + samples, votes=evidence.votes + votes))
        == now
        for samples, votes in endings
    )


def _sample_endings(drawn: tuple[Sample, ...], left: int) -> Iterator[tuple[Sample, ...]]:
    """Entropy is least when all join the largest meaning, and most when each has its own."""
    yield ()
    if not left:
        return
    meanings = Counter(sample.meaning or 0 for sample in drawn)
    largest = max(meanings, key=meanings.__getitem__, default=0)
    unused = max(meanings, default=0) + 1
    for logprob in _LOGPROBS:
        yield (Sample("?", (logprob,), largest),) * left
        yield tuple(Sample("?", (logprob,), unused + index) for index in range(left))


def _vote_endings(
    cast: tuple[Vote, ...], left: int, served: Vote | None
) -> Iterator[tuple[Vote, ...]]:
    """All go to the served decision, all to one other, or each to a new one."""
    yield ()
    if not (left and served):
        return
    decisions = {(vote.choice, vote.parameters) for vote in (*cast, served)}
    for choice, parameters in {*decisions, ("(another)", None)}:
        yield (Vote(choice, parameters, "?"),) * left
    yield tuple(Vote(f"(another {index})", None, "?") for index in range(left))
