"""At each step that changed something, would the model make the same call again?"""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from sidecar.config.resample import ResampleSettings
from sidecar.config.settings import Settings
from sidecar.domain.chat import ChatRequest, ToolCall
from sidecar.domain.evidence import StepVotes, Vote
from sidecar.domain.ids import digest
from sidecar.domain.turn import Turn
from sidecar.evidence.call_stage import is_broken_off, rewording_for
from sidecar.evidence.paraphrasing import MAX_QUESTION, Paraphraser, VariantCache
from sidecar.evidence.replay import finished, request_before, reworded
from sidecar.evidence.task import STEPS, Replay
from sidecar.parsing.literals import parse_value
from sidecar.providers.backends import Backends
from sidecar.providers.meter import prompt_tokens
from sidecar.providers.model import Prompt, generate_all
from sidecar.signals.consequential import ActingStep, acting_steps, offered_tools
from sidecar.signals.conversation import RunCall, split_turns
from sidecar.uncertainty import NO_TOOL
from sidecar.uncertainty.votes import vote_for_calls

_FEWEST_VOTES = 3
# A later message that is shorter mostly confirms, and rewording "Yes, go ahead" tests nothing.
_WORDS_OF_A_REQUEST = 8
_USUAL_VOTE = 150  # Tokens.
_COMPOSED = "(text)"

_Ballot = tuple[str | None, Sequence[ToolCall]]  # The variant that was asked, and what it led to.


class StepStage:
    def __init__(self, settings: Settings, backends: Backends, cache: VariantCache) -> None:
        self._settings = resample = settings.resample
        self._backends = backends
        fewer = resample.model_copy(update={"paraphrases": resample.step_votes})
        self._paraphraser = Paraphraser(fewer, cache)

    def run(self, cases: Sequence[Replay]) -> None:
        plans = []
        for case in cases:
            if isinstance(steps := acting_steps(case.turn, self._settings), str):
                case.explain(STEPS, steps)
            else:
                plans.append((case, steps))
        worded = self._variants([case for case, _ in plans])
        asked = [
            (case, step, self._prompts(case, step, variants))
            for (case, steps), variants in zip(plans, worded, strict=True)
            for step in steps
        ]
        replies = iter(generate_all([(c.model, p) for c, _, each in asked for p in each.values()]))
        for case, step, prompts in asked:
            ballots: list[_Ballot] = []
            for variant in prompts:
                reply = next(replies)
                case.spend(reply.tokens_spent)
                completions, left_out = finished(reply.completions)
                for caveat in (reply.problem, reply.note, left_out):
                    case.explain(STEPS, caveat)
                ballots += [(variant, c.tool_calls) for c in completions if not is_broken_off(c)]
            self._count(case, step, ballots)

    def _variants(self, cases: Sequence[Replay]) -> list[list[str]]:
        """The ensemble's where it ran. With too few, the request is sampled as it is."""
        found = [[v.question for v in case.evidence.votes if v.question] for case in cases]
        orders = {
            place: rewording_for(case, self._settings, self._backends)
            for place, case in enumerate(cases)
            if not found[place] and can_reword(case.turn, self._settings)
        }
        if orders:
            self._paraphraser.reword(list(orders.values()))
        for place, order in orders.items():
            cases[place].spend(order.tokens)
            found[place] = order.variants
        count = self._settings.step_votes
        return [
            each[:count] if len(each) >= count and can_reword(case.turn, self._settings) else []
            for case, each in zip(cases, found, strict=True)
        ]

    def _prompts(
        self, case: Replay, step: ActingStep, variants: Sequence[str]
    ) -> dict[str | None, Prompt]:
        request, limit = _request(case.turn, case.request, step), self._settings.max_tokens
        if not variants:
            seed = int(digest(case.turn.id, case.task.seed, step.place)[:7], 16)
            count, temperature = self._settings.step_votes, self._settings.temperature
            return {None: Prompt(request, count, temperature, limit, seed)}
        question = case.turn.question or ""
        return {
            variant: Prompt(reworded(request, question, variant), temperature=0, max_tokens=limit)
            for variant in variants
        }

    def _count(self, case: Replay, step: ActingStep, ballots: Sequence[_Ballot]) -> None:
        messages = case.request.messages
        history = "\n".join(each.content or "" for each in messages[: step.place]).casefold()
        to_come = [call for each in messages[step.place :] for call in each.tool_calls]
        for call in step.calls:
            comparison = _CallComparison(call, messages[step.place].tool_calls, to_come, history)
            votes = tuple(filter(None, (comparison.vote(*ballot) for ballot in ballots)))
            if len(votes) >= min(_FEWEST_VOTES, self._settings.step_votes):
                poll = StepVotes(call.step, comparison.served, votes)
                case.update(step_votes=(*case.evidence.step_votes, poll))
            else:
                case.explain(STEPS, f"step {call.step} got too few votes ({len(votes)})")


class _CallComparison:
    """Reads replays as votes on one call."""

    def __init__(
        self, call: RunCall, asked: Sequence[ToolCall], to_come: Sequence[ToolCall], history: str
    ) -> None:
        self._history = history
        named = [each for each in asked if each.name == call.name]
        own = next((c for c in named if parse_value(c.arguments) == call.use.arguments), named[0])
        self._composed = {(c.name, key) for c in to_come for key in self._composed_keys(c)}
        self.served = self._canonical(own)
        self._others = {self._canonical(each) for each in to_come} - {self.served}

    def vote(self, variant: str | None, calls: Sequence[ToolCall]) -> Vote | None:
        """None for a replay that only makes the turn's other calls first, which is no dissent."""
        made = [self._canonical(call) for call in calls]
        new = [vote for vote in made if vote not in self._others]
        if made and not new:
            return None
        new.sort(key=lambda vote: (vote != self.served, vote.choice != self.served.choice))
        return replace(new[0] if new else Vote(NO_TOOL), question=variant)

    def _composed_keys(self, call: ToolCall) -> list[str]:
        """Words that the model wrote itself, such as a subject line, differ every time."""
        return [
            key
            for key, value in _named_arguments(call).items()
            if isinstance(value, str) and " " in value and value.casefold() not in self._history
            if 2 * sum(map(str.isalpha, value)) > len(value)  # A date and time is no prose.
        ]

    def _canonical(self, call: ToolCall) -> Vote:
        named = {
            key: _COMPOSED if (call.name, key) in self._composed else value
            for key, value in _named_arguments(call).items()
        }
        return vote_for_calls([ToolCall(call.name, named or call.arguments or {})])


def _named_arguments(call: ToolCall) -> dict[str, Any]:
    return value if isinstance(value := parse_value(call.arguments), dict) else {}


def can_reword(turn: Turn, settings: ResampleSettings) -> bool:
    question = (turn.question or "").strip()
    pieces = split_turns(turn.request.messages if turn.request else ())
    if not (settings.paraphrases and pieces and 0 < len(question) <= MAX_QUESTION):
        return False
    is_request = len(pieces) == 1 or len(question.split()) >= _WORDS_OF_A_REQUEST
    asking = (each.content or "" for each in pieces[-1] if each.role == "user")
    return is_request and any(question in text for text in asking)


def expected_step_tokens(turn: Turn, settings: ResampleSettings) -> int:
    """Samples share one prompt, and paraphrases do not."""
    if turn.request is None or isinstance(steps := acting_steps(turn, settings), str):
        return 0
    prompts = settings.step_votes if can_reword(turn, settings) else 1
    sizes = (prompt_tokens(_request(turn, turn.request, step)) for step in steps)
    return sum(prompts * size + settings.step_votes * _USUAL_VOTE for size in sizes)


def _request(turn: Turn, final: ChatRequest, step: ActingStep) -> ChatRequest:
    return replace(request_before(final, step.place), tools=offered_tools(turn))
