"""The samples and votes that an app sent in a record."""

import math
from typing import Any

from sidecar.domain.evidence import Evidence, Sample, Vote
from sidecar.domain.record import Record, RecordSample
from sidecar.uncertainty.structure import structure_of
from sidecar.uncertainty.thinking import has_thoughts, holds_more, visible_text
from sidecar.uncertainty.votes import vote_for_value

_NOTHING = Evidence()


def evidence_of(record: Record) -> Evidence:
    if not (record.samples or record.votes):
        return _NOTHING
    votes = (_vote(value) for value in record.votes or () if value is not None)
    return Evidence(
        samples=tuple(map(_sample, record.samples or ())),
        votes=tuple(vote for vote in votes if vote.choice),
    )


def _sample(sample: RecordSample | str) -> Sample:
    if isinstance(sample, str):
        return Sample(sample)
    # A record has no token texts, so the logprobs of thoughts cannot be told from the answer's.
    logprobs = sample.token_logprobs
    if (
        logprobs is None
        or has_thoughts(sample.text)
        or holds_more(sample.text, logprobs, len(logprobs))
    ):
        return Sample(sample.text)
    # Infinity and NaN would not survive storage as JSON.
    finite = [p if p is not None and math.isfinite(p) else None for p in logprobs]
    return Sample(sample.text, tuple(finite))


def _vote(value: Any) -> Vote:
    if isinstance(value, str):
        value = visible_text(value)
        structure = structure_of(value)
        value = value if structure is None else structure
    return vote_for_value(value)
