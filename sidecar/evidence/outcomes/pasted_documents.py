"""Documents that an app wrote into a prompt in a layout of its own."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise, takewhile
from typing import NamedTuple

from sidecar.domain.chat import ChatRequest
from sidecar.evidence.outcomes.message_edits import SPELLINGS, MessageEdit, prompts

# An app may cut its documents short. One is known by this much of its start.
_ANCHOR = 40
# More than this between two documents is no heading, and is kept.
_LONGEST_GAP = 400
_SLACK = 40
_DECIMALS = (4, 3, 2)

Form = tuple[str, int | None]  # A detail's key, and the decimals to which it is rounded.


class Document(NamedTuple):
    text: str
    details: dict[str, str]  # Its title, source, score and the like. A number's key ends in #.


@dataclass(frozen=True)
class Pasted:
    request: ChatRequest
    question: str
    documents: Sequence[Document]
    spell: Callable[[str], str]
    runs: list[list[tuple[int, MessageEdit]]]  # Documents that follow one another, by their index.

    def alone(self, index: int) -> tuple[MessageEdit, ...]:
        """Edits that leave one document. It takes the place of the longest, latest run."""
        home = max(reversed(self.runs), key=len)
        return tuple(
            self._filled(run, index) if run is home else _spanning(run) for run in self.runs
        )

    def _filled(self, run: list[tuple[int, MessageEdit]], index: int) -> MessageEdit:
        """The first document's heading and the last one's footing stay, with this one's details."""
        span = _spanning(run)
        content = self.request.messages[span.message].content or ""
        gaps = [later.start - earlier.end for (_, earlier), (_, later) in pairwise(run)]
        first, last, kept = (self.documents[each] for each in (run[0][0], run[-1][0], index))
        reach = max(gaps, default=sum(map(len, first.details.values()))) + _SLACK
        start, end = max(span.start - reach, 0), span.end + reach
        before, after = content[start : span.start], content[span.end : end]
        if gaps:
            # Only what also stands between documents belongs to one.
            between = content[run[0][1].end : run[1][1].start]
            heads = _shown(self.documents[run[1][0]], between)
            feet = _shown(first, between)
        else:
            heads, feet = _shown(first, before), _shown(first, after)
        # The question is no heading, though it may share a word with one.
        before = before.rpartition(self.question)[2] if self.question else before
        after = after.partition(self.question)[0] if self.question else after
        before, opens = _retitled(before, first, kept, heads, at_end=True)
        after, closes = _retitled(after, last, kept, feet, at_end=False)
        text = before + self._text(index) + after
        return MessageEdit(span.message, span.start - opens, span.end + closes, text)

    def _text(self, index: int) -> str:
        found = {number: passage.text for run in self.runs for number, passage in run}
        cut = [
            len(text)
            for number, text in found.items()
            if text != self.spell(self.documents[number].text)
        ]
        return found.get(index) or self.spell(self.documents[index].text[: max(cut, default=None)])


def find_pasted(
    request: ChatRequest, question: str, documents: Sequence[Document], within: MessageEdit | None
) -> Pasted | None:
    """The spelling under which the most text is found decides."""
    places = [within] if within else list(prompts(request))
    tries = [(spell, _find_all(places, question, documents, spell)) for spell in SPELLINGS]
    spell, found = max(tries, key=lambda each: sum(len(p.text) for p in each[1].values()))
    return (
        Pasted(request, question, documents, spell, _runs(request, question, found))
        if found
        else None
    )


def _find_all(
    places: Sequence[MessageEdit],
    question: str,
    documents: Sequence[Document],
    spell: Callable[[str], str],
) -> dict[int, MessageEdit]:
    texts = {place.message: place.text for place in places}
    wanted = [spell(document.text) for document in documents]

    def longest(index: int) -> MessageEdit | None:
        matches = (_find(number, text, wanted[index], question) for number, text in texts.items())
        return max(filter(None, matches), key=lambda each: len(each.text), default=None)

    # Documents may start alike or repeat one another, so the fullest match takes a passage.
    lengths = {i: len(match.text) for i in range(len(wanted)) if (match := longest(i))}
    found: dict[int, MessageEdit] = {}
    for index in sorted(lengths, key=lambda each: (-lengths[each], len(wanted[each]))):
        if passage := longest(index):
            found[index] = passage
            text = texts[passage.message]
            blank = "\0" * len(passage.text)
            texts[passage.message] = text[: passage.start] + blank + text[passage.end :]
    return found


def _find(message: int, text: str, wanted: str, question: str) -> MessageEdit | None:
    # A short document may be words of the question, unless the question is the whole prompt.
    if question and len(wanted) < _ANCHOR and question != text.strip():
        text = text.replace(question, "\0" * len(question))
    start = text.rfind(wanted)
    if start < 0:
        start = text.rfind(wanted[:_ANCHOR])
    if start < 0 or not wanted:
        return None
    pairs = zip(text[start : start + len(wanted)], wanted, strict=False)
    length = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
    return MessageEdit(message, start, start + length, wanted[:length])


def _runs(
    request: ChatRequest, question: str, found: dict[int, MessageEdit]
) -> list[list[tuple[int, MessageEdit]]]:
    runs: list[list[tuple[int, MessageEdit]]] = []
    ordered = sorted(found.items(), key=lambda pair: pair[1])
    for message, pairs in groupby(ordered, key=lambda pair: pair[1].message):
        content, end = request.messages[message].content or "", None
        for index, passage in pairs:
            gap = content[end : passage.start]
            if end is None or len(gap) > _LONGEST_GAP or (question and question in gap):
                runs.append([])
            runs[-1].append((index, passage))
            end = passage.end
    return runs


def _spanning(run: list[tuple[int, MessageEdit]]) -> MessageEdit:
    return MessageEdit(run[0][1].message, run[0][1].start, run[-1][1].end, "")


def _written(document: Document) -> dict[Form, str]:
    """Each detail, and each number also as it would be rounded."""
    forms: dict[Form, str] = {}
    for key, value in document.details.items():
        forms[key, None] = value
        if key.endswith("#"):
            forms.update({(key, places): f"{float(value):.{places}f}" for places in _DECIMALS})
    return forms


def _shown(document: Document, text: str) -> list[Form]:
    return [form for form, value in _written(document).items() if _mentions(value, text)]


def _mentions(value: str, text: str) -> list[re.Match[str]]:
    return list(re.finditer(rf"(?<!\w){re.escape(value)}(?!\w)", text)) if value else []


def _retitled(
    text: str, old: Document, new: Document, keys: list[Form], at_end: bool
) -> tuple[str, int]:
    """The part of a text, next to the documents, that changes; and how long it was."""
    ours, theirs = _written(old), _written(new)
    spots: dict[tuple[int, int], str] = {}
    for key in sorted(keys, key=lambda each: -len(ours.get(each, ""))):
        if mentions := _mentions(ours.get(key, ""), text):
            start, end = mentions[-1 if at_end else 0].span()
            if all(end <= low or high <= start for low, high in spots):
                spots[start, end] = theirs.get(key, "")
    if not spots:
        return "", 0
    low, high = (min(spots)[0], len(text)) if at_end else (0, max(spots)[1])
    part = text[low:high]
    for (start, end), value in sorted(spots.items(), reverse=True):
        part = part[: start - low] + value + part[end - low :]
    return part, high - low
