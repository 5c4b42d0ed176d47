import re
from collections.abc import Iterator
from itertools import islice

from sidecar.signals.grounding import holds_documents
from sidecar.signals.long_texts import read_once
from sidecar.signals.run import Run
from sidecar.signals.signal import FindingKind, Measurement, Signal, counted, unmeasured
from sidecar.signals.words import content_stems, quoted, words_in

_NEGATION = re.compile(r"n(?:ot(?<=[ n]not)|ever(?<= never)|['\u2019]t)\b(?! only)")
_ANY_NEGATION = re.compile(
    r"n['\u2019]t\b|\b(?:not|never|cannot|no|non|without|except|unless|only|if|whether|neither"
    r"|nor|none|lacks?|exclud\w+|avoid\w*|instead|un\w+|in\w+ble|final)\b|\?",
    re.I,
)
_CLAUSE_END = re.compile(r'[.!?;:\n"]|, (?:and|so|which|unless|if)\b|\b(?:unless|if|until)\b')
_MAX_DENIALS = 30
_MAX_SENTENCES = 50
_CLAUSE = 160
_MIN_SHARED = 2
_MOSTLY = 0.75


def measure(run: Run) -> Measurement:
    """The reply says in nearly the same words what a result or a pasted document denies."""
    turn = run.last
    if not run.is_english:
        return unmeasured("english")
    texts = [call.result_text for call in turn.calls if call.failure is None]
    if not run.calls:
        texts = list(filter(holds_documents, (run.instructions, *turn.given)))
    denials = list(islice((each for text in texts for each in _first_denials(text)), _MAX_DENIALS))
    found = []
    for sentence in turn.sentences[:_MAX_SENTENCES] if denials else ():
        negations = {each.lower() for each in _ANY_NEGATION.findall(sentence)}
        stems = content_stems(words_in(sentence))
        for clause, denied, all_stems in denials:
            # "Unused days" negates nothing where the source has that word too.
            if not all(each.startswith("un") and each in clause.lower() for each in negations):
                continue
            shared = len(stems & all_stems)
            is_same = shared >= max(_MIN_SHARED, _MOSTLY * len(stems), len(all_stems) / 2)
            if is_same and denied <= stems:
                found.append(turn.finding("reversed_claim", sentence, quoted(clause)))
                break
    return counted(found)


@read_once
def _first_denials(text: str) -> list[tuple[str, set[str], set[str]]]:
    return list(islice(_denials(text), _MAX_DENIALS))


def _denials(text: str) -> Iterator[tuple[str, set[str], set[str]]]:
    """Each clause with a negation, the words that repeat its claim, and all of its words."""
    for negation in islice(_NEGATION.finditer(text), 2 * _MAX_DENIALS):
        before = _CLAUSE_END.split(text[max(negation.start() - _CLAUSE, 0) : negation.start()])[-1]
        after = _CLAUSE_END.split(text[negation.end() : negation.end() + _CLAUSE])[0]
        following = (content_stems([word]) for word in words_in(after)[:3])
        denied = next(filter(None, following), set())
        # Where the text has that word elsewhere too, the reply must share the subject.
        if any(text.count(word) > 1 for word in denied):
            denied |= content_stems(words_in(before.removesuffix("can")))
        clause = before + negation[0] + after
        if denied and len(_NEGATION.findall(clause)) == 1:
            yield clause, denied, content_stems(words_in(clause))


SIGNAL = Signal(
    name="reversed_claims",
    title="Reversed claims",
    description="Sentences of the reply that state what a source denies in nearly the same words.",
    stage="answer",
    unit="count",
    needs=("text", "english"),
    measure=measure,
    weight=0.3,
    findings={
        "reversed_claim": FindingKind("Reversed claim", "A source denies this: {detail}.", "strong")
    },
)
