"""Links each value that the model wrote, in a reply or a call, to where it could have read it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from sidecar.signals.values import Value, values_in
from sidecar.web.pages.conversation.finding_view import place_of
from sidecar.web.pages.conversation.passages import Passage, Stretch, ValueLink
from sidecar.web.pages.conversation.transcript import Transcript

# These bound the time that a page takes. The texts nearest to the answer come first.
_MOST_VALUES = 400
_MOST_SEARCHED = 40_000_000  # Characters, over all values.
_COST_OF_SEARCH = 1000  # Starting one takes as long as going through this many.
_MOST_TRIES = 2000  # Places that had to be read as a value.
_WINDOW = 30
_AS_TYPED = str.maketrans("\u2010\u2011\u00a0\u202f", "--  ")
_GOES_ON = re.compile(r"[^\W_]|[.,:]\d")
_WENT_BEFORE = re.compile(r"(?:[^\W_]|\d[.,:])$")


@dataclass
class _Source:
    passage: Passage
    place: str
    heard: Sequence[Passage] = ()  # For a user's message, what the model had said by then.

    def only_repeats(self, value: Value) -> bool:
        return any(value.text in said.text for said in self.heard)

    @cached_property
    def lower(self) -> str:
        lower = self.passage.text.lower()
        return lower if len(lower) == len(self.passage.text) else self.passage.text


def link_values(transcript: Transcript) -> None:
    """The model's own words support nothing, nor does a user or an error that repeats them."""
    sources = [
        _Source(step.said, "the instructions")
        for step in transcript.opening
        if step.said and step.role == "system"
    ]
    claims: list[tuple[tuple[int, int], Passage, int]] = []
    replies: list[Passage] = []
    for turn in transcript.turns:
        for place, step in enumerate(turn.steps):
            if claim := step.said if step.role in ("reply", "model") else step.arguments:
                claims.append(((abs(turn.turns_ago), -place), claim, len(sources)))
            told = step.said if step.role in ("user", "system") else step.result
            if told and not step.failed:
                heard = tuple(replies) if step.role == "user" else ()
                sources.append(_Source(told, place_of(step, turn, transcript), heard))
            replies += [step.said] if step.role == "reply" and step.said else []
    linker = _Linker()
    for _, claim, known in sorted(claims, key=lambda each: each[0]):
        if not linker.is_spent:
            linker.link(claim, sources[:known][::-1])


class _Linker:
    def __init__(self) -> None:
        self._values, self._searched, self._tries, self._anchors = 0, 0, 0, 0

    @property
    def is_spent(self) -> bool:
        return (
            self._values >= _MOST_VALUES
            or self._searched >= _MOST_SEARCHED
            or self._tries >= _MOST_TRIES
        )

    def link(self, claim: Passage, nearest_first: list[_Source]) -> None:
        """A value is first sought after the one before it: a price stands by its item's id."""
        likeliest: list[tuple[_Source, int]] = []
        for value in islice(values_in(claim.text.translate(_AS_TYPED)), _MOST_VALUES):
            stretch = value.start, value.start + len(value.text)
            if self.is_spent or _is_common(value) or _is_disputed(stretch, claim):
                continue
            self._values += 1
            needles = list(dict.fromkeys(_spellings(value)))
            for source, start in (*likeliest, *((each, 0) for each in nearest_first)):
                found = self._find(value, needles, source, start)
                if found and not source.only_repeats(value):
                    claim.links[stretch] = self._link_to(source, found)
                    likeliest = [(source, found[0])]
                    break

    def _link_to(self, source: _Source, found: Stretch) -> ValueLink:
        self._anchors += 1
        anchor = source.passage.sources.setdefault(found, f"value-{self._anchors}")
        words = " ".join("".join(source.passage.excerpt(*found)).split())
        return ValueLink(anchor, f"In {source.place}: {words}")

    def _find(
        self, value: Value, needles: list[str], source: _Source, start: int
    ) -> Stretch | None:
        for needle in needles:
            self._searched += len(source.lower) - start + _COST_OF_SEARCH
            at = source.lower.find(needle, start)
            while at >= 0 and not self.is_spent:
                self._tries += 1
                if found := _same_at(value, source.passage.text, at, at + len(needle)):
                    return found
                at = source.lower.find(needle, at + 1)
        return None


def _is_common(value: Value) -> bool:
    """A small whole number stands somewhere by chance, unless it is money or has a unit."""
    is_small = value.kind == "number" and value.text.isdecimal() and len(value.text) <= 2
    return is_small and (int(value.text) <= 10 or not value.unit)


def _is_disputed(stretch: Stretch, claim: Passage) -> bool:
    """A finding says that nothing supports it."""
    return any(abs(start - stretch[0]) + abs(end - stretch[1]) < 4 for start, end in claim.marks)


def _spellings(value: Value) -> Iterator[str]:
    yield value.text.lower()
    for reading in value.readings[:1]:
        if value.kind == "date":
            yield "-{:02}-{:02}".format(*divmod(int(reading), 100))
        elif value.kind == "time":
            yield "{}:{:02}".format(*divmod(int(reading), 60))
        else:
            yield from (f"{reading:.12g}", f"{reading:,.12g}")


def _same_at(value: Value, text: str, start: int, end: int) -> Stretch | None:
    """Where the source has the same value, if that is what stands at this place."""
    is_small = value.kind == "number" and len(value.text) <= 2
    stands_alone = not (
        _GOES_ON.match(text, end) or _WENT_BEFORE.search(text[max(start - 2, 0) : start])
    )
    if stands_alone and not is_small and text[start:end].lower() == value.text.lower():
        return start, end
    offset = max(start - _WINDOW, 0)
    for other in values_in(text[offset : end + _WINDOW]) if value.readings else ():
        first, last = offset + other.start, offset + other.start + len(other.text)
        same = other.kind == value.kind and value.readings[0] in other.readings
        if first <= start < last and same and (other.unit == value.unit or not is_small):
            return (first, last) if _years_agree(value, other) else None
    return None


def _years_agree(value: Value, other: Value) -> bool:
    years = [re.findall(r"\d{4}", each.text) for each in (value, other)]
    return value.kind != "date" or not all(years) or years[0] == years[1]
