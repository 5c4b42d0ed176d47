from itertools import combinations_with_replacement

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sidecar.calibration import decide_flag
from sidecar.config.flag import FlagSettings
from sidecar.domain.evidence import Evidence, Sample, Vote
from sidecar.evidence.task import is_decided
from sidecar.uncertainty import assess, served_vote
from tests.support.replayable import replayable_record, task_of

TURN = task_of(replayable_record(top=0.99)).turn
SERVED = served_vote(TURN)
DECISIONS = [
    (SERVED.choice, SERVED.parameters),
    (SERVED.choice, "length=1"),
    *((name, "") for name in ("search", "pay", "ask")),
]
LEFT = 2


def evidence_of(meanings, decisions):
    samples = tuple(Sample("text", (-0.1,), meaning) for meaning in meanings)
    return Evidence(samples=samples, votes=tuple(Vote(*each, "Q?") for each in decisions))


@settings(max_examples=60)
@given(
    meanings=st.lists(st.integers(0, 2), min_size=2, max_size=7),
    decisions=st.lists(st.sampled_from(DECISIONS[:1] * 3 + DECISIONS[:3]), min_size=2, max_size=9),
    entropy=st.floats(0.1, 1.5),
    share=st.floats(0.1, 0.9),
)
@pytest.mark.slow
def test_no_possible_ending_changes_a_decided_flag(meanings, decisions, entropy, share):
    flags = FlagSettings(thresholds={"sta_s": entropy, "ensemble_certainty": share})

    def flag(evidence):
        return decide_flag(assess(TURN, evidence, {}), flags, None).flagged

    now = evidence_of(meanings, decisions)
    endings = {
        flag(evidence_of([*meanings, *more], [*decisions, *votes]))
        for more in combinations_with_replacement(range(5), LEFT)
        for votes in combinations_with_replacement(DECISIONS, LEFT)
    }
    if is_decided(now, flag, LEFT, LEFT, SERVED):
        assert endings == {flag(now)}
    else:
        # It also allows for samples that fail, which leave the rest to decide alone.
        partial = {
            flag(evidence_of([*meanings, *more], [*decisions, *votes]))
            for more, votes in [
                *(((), votes) for votes in combinations_with_replacement(DECISIONS, LEFT)),
                *((more, ()) for more in combinations_with_replacement(range(5), LEFT)),
            ]
        }
        assert endings | partial | {flag(now)} == {True, False}
