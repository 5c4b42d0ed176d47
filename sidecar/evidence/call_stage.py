"""Would the same request in other words get the same tool?"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from sidecar.config.resample import ResampleSettings
from sidecar.config.settings import Settings
from sidecar.domain.chat import ChatRequest
from sidecar.evidence.paraphrasing import MAX_QUESTION, Paraphraser, Rewording, VariantCache
from sidecar.evidence.replay import (
    CUT_IN_A_CALL,
    finished,
    first_call,
    preamble,
    reworded,
    vote_length,
)
from sidecar.evidence.task import ENSEMBLE, Replay
from sidecar.providers.backends import Backends
from sidecar.providers.model import (
    ClosedQuestion,
    Completion,
    Prompt,
    Reply,
    generate_all,
    weigh_all,
)
from sidecar.uncertainty import NO_TOOL, vote_of
from sidecar.uncertainty.votes import served_calls

_DECIDED = "the ensemble was not run, because no votes could have changed the flag"
_TOO_LONG = f"the question is over {MAX_QUESTION} characters, too long to paraphrase"
_NO_CALLS = "the replayed request offers no tools and led to no call; record the tool definitions"
# Not calling is an outcome too, so the calls need not hold the mass. But next to none means that
# the model writes its calls in some other way than the one that was weighed.
_LEAST_CALL_MASS = 0.05


@dataclass
class _Poll:
    case: Replay
    question: str
    first: ChatRequest
    waiting: list[str]  # The variants that have yet to vote.


class CallStage:
    def __init__(self, settings: Settings, backends: Backends, cache: VariantCache) -> None:
        self._settings = settings.resample
        self._backends = backends
        self._paraphraser = Paraphraser(settings.resample, cache)
        self._fewest = min(self._settings.min_paraphrases, self._settings.paraphrases)

    def weigh_tools(self, cases: Sequence[Replay]) -> None:
        """The exact odds of each offered tool, for turns whose call came without logprobs."""
        asked = [
            (case, ClosedQuestion(first, tuple(tool.name for tool in first.tools), calls=True))
            for case in cases
            if served_calls(case.turn) and not case.turn.call_tokens and not preamble(case.turn)
            if isinstance(first := first_call(case.turn), ChatRequest) and first.tools
        ]
        weighed = weigh_all([(case.model, question) for case, question in asked])
        for (case, _), odds in zip(asked, weighed, strict=True):
            case.spend(odds.tokens_spent)
            if sum(odds.probabilities.values()) >= _LEAST_CALL_MASS:
                case.update(call_odds=odds.probabilities)

    def run(self, cases: Sequence[Replay]) -> None:
        polls = [poll for case in cases if case.votes_left and (poll := self._open(case))]
        self._reword(polls)
        held = [poll for poll in polls if poll.waiting]
        while voting := [poll for poll in held if poll.waiting]:
            rounds = [(poll, self._next_variants(poll)) for poll in voting]
            prompts = [
                (p.case.model, self._prompt(p, v)) for p, variants in rounds for v in variants
            ]
            replies = iter(generate_all(prompts))
            for poll, variants in rounds:
                self._add_votes(poll, [(variant, next(replies)) for variant in variants])
        for poll in held:
            self._close(poll)

    def _open(self, case: Replay) -> _Poll | None:
        first, question = first_call(case.turn), (case.turn.question or "").strip()
        if isinstance(first, str):
            case.explain(ENSEMBLE, first)
        elif len(question) > MAX_QUESTION:
            case.explain(ENSEMBLE, _TOO_LONG)
        elif case.is_decided():
            case.explain(ENSEMBLE, _DECIDED)
            case.mark_stopped(ENSEMBLE)
        else:
            return _Poll(case, question, first, [])
        return None

    def _reword(self, polls: Sequence[_Poll]) -> None:
        orders = [rewording_for(poll.case, self._settings, self._backends) for poll in polls]
        if orders:
            self._paraphraser.reword(orders)
        for poll, order in zip(polls, orders, strict=True):
            poll.case.spend(order.tokens)
            if len(order.variants) >= self._fewest:
                poll.waiting = order.variants
                continue
            advice = order.problem or "set [resample] paraphraser to a stronger model"
            found = f"too few good paraphrases ({len(order.variants)}, and it takes {self._fewest})"
            poll.case.explain(ENSEMBLE, f"{found}: {advice}")

    def _next_variants(self, poll: _Poll) -> list[str]:
        count = len(poll.waiting)
        if poll.case.task.flag and not poll.case.evidence.votes:
            count = max(math.ceil(count / 2), self._fewest)
        variants, poll.waiting = poll.waiting[:count], poll.waiting[count:]
        return variants

    def _prompt(self, poll: _Poll, variant: str) -> Prompt:
        limit = vote_length(poll.case.turn, self._settings.max_tokens)
        return Prompt(reworded(poll.first, poll.question, variant), temperature=0, max_tokens=limit)

    def _add_votes(self, poll: _Poll, replies: Sequence[tuple[str, Reply]]) -> None:
        case = poll.case
        for variant, reply in replies:
            case.spend(reply.tokens_spent)
            case.explain(ENSEMBLE, reply.problem or reply.note)
            completions, left_out = finished(reply.completions)
            case.explain(ENSEMBLE, left_out)
            for completion in completions:
                if is_broken_off(completion):
                    case.explain(ENSEMBLE, CUT_IN_A_CALL)
                else:
                    vote = vote_of(completion.text, completion.tool_calls, case.turn, variant)
                    case.update(votes=(*case.evidence.votes, vote))
        case.votes_left = len(poll.waiting)
        if poll.waiting and len(case.evidence.votes) >= self._fewest and case.is_decided():
            poll.waiting = []
            case.mark_stopped(ENSEMBLE)

    def _close(self, poll: _Poll) -> None:
        case, votes = poll.case, poll.case.evidence.votes
        if len(votes) < self._fewest:
            case.explain(ENSEMBLE, f"too few votes ({len(votes)}, and it takes {self._fewest})")
            case.update(votes=())
        elif not poll.first.tools and all(vote.choice == NO_TOOL for vote in votes):
            case.explain(ENSEMBLE, _NO_CALLS)
            case.update(votes=())


def rewording_for(case: Replay, settings: ResampleSettings, backends: Backends) -> Rewording:
    writer = settings.paraphraser or case.route.backend
    judge = backends.judge(case.turn)
    return Rewording(
        (case.turn.question or "").strip(),
        backends.model(writer, case.route.model),
        writes_lists=writer.is_server,
        judge=None if isinstance(judge, str) else judge,
    )


def is_broken_off(completion: Completion) -> bool:
    """Cut prose is still a vote for no tool. A cut call is no vote at all."""
    return completion.cut and completion.text.count("{") > completion.text.count("}")
