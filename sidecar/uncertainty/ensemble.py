"""Ensemble certainty: the share of the most common decision among greedy votes."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from sidecar.domain.chat import ToolCall
from sidecar.domain.evidence import Evidence, Vote
from sidecar.domain.scores import Ensemble
from sidecar.domain.turn import Turn
from sidecar.uncertainty.estimate import ScoreValue, missing
from sidecar.uncertainty.structure import is_prose, structure_of
from sidecar.uncertainty.text import fold
from sidecar.uncertainty.thinking import visible_text
from sidecar.uncertainty.votes import class_of, served_vote, vote_for_calls, vote_for_value

_NO_VOTES = "there are no votes, because the question was not put to a model in other words"
_TOOL_VERB = re.compile(
    r"(?:web_?)?search|get|fetch|find|look_?up|list|query|retrieve|classify|predict|calcul"
)


def ensemble_certainty(
    turn: Turn, evidence: Evidence, labels: Sequence[str]
) -> tuple[ScoreValue, Ensemble | None]:
    votes = evidence.votes
    if len(votes) < 2:
        fallback = (
            "it needs at least two votes, and has 1"
            if votes
            else turn.gaps.get("request", _NO_VOTES)
        )
        return missing(evidence.problems.get("ensemble_certainty", fallback)), None
    ensemble = _count(votes, _served_among(turn, votes, labels))
    certainty = ensemble.votes[ensemble.prediction] / len(votes)
    return ScoreValue(certainty, "votes", resampled=True), ensemble


def _count(votes: Sequence[Vote], served: Vote | None) -> Ensemble:
    spellings: dict[str, str] = {}
    choices = [spellings.setdefault(fold(vote.choice), vote.choice) for vote in votes]
    choice = spellings.get(fold(served.choice), served.choice) if served else None
    by_choice = _tally(choices, choice)
    if all(vote.parameters is None for vote in votes):
        return by_choice
    decisions = [(name, vote.parameters or "") for name, vote in zip(choices, votes, strict=True)]
    parameters = served.parameters if served else None
    own = None
    if choice is not None:
        # Where the served arguments are not known, it is credited with its tool's best vote.
        rivals = Counter(decision for decision in decisions if decision[0] == choice)
        best = rivals.most_common(1)[0][0][1] if rivals else ""
        own = (choice, best if parameters is None else parameters)
    variants = Counter(name for name, _ in {*decisions, *([own] if own else ())})

    def written(decision: tuple[str, str]) -> str:
        name, arguments = decision
        return name if variants[name] == 1 else f"{name}({arguments})"

    return replace(
        _tally([written(decision) for decision in decisions], written(own) if own else None),
        tool=by_choice,
        parameters=_tally([arguments for _, arguments in decisions], parameters),
    )


def _tally(votes: Sequence[str], served: str | None) -> Ensemble:
    """A tie goes to the served choice, which has then not lost, or else to the first name."""
    ranked = sorted(Counter(votes).items(), key=lambda item: (-item[1], item[0] != served, item[0]))
    counts = dict(ranked)
    share = None if served is None else counts.get(served, 0) / len(votes)
    return Ensemble(votes=counts, prediction=ranked[0][0], served_share=share, served=served)


def _served_among(turn: Turn, votes: Sequence[Vote], labels: Sequence[str]) -> Vote | None:
    """The served decision in the votes' own terms. An app's votes may be about anything."""
    if any(vote.question is not None for vote in votes):
        return served_vote(turn)
    choices = list(dict.fromkeys(vote.choice for vote in votes))
    folded = set(map(fold, choices))
    calls = list(_called(turn))
    answered = _answered(turn, [*choices, *labels])
    for candidate in (*calls, *([answered] if answered else ())):
        if fold(candidate.choice) in folded:
            return candidate
    if calls and _are_tools(turn, votes) and folded.isdisjoint(map(fold, labels)):
        return calls[0]
    if answered and not is_prose(answered.choice) and _are_classes(turn, answered, folded, labels):
        return answered
    return None


def _called(turn: Turn) -> Iterator[Vote]:
    calls = [ToolCall(use.name, use.arguments) for use in turn.tools]
    if len(calls) > 1 and len({call.name for call in calls}) > 1:
        yield vote_for_calls(calls)
    yield from (vote_for_calls([call]) for call in calls)


def _answered(turn: Turn, labels: Sequence[str]) -> Vote | None:
    answer = visible_text(turn.answer or "")
    if not answer:
        return None
    if any(fold(answer) == fold(label) for label in labels):
        return Vote(answer)
    structure = structure_of(answer)
    return Vote(class_of(answer, labels)) if structure is None else vote_for_value(structure)


def _are_tools(turn: Turn, votes: Sequence[Vote]) -> bool:
    offered = {tool.name for tool in turn.request.tools} if turn.request else set()
    return any(
        vote.choice in offered or vote.parameters is not None or _TOOL_VERB.match(vote.choice)
        for vote in votes
    )


def _are_classes(turn: Turn, answered: Vote, choices: set[str], labels: Sequence[str]) -> bool:
    """Whether the answer is plainly one more class of the kind that was voted on."""
    if structure_of(visible_text(turn.answer or "")) is not None:
        return True
    closed_sets = (set(map(fold, labels)), {"yes", "no"}, {"true", "false"})
    if any(fold(answered.choice) in closed and choices & closed for closed in closed_sets):
        return True
    # A bare name, not a sentence, beside other bare names.
    bare = (turn.answer or "").strip()
    return (
        not turn.tools and bare.casefold() == answered.choice and " " not in bare + "".join(choices)
    )
