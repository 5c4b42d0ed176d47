from itertools import zip_longest
from typing import Any

from msgspec.structs import replace

from sidecar.domain.scores import ToolReading
from sidecar.signals.actions import admits_trouble
from sidecar.signals.conversation import RunCall, as_text
from sidecar.signals.run import Run
from sidecar.signals.signal import FindingKind, Measurement, Signal, unmeasured
from sidecar.signals.words import content_stems, is_english, words_in

_TEXT_KEYS = ("content", "text", "page_content", "passage", "chunk", "snippet", "document")
_LIST_KEYS = ("documents", "results", "hits", "matches", "passages", "chunks", "docs")
_MAX_DOCUMENTS = 20
# Unrelated texts have a cosine under this with common embedding models.
_POOR_SIMILARITY = 0.3
_POOR_COVERAGE = 0.25
_MIN_TERMS = 2


def measure(run: Run) -> Measurement:
    """Of several searches the best counts, since an agent may search until it finds."""
    searches = [
        judged
        for call, reading in zip_longest(run.last.calls, run.readings)
        if (judged := _judge(call, reading, run.last.question))
    ]
    if not searches:
        return unmeasured("no_retrieval")
    best = min(searches, key=lambda each: (bool(each.findings), each.value or 0))
    if best.findings and admits_trouble(run.last.reply):
        return Measurement(best.value, (replace(best.findings[0], code="admitted_poor_retrieval"),))
    return best


def _judge(call: RunCall, reading: ToolReading | None, question: str) -> Measurement | None:
    documents = _documents(call.use.result)[:_MAX_DOCUMENTS]
    best = _best_similarity(reading)
    if best is not None and best < _POOR_SIMILARITY:
        quote = documents[0] if documents else call.result_text
        return Measurement(1 - best, (call.finding("low_relevance", quote, f"{best:.2g}"),))
    if not documents or {is_english(documents[0]), is_english(question)} == {True, False}:
        return None if best is None else Measurement(0.0)
    arguments = call.use.arguments
    query = arguments.get("query") if isinstance(arguments, dict) else arguments
    asked = [content_stems(words_in(text[:1000])) for text in (question, as_text(query))]
    if not (asked := [terms for terms in asked if len(terms) >= _MIN_TERMS]):
        return None
    offered = [content_stems(words_in(text[:4000])) for text in documents]
    coverage = max(len(terms & stems) / len(terms) for terms in asked for stems in offered)
    # Only English small words are left out of the count, so elsewhere one shared word is enough.
    shares_few = coverage < _POOR_COVERAGE if is_english(question) else not coverage
    # A good score outranks words, which a fitting document need not share.
    is_poor = shares_few and (best is None or best < 2 * _POOR_SIMILARITY)
    found = (call.finding("unrelated_documents", documents[0]),) if is_poor else ()
    return Measurement(1 - coverage if is_poor or best is None else 0.0, found)


def _best_similarity(reading: ToolReading | None) -> float | None:
    """Only where the scores are similarities. Fused ranks are all small, and distances ascend."""
    scores = reading.scores if reading and reading.kind == "retrieval" else None
    if not reading or not scores or reading.scale not in (None, "cosine", "probability"):
        return None
    descends = len(scores) > 1 and scores[0] == max(scores) > scores[-1]
    return max(scores) if (reading.scale or descends) and 0.07 < max(scores) <= 1 else None


def _documents(result: Any) -> list[str]:
    if isinstance(result, dict):
        result = next((result[key] for key in _LIST_KEYS if key in result), None)
    texts = (
        next((item[key] for key in _TEXT_KEYS if key in item), None)
        for item in (result if isinstance(result, list) else ())
        if isinstance(item, dict)
    )
    return [text for text in texts if isinstance(text, str)]


SIGNAL = Signal(
    name="poor_retrieval",
    title="Poor retrieval",
    description="How poorly the best document that the turn retrieved fits the request.",
    stage="tool",
    unit="share",
    measure=measure,
    weight=0.2,
    typical=0.3,
    findings={
        "admitted_poor_retrieval": FindingKind(
            "Poor retrieval, admitted",
            "{tool} found little that fits, and the reply says so.",
            "note",
        ),
        "low_relevance": FindingKind(
            "Low relevance", "The best document from {tool} has a score of only {detail}.", "strong"
        ),
        "unrelated_documents": FindingKind(
            "Unrelated documents", "No document from {tool} has a quarter of the request's words."
        ),
    },
    reasons={"no_retrieval": "the turn retrieved no documents that it can compare"},
)
