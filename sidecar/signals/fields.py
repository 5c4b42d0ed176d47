"""The yes-or-no and null fields of a result, and what a sentence says of each."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from sidecar.signals.conversation import RunCall
from sidecar.signals.sources import key_words
from sidecar.signals.words import stem, word_set, words_in

NEGATIONS = word_set(
    "not no never without lack lacks lacking neither nor t cannot non none false unavailable"
)
HEDGE = re.compile(
    r"\b(?:information|unknown|unclear|specif\w+|mention\w*|listed|provided|details?|data|null"
    r"|if|whether|would|could|should|once|yet|please)\b|n/a|\?",
    re.I,
)

_MAX_DEPTH = 4
_MAX_ROWS = 50
_MAX_FIELDS = 200
_YES_OR_NO = {"yes": True, "Yes": True, "true": True, "no": False, "No": False, "false": False}
# These describe the call or the record's layout, not its subject.
_TECHNICAL = word_set("error errors next cursor success ok data result message name id type more")
_CLAUSE_END = re.compile(
    r"[;(]|\b(?:but|however|although|though|while|whereas)\b"
    r"|(?:,| and) (?=(?:it|they|there|we|you|is|are|has|have|does|do|not|no|offers"
    r"|\w+ (?:is|are))\b)",
    re.I,
)
_VERBS = ("is", "are", "isn", "aren", "was")
_SHORT_KEY = 6


class Field(NamedTuple):
    tool: str
    key: str
    value: bool | None
    words: tuple[str, ...]
    parent: str  # The stem of the last word of its object's key.
    null_is_unknown: bool  # Among yes-or-no fields it is. Elsewhere, null says that there is none.


class Mention(NamedTuple):
    field: Field
    clause: str
    denied: bool


def fields_of(calls: Iterable[RunCall]) -> list[Field]:
    """Those that a sentence can only mean one way: rows agree, and no fuller field is so named."""
    objects: list[tuple[str, str, dict[Any, Any]]] = []
    for call in calls:
        objects += ((call.name, *each) for each in _objects(call.use.result, "", 0))
    fields = [field for each in objects for field in _named(*each)]
    if not fields:
        return []
    keys = {str(k) for _, _, each in objects for k, v in each.items() if _has_content(v)}
    taken = {stem(word) for key in keys for word in key_words(key)}
    values = Counter(words for words, _ in {(each.words, each.value) for each in fields})
    agreed = {each.words: each for each in fields if values[each.words] == 1}
    kept = (each for each in agreed.values() if not taken.issuperset(map(stem, each.words)))
    return list(kept)[:_MAX_FIELDS]


def mentions(fields: Sequence[Field], sentence: str) -> Iterator[Mention]:
    if HEDGE.search(sentence):
        return
    for clause in _CLAUSE_END.split(sentence):
        words = words_in(clause)
        stems = [stem(word) for word in words]
        for field in fields:
            if (place := _place(field, words, stems)) is not None:
                denied = not NEGATIONS.isdisjoint(words[:place]) or _denied_after(words[place:])
                yield Mention(field, clause, denied)


def _objects(value: Any, key: str, depth: int) -> Iterator[tuple[str, dict[Any, Any]]]:
    if depth > _MAX_DEPTH or not isinstance(value, dict | list):
        return
    if isinstance(value, dict):
        yield key if depth > 1 else "", value
    items = value.items() if isinstance(value, dict) else ((key, v) for v in value[:_MAX_ROWS])
    for name, item in items:
        if isinstance(item, dict | list):
            yield from _objects(item, str(name), depth + 1)


def _flags(value: dict[Any, Any]) -> dict[str, bool | None]:
    return {
        str(key): _YES_OR_NO[item] if isinstance(item, str) else item
        for key, item in value.items()
        if item is None or isinstance(item, bool) or (isinstance(item, str) and item in _YES_OR_NO)
    }


def _has_content(value: Any) -> bool:
    return value is not None and not isinstance(value, bool) and value not in ("yes", "no")


def _named(tool: str, parent: str, value: dict[Any, Any]) -> Iterator[Field]:
    if not (flags := _flags(value)):
        return
    mostly_flags = len(flags) > max(2, 2 / 3 * sum(not isinstance(v, dict) for v in value.values()))
    named = {key: key_words(key) for key in flags}
    # A prefix that several keys share, as in `has_pool`, does not tell them apart.
    prefixes = Counter(words[0] for words in named.values() if len(words) > 1)
    # Nulls alone, such as the `refund_` fields of an order that had none, keep their prefix.
    used = {words[0] for key, words in named.items() if words and flags[key] is not None}
    above = stem(key_words(parent)[-1]) if key_words(parent) else ""
    for key, words in named.items():
        if len(words) > 1 and (
            (prefixes[words[0]] > 2 and words[0] in used) or words[0] in ("is", "has", "can")
        ):
            words = words[1:]
        if words and not _TECHNICAL.issuperset(words) and NEGATIONS.isdisjoint(words):
            yield Field(tool, key, flags[key], tuple(words), above, mostly_flags)


def _place(field: Field, words: list[str], stems: list[str]) -> int | None:
    """Where a clause names the field: by its words in a row, or by them written as one."""
    joined, wanted = "".join(field.words), [stem(word) for word in field.words]
    if len(wanted) > 1 and joined in words:
        return words.index(joined)
    if wanted[0] not in stems or wanted[-1] not in stems:
        return None
    # A short word under another key, such as `parking.lot`, means little by itself.
    if field.parent and len(joined) <= _SHORT_KEY and field.parent not in stems:
        return None
    first, last = stems.index(wanted[0]), stems.index(wanted[-1])
    is_close = abs(last - first) <= len(wanted) and all(each in stems for each in wanted)
    return max(first, last) if is_close else None


def _denied_after(words: list[str]) -> bool:
    """As in "parking is not available" and "Parking: no"."""
    verb = next((place for place, word in enumerate(words[:8]) if word in _VERBS), 0)
    return not NEGATIONS.isdisjoint(words[verb + 1 : verb + 3])
