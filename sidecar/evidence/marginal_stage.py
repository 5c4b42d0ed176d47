"""Had the tools given another of their likely outcomes, would the model mean the same?"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from sidecar.config.settings import Settings
from sidecar.domain.evidence import Branch, Sample, Share
from sidecar.domain.ids import digest
from sidecar.evidence.closed_sets import closed_options, outcomes_of
from sidecar.evidence.grouping import Grouper
from sidecar.evidence.outcomes.joint_outcomes import JointOutcome, joint_outcomes_of
from sidecar.evidence.replay import (
    NO_RESULTS,
    allocate_samples,
    finished,
    lacks_results,
    sample_of,
)
from sidecar.evidence.task import MARGINAL, Replay
from sidecar.providers.model import ClosedQuestion, Prompt, Reply, generate_all, weigh_all
from sidecar.uncertainty import visible_text

_DECIDED = "the outcomes were not replayed, because no replies could have changed the flag"


@dataclass
class _Fork:
    """One joint outcome of one case, and what the model says in it."""

    case: Replay
    joint: JointOutcome
    draws: int
    outcomes: dict[str, float] | None = None
    samples: list[Sample] = field(default_factory=list)
    tokens: int = 0

    @property
    def is_open(self) -> bool:
        return not (self.outcomes or self.samples)

    def spend(self, tokens: int) -> None:
        self.tokens += tokens
        self.case.spend(tokens)

    def replies(self) -> dict[Sample, float]:
        if self.outcomes:
            return {Sample(label): share for label, share in self.outcomes.items()}
        counts = Counter(Sample(each.text, is_call=each.is_call) for each in self.samples)
        return {sample: count / len(self.samples) for sample, count in counts.items()}


class MarginalStage:
    def __init__(self, settings: Settings, grouper: Grouper) -> None:
        self._settings = settings
        self._grouper = grouper

    def run(self, cases: Sequence[Replay]) -> None:
        plans = [forks for case in cases if case.branches_left and (forks := self._open(case))]
        forks = [fork for plan in plans for fork in plan]
        resample = self._settings.resample
        if resample.temperature == 1 and resample.closed_mass < 1:
            self._weigh([fork for fork in forks if fork.is_open])
        waiting = [fork for fork in forks if fork.is_open]
        prompts = [(fork.case.model, self._prompt(fork)) for fork in waiting]
        for fork, reply in zip(waiting, generate_all(prompts), strict=True):
            self._add_samples(fork, reply)
        for plan in plans:
            self._close(plan)

    def _open(self, case: Replay) -> list[_Fork]:
        joints = (
            _DECIDED
            if case.is_decided()
            else joint_outcomes_of(case.turn, case.request, self._settings)
        )
        case.branches_left = False
        if isinstance(joints, str):
            case.explain(MARGINAL, joints)
            if joints == _DECIDED:
                case.mark_stopped(MARGINAL)
            return []
        draws = allocate_samples(
            self._settings.resample.samples, [joint.weight for joint in joints]
        )
        forks = [_Fork(case, joint, count) for joint, count in zip(joints, draws, strict=True)]
        for fork in forks:
            # The recorded request has just been replayed, for semantic entropy.
            if fork.joint.request == case.request:
                fork.outcomes = case.evidence.outcomes
                fork.samples = list(case.evidence.samples) if case.evidence.drawn else []
        return forks

    def _weigh(self, forks: Sequence[_Fork]) -> None:
        closed = [
            (fork, options)
            for fork in forks
            # Where the closed set failed for the recorded request, it would only cost tokens again.
            if not fork.case.evidence.drawn
            if (options := closed_options(fork.case.turn, self._grouper.labels(fork.case)))
        ]
        asked = [(f.case.model, ClosedQuestion(f.joint.request, tuple(o))) for f, o in closed]
        for (fork, options), odds in zip(closed, weigh_all(asked), strict=True):
            fork.spend(odds.tokens_spent)
            fork.outcomes = outcomes_of(odds, options, self._settings.resample.closed_mass)

    def _prompt(self, fork: _Fork) -> Prompt:
        resample, case = self._settings.resample, fork.case
        return Prompt(
            fork.joint.request,
            n=fork.draws,
            temperature=resample.temperature,
            max_tokens=case.sample_length(resample.max_tokens),
            seed=int(digest(case.turn.id, case.task.seed, fork.joint.given)[:7], 16),
        )

    def _add_samples(self, fork: _Fork, reply: Reply) -> None:
        fork.spend(reply.tokens_spent)
        completions, left_out = finished(reply.completions, whole=fork.case.route.backend.is_server)
        fork.samples = [sample_of(completion, fork.case.turn) for completion in completions]
        for caveat in (reply.problem, reply.note, left_out):
            fork.case.explain(MARGINAL, caveat)
        if any(completion.cut for completion in completions):
            fork.case.explain(MARGINAL, "some samples were cut at their length limit")

    def _close(self, forks: Sequence[_Fork]) -> None:
        case = forks[0].case
        replies = [fork.replies() for fork in forks]
        samples = [sample for shares in replies for sample in shares]
        # Without one of its outcomes the mixture would look surer than it is.
        if problem := _flaw(forks, samples):
            case.explain(MARGINAL, problem)
            return
        is_closed = all(fork.outcomes for fork in forks)
        numbers = self._grouper.number(case, samples, MARGINAL, are_options=is_closed)
        if not numbers:
            return
        branches = tuple(
            Branch(
                fork.joint.given,
                fork.joint.weight,
                tuple(
                    Share(each.text, share, numbers[each.text]) for each, share in shares.items()
                ),
                draws=0 if fork.outcomes else len(fork.samples),
                tokens=fork.tokens,
            )
            for fork, shares in zip(forks, replies, strict=True)
        )
        case.update(branches=branches)


def _flaw(forks: Sequence[_Fork], samples: Sequence[Sample]) -> str | None:
    if any(fork.is_open for fork in forks):
        return "an outcome got no reply"
    if not any(visible_text(sample.text) for sample in samples):
        return "every reply is empty; raise [resample] max_tokens"
    if len(forks) == 1 and not forks[0].outcomes and len(forks[0].samples) < 2:
        return "one sample cannot show doubt"
    only_calls = all(sample.is_call for sample in samples)
    return NO_RESULTS if only_calls and lacks_results(forks[0].case.turn) else None
