"""Whether the user's next message casts doubt on a reply."""

import re

from sidecar.domain.turn import Turn
from sidecar.signals.words import FUNCTION_WORDS, is_english, sentences_in, stem, word_set, words_in

_OBJECTION = re.compile(
    r"\b(?:(?:that|this|it|those|these|you|your \w+)(?:'s|'re| is| are| was| were| seems| looks)"
    r" (?:\w+ly |just |all |still )?(?:wrong|incorrect|mistaken|false|untrue|nonsense"
    r"|not (?:quite )?(?:right|correct|true|accurate|helpful|it\b|what (?:i|we)\b"
    r"|the (?:right|one)))"
    r"|(?:that|this|it) (?:isn't|wasn't|can't be|cannot be) (?:right|correct|true|what (?:i|we)\b)"
    r"|(?:that|this|it) (?:still )?(?:doesn't|does not|didn't|did not)"
    r" (?:work|help|answer|(?:seem|sound|look) (?:right|correct)|make sense|add up)"
    r"|you(?:'ve| have)? (?:misunderstood|misread|forgot|ignored"
    r"|made (?:a mistake|an error|that up))"
    r"|you (?:didn't|did not|haven't|have not|never) (?!mention|have|need)\w+"
    r"|you \w+ the wrong|not what (?:i|we) (?:asked|wanted|meant|said)"
    r"|i (?:already|just) (?:told|gave) you|i never (?:said|asked)|i (?:didn't|did not) ask"
    r"|are you (?:sure|certain)\b)"
    r"|^\W*(?:no\W+)?(?:wrong|incorrect)\b|^\W*no\W+i (?:said|asked|meant)\b",
    re.I,
)
_CONDITION = re.compile(r"\b(?:if|unless|in case)\b", re.I)
_OWN_MISTAKE = re.compile(r"\bmy (?:mistake|bad|fault)\b|\boops\b|\bI (?:mistyped|misspoke)", re.I)
_INSISTING = frozenset({"again", "said", "asked", "still", "repea", "just", "tell", "mean"})
# Small words that change what is asked.
_TELLING = word_set("not no when where why how who which before after on off up down more")
_IGNORED = FUNCTION_WORDS - _TELLING
_WANTS_MORE = word_set("anoth next more conti rando")
_DIGITS = re.compile(r"\d+")
_MIN_WORDS = 2
_READ = 2000


def objection_in(message: str) -> str | None:
    """The sentence that objects. Only English is read."""
    if _OWN_MISTAKE.search(message[:_READ]):
        return None
    for sentence in sentences_in(message[:_READ]):
        found = _OBJECTION.search(sentence.replace("\u2019", "'"))
        if found and not _CONDITION.search(sentence, 0, found.start()):
            return sentence
    return None


def reads_objections(message: str) -> bool:
    return is_english(message) is not False


def asks_again(question: str, reply: str, message: str) -> bool:
    """In any language. With another order, day or detail, it is a new request."""
    before, now = _terms(question), _terms(message)
    if before != now or len(now - _TELLING) < _MIN_WORDS or not _WANTS_MORE.isdisjoint(now):
        return False
    # A user who is asked to confirm something repeats it.
    return _DIGITS.findall(question) == _DIGITS.findall(message) and "?" not in reply[-200:]


def casts_doubt(earlier: Turn, message: str) -> bool:
    asked_again = asks_again(earlier.question or "", earlier.answer or "", message)
    return asked_again or objection_in(message) is not None


def _terms(text: str) -> set[str]:
    words = set(words_in(text[:_READ])) - _IGNORED
    return {stem(w) if w.isalpha() else w for w in words if len(w) > 1} - _INSISTING
