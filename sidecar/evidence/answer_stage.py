"""Given the tools' results, does the model always mean the same?"""

import math
from collections.abc import Sequence

from msgspec.structs import replace

from sidecar.config.settings import Settings
from sidecar.domain.ids import digest
from sidecar.evidence.closed_sets import closed_options, outcomes_of, token_entropy
from sidecar.evidence.grouping import Grouper
from sidecar.evidence.replay import NO_RESULTS, finished, lacks_results, sample_of
from sidecar.evidence.task import PREDICTIVE, SEMANTIC, Replay, TurnInProgress
from sidecar.providers.model import (
    ClosedQuestion,
    Prompt,
    Reply,
    generate_all,
    is_cut_by_thoughts,
    weigh_all,
)

_FEWEST_SAMPLES = 3


class AnswerStage:
    def __init__(self, settings: Settings, grouper: Grouper) -> None:
        self._settings = settings
        self._grouper = grouper

    def run(self, cases: Sequence[Replay]) -> None:
        resample = self._settings.resample
        if resample.temperature == 1 and resample.closed_mass < 1:
            self._weigh([case for case in cases if case.samples_left])
        while open_cases := [case for case in cases if case.samples_left]:
            prompts = [self._prompt(case) for case in open_cases]
            replies = generate_all([(c.model, p) for c, p in zip(open_cases, prompts, strict=True)])
            for case, prompt, reply in zip(open_cases, prompts, replies, strict=True):
                self._add_samples(case, prompt, reply)

    def group(self, case: TurnInProgress) -> None:
        samples = case.evidence.samples
        numbers = self._grouper.number(case, samples, SEMANTIC)
        case.update(samples=tuple(replace(s, meaning=numbers.get(s.text)) for s in samples))

    def _weigh(self, cases: Sequence[Replay]) -> None:
        closed = [
            (c, options)
            for c in cases
            if (options := closed_options(c.turn, self._grouper.labels(c)))
        ]
        weighed = weigh_all([(c.model, ClosedQuestion(c.request, tuple(o))) for c, o in closed])
        for (case, options), odds in zip(closed, weighed, strict=True):
            case.spend(odds.tokens_spent)
            if outcomes := outcomes_of(odds, options, self._settings.resample.closed_mass):
                case.update(outcomes=outcomes, token_entropy=token_entropy(odds))
                case.samples_left = 0

    def _prompt(self, case: Replay) -> Prompt:
        resample, drawn = self._settings.resample, len(case.evidence.samples)
        count = case.samples_left
        if case.task.flag and not drawn:
            count = min(count, max(math.ceil(count / 2), _FEWEST_SAMPLES))
        return Prompt(
            case.request,
            n=count,
            temperature=resample.temperature,
            max_tokens=case.sample_length(resample.max_tokens),
            seed=int(digest(case.turn.id, case.task.seed, drawn)[:7], 16),
        )

    def _add_samples(self, case: Replay, prompt: Prompt, reply: Reply) -> None:
        case.spend(reply.tokens_spent)
        has_room = prompt.max_tokens < self._settings.resample.max_tokens
        # A server need not say that hidden thoughts took the room, so any cut of its is suspect.
        whole = case.route.backend.is_server
        is_short = any((whole and c.cut) or is_cut_by_thoughts(c) for c in reply.completions)
        if has_room and is_short and not reply.problem:
            case.needs_room = True
            return
        completions, left_out = finished(reply.completions, whole=whole)
        new = tuple(sample_of(completion, case.turn) for completion in completions)
        # Calls that agree would read as certainty about an answer that none of them gave.
        if new and lacks_results(case.turn) and all(s.is_call for s in case.evidence.samples + new):
            new, reply = (), Reply(problem=NO_RESULTS)
        case.update(samples=case.evidence.samples + new, drawn=bool(case.evidence.samples or new))
        # When none was finished, more would only cost tokens.
        goes_on = completions and not reply.problem
        case.samples_left = case.samples_left - prompt.n if goes_on else 0
        for score in (SEMANTIC, PREDICTIVE):
            case.explain(score, reply.problem)
            case.explain(score, reply.note)
            case.explain(score, left_out)
        if any(completion.cut for completion in completions):
            case.explain(SEMANTIC, f"some samples were cut at {prompt.max_tokens} tokens")
        if new and not any(sample.token_logprobs for sample in new):
            case.explain(PREDICTIVE, f"the backend gives no logprobs for {case.model.name}")
        if not new:
            return
        self.group(case)
        if case.samples_left and case.is_decided():
            case.samples_left = 0
            case.mark_stopped(SEMANTIC, PREDICTIVE)
