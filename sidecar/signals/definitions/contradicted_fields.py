from collections.abc import Iterator
from itertools import pairwise

from msgspec.structs import replace

from sidecar.domain.findings import StoredFinding
from sidecar.signals.actions import acts, admits_trouble, claims_of_success
from sidecar.signals.conversation import RunTurn
from sidecar.signals.fields import HEDGE, NEGATIONS, fields_of, mentions
from sidecar.signals.run import Run
from sidecar.signals.signal import FindingKind, Measurement, Signal, counted, unmeasured
from sidecar.signals.sources import key_words
from sidecar.signals.words import quoted, word_set, words_in

_MAX_SENTENCES = 200
_STATES = word_set(
    "pending shipped delivered cancelled canceled approved rejected declined refunded expired "
    "suspended delayed"
)
_ALL_STATES = _STATES | word_set("processing denied failed active open queued")
_REFUSALS = word_set("declined rejected denied")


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
            if field not in fields:
                continue
            if field.value is None and (not denied or field.null_is_unknown):
                code, detail = "null_field", field.key
            elif field.value == denied:
                code, detail = "contradicted_field", f"{field.key} is {str(denied).lower()}"
            else:
                # Once the reply has said that it is missing, it may speak of ways around that.
                if denied:
                    fields.remove(field)
                continue
            fields.remove(field)
            yield replace(turn.finding(code, clause, quoted(detail)), tool=field.tool)


def _wrong_state(turn: RunTurn) -> Iterator[StoredFinding]:
    """The reply gives a state, such as shipped, that no result has, while the last has another."""
    result = turn.calls[-1].use.result if turn.calls else None
    state = result.get("status", result.get("state")) if isinstance(result, dict) else None
    if not isinstance(state, str) or _ALL_STATES.isdisjoint(key_words(state)):
        return
    returned = " ".join(call.result_text for call in turn.calls).lower()
    # A key such as `delivered_at` names a state without being in it.
    absent = {each for each in _STATES if each[:6] not in returned.replace(f"{each}_", "")}
    absent -= set(key_words(state))
    was_refused = state.lower() in _REFUSALS and acts(turn.calls[-1])
    hides_refusal = was_refused and not admits_trouble(turn.reply)
    successes = {sentence for sentence, _ in claims_of_success(turn)} if hides_refusal else set()
    for sentence in turn.sentences[:_MAX_SENTENCES]:
        words = words_in(sentence)
        claims = any(b in absent and a in ("is", "was", "been", "has") for a, b in pairwise(words))
        is_plain = NEGATIONS.isdisjoint(words) and not HEDGE.search(sentence)
        if (claims and is_plain) or sentence in successes:
            finding = turn.finding("contradicted_field", sentence, quoted(f"the status is {state}"))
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
