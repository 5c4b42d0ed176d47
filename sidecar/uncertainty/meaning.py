"""Groups replies by meaning, asking a judge only what the rules cannot decide."""

from collections.abc import Callable, Sequence

from sidecar.uncertainty.sameness import ReplyFacts, read_reply, same_meaning

Same = Callable[[list[tuple[str, str]]], list[bool]]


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
