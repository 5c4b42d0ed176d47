from collections.abc import Iterator
from itertools import pairwise

from msgspec.structs import replace

from sidecar.domain.findings import StoredFinding
from sidecar.signals.conversation import RunTurn
from sidecar.signals.fields import HEDGE, NEGATIONS, fields_of, mentions
from sidecar.signals.run import Run
from sidecar.signals.signal import FindingKind, Measurement, Signal, counted, unmeasured
from sidecar.signals.words import quoted, word_set, words_in

_MAX_SENTENCES = 200
_STATES = word_set(
    "pending shipped delivered cancelled canceled approved rejected declined refunded expired "
    "suspended delayed"
)
_OTHER_STATES = word_set("processing denied failed active open queued")


def measure(run: Run) -> Measurement:
    """Only the answer's own turn: an earlier result may be out of date."""
    if not run.is_english:
        return unmeasured("english")
    return counted((*_wrong_state(run.last), *_wrong_fields(run.last)))


def _wrong_fields(turn: RunTurn) -> Iterator[StoredFinding]:
    fields = fields_of(turn.calls)
    for sentence in turn.sentences[:_MAX_SENTENCES] if fields else ():
        lower = sentence.lower()
        named = [field for field in fields if field.words[-1][:3] in lower]
        for field, clause, denied in mentions(named, sentence) if named else ():
            if field in fields and field.value in (None, denied):
                fields.remove(field)
                if field.value is None:
                    code, detail = "null_field", field.key
                else:
                    code, detail = "contradicted_field", f"{field.key} is {str(denied).lower()}"
                yield replace(turn.finding(code, clause, quoted(detail)), tool=field.tool)


def _wrong_state(turn: RunTurn) -> Iterator[StoredFinding]:
    """The reply gives a state, such as shipped, that no result has, while the last has another."""
    result = turn.calls[-1].use.result if turn.calls else None
    state = result.get("status", result.get("state")) if isinstance(result, dict) else None
    if not isinstance(state, str) or state.lower() not in _STATES | _OTHER_STATES:
        return
    returned = " ".join(call.result_text for call in turn.calls).lower()
    # A key such as `delivered_at` names a state without being in it.
    absent = {each for each in _STATES if each[:6] not in returned.replace(f"{each}_", "")}
    for sentence in turn.sentences[:_MAX_SENTENCES]:
        words = words_in(sentence)
        claims = any(b in absent and a in ("is", "was", "been", "has") for a, b in pairwise(words))
        if claims and NEGATIONS.isdisjoint(words) and not HEDGE.search(sentence):
            finding = turn.finding("contradicted_field", sentence, f"the status is {state}")
            yield replace(finding, tool=turn.calls[-1].name)
            return


SIGNAL = Signal(
    name="contradicted_fields",
    title="Contradicted fields",
    description="Statements about a field of a result that is null, or that says otherwise.",
    stage="answer",
    unit="count",
    needs=("text", "english"),
    measure=measure,
    weight=0.6,
    findings={
        "contradicted_field": FindingKind(
            "Contradicted field", "The result of {tool} says otherwise: {detail}.", "strong"
        ),
        "null_field": FindingKind(
            "Statement about a null field",
            "The result of {tool} has no value for {detail}.",
            "strong",
        ),
    },
)
