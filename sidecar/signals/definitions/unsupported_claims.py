import re

from sidecar.signals.actions import acts, admits_trouble
from sidecar.signals.grounding import CODE_BLOCK
from sidecar.signals.run import Run
from sidecar.signals.signal import FindingKind, Measurement, Signal, unmeasured
from sidecar.signals.sources import Sources
from sidecar.signals.values import values_in
from sidecar.signals.words import content_stems, is_english, sentences_in, words_in

# Words with which a reply speaks of itself and its sources.
_FRAMING = content_stems(
    words_in(
        """based given provided passage passages according information answer question mention
        states context following follows summary conclusion note details data overview document
        source successfully found shows suggests describes however specific unable"""
    )
)
# Courtesies and offers claim nothing about the world.
_ADDRESS = re.compile(
    r"\b(?:I|me|let's|please|thanks?|feel free|you're welcome)\b|\?\W{0,8}$", re.I
)
# A heading, a lead-in, an exclamation or a condition.
_NO_STATEMENT = re.compile(r"^#|[:!]\**$|^\W*(?:if|once)\b", re.I)
_ADVICE = re.compile(
    r"\b(?:would be|might|if you|(?:happy|glad) to|reach out"
    r"|you should|you(?:'ll| will| may) (?:need|want))\b",
    re.I,
)
_MOSTLY = ((3, 0.75), (6, 0.65))  # So many words, and so large a share of the sentence.
_NEARLY_ALL = 0.85
_MAX_FINDINGS = 2


def measure(run: Run) -> Measurement:
    grounding, turn = run.grounding, run.last
    if grounding.unchecked or not grounding.has_documents:
        return unmeasured(grounding.unchecked or "documents")
    if any(map(acts, turn.calls)):
        return unmeasured("acted")
    longest = max([call.result_text for call in run.calls] or turn.given, key=len)
    # A translation shares no words with its source.
    if (is_english(longest) is not False) != run.is_english:
        return unmeasured("translated")
    known = grounding.sources.stems
    # Any sentence about bare JSON brings words of its own, so a short one shows nothing.
    limits = _MOSTLY if is_english(longest) is not None else _MOSTLY[1:]
    total = 0.0
    found = []
    prose = (
        sentences_in(CODE_BLOCK.sub("\n", turn.reply)) if "```" in turn.reply else turn.sentences
    )
    for sentence in prose:
        stems = content_stems(words_in(sentence)) - _FRAMING
        missing = stems - known
        if missing and not _ADDRESS.search(sentence):
            share = len(missing) / len(stems)
            total += len(missing) * share
            is_mostly_new = any(len(missing) >= n and share >= s for n, s in limits)
            if is_mostly_new and _states(sentence, grounding.sources):
                found.append((len(missing), turn.finding("unsupported_claim", sentence)))
    if not run.is_english:
        # Its courtesies cannot be told from claims, so the whole reply must be unsupported.
        stems = content_stems(words_in(turn.reply))
        found = found if len(stems - known) >= _NEARLY_ALL * len(stems) else []
    found.sort(key=lambda each: -each[0])
    return Measurement(total, tuple(finding for _, finding in found[:_MAX_FINDINGS]))


def _states(sentence: str, sources: Sources) -> bool:
    if _NO_STATEMENT.search(sentence) or _ADVICE.search(sentence) or admits_trouble(sentence):
        return False
    # Around a value from the sources, new words are mostly the model's way to present it.
    checked = (value for value in values_in(sentence) if len(value.text) > 1)
    return not any(map(sources.supports, checked))


SIGNAL = Signal(
    name="unsupported_claims",
    title="Unsupported wording",
    description=(
        "Words in the reply's statements that no message or result has. They count for more "
        "in a sentence that is mostly such words."
    ),
    stage="answer",
    unit="count",
    measure=measure,
    weight=0.5,
    typical=1,
    findings={
        "unsupported_claim": FindingKind(
            "Unsupported statement", "Most of this sentence's words are in no result or message."
        )
    },
    reasons={
        "acted": "the reply reports an action, so its words need not come from a source",
        "translated": "the reply is not in the language of its sources",
    },
)
