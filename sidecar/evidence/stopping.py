"""Decides whether the draws that are left could still change an answer's flag."""

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import product

from msgspec.structs import replace

from sidecar.domain.evidence import Branch, Evidence, Sample, Share, Vote

Flag = Callable[[Evidence], bool | None]

# The least and the most likely that a drawn token can be reported to be.
_LOGPROBS = (0.0, -999.0)
# As many as `samples` allows, and more than a closed set has.
_MOST_MEANINGS = 200


def is_decided(
    evidence: Evidence,
    flag: Flag,
    samples_left: int,
    votes_left: int,
    served: Vote | None,
    branches_left: bool = False,
) -> bool:
    """Whether the flag is the same now as after the most extreme draws that could follow.

    The flag must be monotone in each score, as thresholds are and a learned risk need not be:
    then what holds at the extremes holds between them.
    """
    now = flag(evidence)
    endings = product(
        _sample_endings(evidence.samples, samples_left),
        _vote_endings(evidence.votes, votes_left, served),
        _branch_endings(evidence.branches, branches_left),
    )
    return now is not None and all(
        flag(
            replace(
                evidence,
                samples=evidence.samples + samples,
                votes=evidence.votes + votes,
                branches=branches,
            )
        )
        == now
        for samples, votes, branches in endings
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


def _branch_endings(known: tuple[Branch, ...], left: bool) -> Iterator[tuple[Branch, ...]]:
    """All outcomes lead to one meaning, or to as many as can be; weighed exactly, or drawn."""
    yield known
    for meanings, draws in product((1, _MOST_MEANINGS), (0, 1)) if left else ():
        replies = tuple(Share("?", 1 / meanings, meaning) for meaning in range(meanings))
        yield (Branch(("?",), 1.0, replies, draws),)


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
