"""Puts a conversation in order, from the stored turns and from the history in a prompt."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import zip_longest

from sidecar.domain.answer import StoredAnswer
from sidecar.domain.chat import Message
from sidecar.review.conversations import Surroundings
from sidecar.signals.conversation import request_of, split_turns
from sidecar.uncertainty import visible_text
from sidecar.web.pages.conversation.turn_view import (
    StepView,
    TurnView,
    from_answer,
    from_prompt,
    message_view,
)

# A turn's place in the prompt, counted back from the answer's own, and its stored answer.
_Pair = tuple[int | None, StoredAnswer | None]


@dataclass(frozen=True)
class Transcript:
    opening: list[StepView]  # What stands before the user's first message.
    turns: list[TurnView]
    # By `turns_ago` as findings give it, which counts in the prompt where that holds the calls.
    by_age: dict[int, TurnView]
    next_message: StepView | None  # The user's reaction, where its own turn is not stored.

    @property
    def own(self) -> TurnView:
        return self.by_age[0]

    def following(self, turn: TurnView) -> list[StepView]:
        """What the user said after a turn."""
        later = self.turns[self.turns.index(turn) + 1 :]
        last = [self.next_message] if turn is self.own and self.next_message else []
        return [*last, *(later[0].messages if later else ())]


def transcript_of(scored: StoredAnswer, around: Surroundings) -> Transcript:
    opening, pieces = _pieces(request_of(scored.turn).messages)
    own = pieces.pop() if pieces else []
    pieces.reverse()
    has_calls = any(message.tool_calls for piece in pieces for message in piece)
    turns = [from_answer(scored, 0, own)]
    by_age = {0: turns[0]}
    for ago, (place, stored) in enumerate(_paired(pieces, around.before[::-1]), 1):
        turns.append(_earlier(ago, () if place is None else pieces[place], stored))
        if not has_calls or place is not None:
            by_age[place + 1 if has_calls and place is not None else ago] = turns[-1]
    turns.reverse()
    turns += [from_answer(each, -number, ()) for number, each in enumerate(around.after, 1)]
    for number, turn in enumerate(turns, 1):
        turn.name = _relative(turn.turns_ago) if around.more_before else f"Turn {number}"
    said, following = scored.turn.next_message, around.after[:1]
    is_stored = any(each.turn.question for each in following)
    return Transcript(
        [message_view(f"opening-{place}", each) for place, each in enumerate(opening)],
        turns,
        by_age,
        message_view("next", Message("user", said)) if said and not is_stored else None,
    )


def _pieces(messages: Sequence[Message]) -> tuple[list[Message], list[list[Message]]]:
    """The turns as the signals cut them, with the messages that those leave out put back."""
    starts = {id(piece[0]) for piece in split_turns(messages)}
    pieces: list[list[Message]] = [[]]
    for message in messages:
        if id(message) in starts:
            pieces.append([])
        pieces[-1].append(message)
    return [each for each in pieces[0] if each.content], pieces[1:]


def _paired(pieces: Sequence[list[Message]], stored: Sequence[StoredAnswer]) -> Iterator[_Pair]:
    """Both newest first. A prompt may lack some stored turns, and hold some that never came."""
    replies = [_words(piece[-1].content) for piece in pieces]
    matcher = SequenceMatcher(None, replies, [_words(s.turn.answer) for s in stored], False)
    for kind, first, last, first_stored, last_stored in matcher.get_opcodes():
        for place, scored in zip_longest(range(first, last), stored[first_stored:last_stored]):
            if kind == "equal" or place is None or not scored or _may_be(pieces[place], scored):
                yield place, scored
            else:
                yield from ((None, scored), (place, None))


def _words(reply: str | None) -> str:
    return " ".join(visible_text(reply or "").split())


def _may_be(piece: Sequence[Message], scored: StoredAnswer) -> bool:
    """An app may rewrite a reply before it puts it in the next prompt."""
    question = scored.turn.question or ""
    return any(question in (each.content or "") for each in piece if each.role == "user")


def _earlier(ago: int, messages: Sequence[Message], stored: StoredAnswer | None) -> TurnView:
    """From whichever holds more."""
    if stored is None:
        return from_prompt(messages, ago, None)
    calls = sum(len(each.tool_calls) for each in messages)
    is_poorer = stored.turn.answer is None or len(stored.turn.tools) < calls
    if messages and is_poorer:
        return from_prompt(messages, ago, stored)
    return from_answer(stored, ago, messages)


def _relative(turns_ago: int) -> str:
    if not turns_ago:
        return "This turn"
    return f"{abs(turns_ago)} {'earlier' if turns_ago > 0 else 'later'}"
