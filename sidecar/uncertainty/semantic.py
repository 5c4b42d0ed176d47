"""Semantic entropy: the entropy of the meanings of the replies to one request."""

from collections import Counter
from collections.abc import Callable, Sequence

from sidecar.domain.evidence import Evidence
from sidecar.domain.turn import Turn
from sidecar.uncertainty.entropy import entropy
from sidecar.uncertainty.estimate import ScoreValue, missing
from sidecar.uncertainty.sameness import ReplyFacts, read_reply, same_meaning
from sidecar.uncertainty.thinking import visible_text

NEEDS_JUDGE = (
    "only a judge model can tell whether these samples mean the same, and none was "
    "asked; a sidecar with a backend asks one for records sent to /v1/answers"
)
_NO_SAMPLES = "there are no samples, because no model was asked for more replies"
Same = Callable[[list[tuple[str, str]]], list[bool]]


def semantic_entropy(turn: Turn, evidence: Evidence, labels: Sequence[str]) -> ScoreValue:
    if evidence.outcomes and any(mass > 0 for mass in evidence.outcomes.values()):
        return _exact(evidence.outcomes, labels)
    problem = evidence.problems.get("semantic_entropy")
    if not evidence.samples:
        return missing(problem or turn.gaps.get("request") or _NO_SAMPLES)
    texts = [sample.text for sample in evidence.samples]
    empty = sum(not visible_text(text) for text in texts)
    if len(texts) - empty < 2:
        usable = len(texts) - empty
        return missing(problem or f"it takes two samples that are not empty, and has {usable}")
    meanings: Sequence[int | None] | None = [sample.meaning for sample in evidence.samples]
    if meanings and None in meanings:
        meanings = group_meanings(texts, labels, None)
    if meanings is None:
        return missing(problem or NEEDS_JUDGE)
    note = f"{empty} of {len(texts)} samples are empty, and count as one meaning" if empty else None
    return ScoreValue(entropy(Counter(meanings).values()), "counts", note=note, resampled=True)


def _exact(outcomes: dict[str, float], labels: Sequence[str]) -> ScoreValue:
    """The options are taken to differ, but for spellings that the rules know to be one."""
    meanings = group_meanings(list(outcomes), labels, lambda pairs: [False] * len(pairs)) or ()
    masses: dict[int, float] = {}
    for meaning, mass in zip(meanings, outcomes.values(), strict=True):
        masses[meaning] = masses.get(meaning, 0.0) + (mass if mass > 0 else 0.0)
    elsewhere = max(0.0, 1 - sum(masses.values()))
    return ScoreValue(entropy([*masses.values(), elsewhere]), "exact", resampled=True)


def group_meanings(
    texts: Sequence[str], labels: Sequence[str], same: Same | None
) -> list[int] | None:
    """A group number for each text, or None when that takes a judge and there is none.

    Each round takes the first text that is left and gathers all that mean the same, so the judge
    gets one batch for each meaning, with one text from each group that the rules made.
    """
    left = _group_by_rules([read_reply(text, labels) for text in dict.fromkeys(texts)])
    originals = list(dict.fromkeys(texts))
    numbers: dict[str, int] = {}
    meaning = 0
    while left:
        (head, members), *others = left
        verdicts = _verdicts(head, [reply for reply, _ in others], same)
        if verdicts is None:
            return None
        left = []
        for group, agrees in zip(others, verdicts, strict=True):
            if agrees:
                members += group[1]
            else:
                left.append(group)
        numbers |= {originals[index]: meaning for index in members}
        meaning += 1
    return [numbers[text] for text in texts]


def _group_by_rules(replies: list[ReplyFacts]) -> list[tuple[ReplyFacts, list[int]]]:
    groups: list[tuple[ReplyFacts, list[int]]] = []
    for index, reply in enumerate(replies):
        for head, members in groups:
            if same_meaning(head, reply):
                members.append(index)
                break
        else:
            groups.append((reply, [index]))
    return groups


def _verdicts(head: ReplyFacts, others: list[ReplyFacts], same: Same | None) -> list[bool] | None:
    by_rule = [same_meaning(head, other) for other in others]
    pairs = [
        (head.text, other.text)
        for other, verdict in zip(others, by_rule, strict=True)
        if verdict is None
    ]
    if pairs and same is None:
        return None
    judged = iter(same(pairs) if pairs and same else ())
    return [next(judged) if verdict is None else verdict for verdict in by_rule]
