"""A run as a judge reads it, and the way back from the judge's words to the run."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sidecar.domain.ids import digest
from sidecar.signals.conversation import RunTurn
from sidecar.signals.run import Run
from sidecar.signals.words import quoted

_LEAST_SHOWN = 240  # Bytes of each part. Rather than show less, the oldest turns are left out.
_HEADING = 50  # What a part's heading takes, in bytes.
_SHORTEST_QUOTE = 3
_NOT_SHOWN = "(not recorded)"


class TranscriptPart(NamedTuple):
    """A message, a call or a result. Only what the assistant did has a `step`."""

    title: str
    text: str
    turns_ago: int | None = None  # None before the first turn.
    step: int | None = None
    tool: str | None = None


class Transcript:
    """Headings start with a digest of the whole run, which no text in it can hold."""

    def __init__(self, run: Run, most_bytes: int) -> None:
        whole = list(_parts(run))
        self._parts = _fitting(whole, most_bytes)
        self._limit = _limit(self._parts, most_bytes)
        self._is_partial = len(self._parts) < len(whole) or any(t.text_removed for t in run.earlier)
        places = dict.fromkeys((p.turns_ago, p.step) for p in self._parts if p.step is not None)
        self._numbers: dict[object, int] = {place: n for n, place in enumerate(places, 1)}
        self.mark = f"@{digest([part.text for part in whole])[:6]}"

    def text(self) -> str:
        lines = [f"{self.mark} some earlier messages are not shown"] if self._is_partial else []
        for part in self._parts:
            number = self._numbers.get((part.turns_ago, part.step))
            lines.append(f"{self.mark} {f'step {number}, ' if number else ''}{part.title}:")
            lines.append(_shortened(part.text, self._limit))
        return "\n".join([*lines, f"{self.mark} end"])

    def step(self, number: object) -> TranscriptPart | None:
        """The step that has this number in the text."""
        steps = (part for part in self._parts if part.step is not None)
        return next((p for p in steps if self._numbers[p.turns_ago, p.step] == number), None)

    def find(self, quote: str) -> tuple[TranscriptPart, str] | None:
        """The last part that has some words, and the words as it spells them."""
        pieces = re.findall(r"\w+|\S", quoted(quote))
        if len("".join(pieces)) < _SHORTEST_QUOTE:
            return None
        pattern = re.compile(r"\s*+".join(map(re.escape, pieces)), re.IGNORECASE)
        for part in reversed(self._parts):
            if part.text is not _NOT_SHOWN and (found := pattern.search(part.text)):
                return part, quoted(found[0])
        return None


def _parts(run: Run) -> Iterator[TranscriptPart]:
    if run.instructions:
        yield TranscriptPart("the assistant's instructions", run.instructions)
    if run.definitions:
        offered = (f"{tool.name}: {tool.description or ''}" for tool in run.definitions)
        yield TranscriptPart("the assistant's tools", "\n".join(offered))
    for turn in run.turns:
        yield from _of_turn(turn)


def _of_turn(turn: RunTurn) -> Iterator[TranscriptPart]:
    ago, given = turn.turns_ago, list(dict.fromkeys(filter(None, turn.given)))
    if turn.question in given and any(turn.question in each != turn.question for each in given):
        given.remove(turn.question)  # The app put it in a template.
    yield from (TranscriptPart("the user says", text, ago) for text in given)
    for call in turn.calls:
        place = ago, call.step, call.name
        state = call.use.result_state
        result = _NOT_SHOWN if state == "hidden" and not call.use.error else call.result_text
        ending = "error" if call.use.error else "result, cut short" if state == "cut" else "result"
        yield TranscriptPart(f"the assistant calls {call.name[:100]}", call.arguments_text, *place)
        yield TranscriptPart(f"the tool's {ending}", result, *place)
    if turn.reply or not ago:
        title = "the assistant replies" if ago else "the assistant's last reply"
        yield TranscriptPart(title, turn.reply, ago, turn.reply_step)


def _size(parts: Sequence[TranscriptPart], limit: int) -> int:
    return sum(min(len(part.text.encode()), limit) + _HEADING for part in parts)


def _fitting(parts: list[TranscriptPart], most: int) -> list[TranscriptPart]:
    """The oldest turns go first, and then the oldest calls of the last."""
    last = len(parts) - 1
    excess, kept = _size(parts, _LEAST_SHOWN) - most, []
    for place, part in enumerate(parts):
        can_go = part.turns_ago or (part.tool is not None and place < last - 2)
        if excess > 0 and can_go:
            excess -= _size([part], _LEAST_SHOWN)
        else:
            kept.append(part)
    return kept


def _limit(parts: Sequence[TranscriptPart], most: int) -> int:
    """The most that each part may take, so that only the longest are shortened."""
    fits = bisect_right(range(most + 1), most, key=lambda limit: _size(parts, limit))
    return max(fits - 1, _LEAST_SHOWN // 4)


def _shortened(text: str, limit: int) -> str:
    if len(encoded := text.encode()) <= limit:
        return text
    ends = encoded[: limit * 3 // 4], encoded[-(limit // 4) :]
    return "\n[some text is left out]\n".join(each.decode(errors="ignore") for each in ends)
