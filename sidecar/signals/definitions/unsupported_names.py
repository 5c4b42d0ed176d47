import re

from sidecar.signals.run import Run
from sidecar.signals.signal import FindingKind, Measurement, Signal, counted, unmeasured
from sidecar.signals.words import FUNCTION_WORDS, stem, word_set, words_in

# Inside a sentence, where English has capitals for names alone.
_NAME = re.compile(r"(?<=[a-z,] )(?:(?:Dr|Mrs?|Ms)\. )?[A-Z][a-z]{2,}(?: [A-Z][a-z]+){0,3}\b(?!:)")
# Headings, labels and tables capitalise ordinary words.
_TITLES = re.compile(r"^ {0,8}[#|].*|^[\W\d]{0,12}[\w &/-]{1,50}\*{0,2}:", re.M)
_NOT_NAMES = FUNCTION_WORDS | word_set(
    """monday tuesday wednesday thursday friday saturday sunday mondays tuesdays wednesdays
    thursdays fridays saturdays sundays january february march april june july august september
    october november december jan feb mar apr jun jul aug sep sept oct nov dec passage passages
    document source step option section dr mr mrs ms standard daylight time eastern pacific central
    settings billing account profile dashboard support help center"""
)


def measure(run: Run) -> Measurement:
    grounding, turn = run.grounding, run.last
    if grounding.unchecked or not grounding.has_documents:
        return unmeasured(grounding.unchecked or "documents")
    if not run.is_english:
        return unmeasured("english")
    sources, found = grounding.sources, []
    for name in dict.fromkeys(_NAME.findall(_TITLES.sub(" ", turn.reply))):
        words = [word for word in words_in(name) if word not in _NOT_NAMES]
        unknown = [word for word in words if stem(word) not in sources.stems]
        if not all(map(sources.mentions, unknown)) and not sources.has_code_for(name):
            found.append(turn.finding("unsupported_name", name))
    return counted(found)


SIGNAL = Signal(
    name="unsupported_names",
    title="Unsupported names",
    description="Names of people, places and things in the reply that no message or result has.",
    stage="answer",
    unit="count",
    needs=("text", "english"),
    measure=measure,
    weight=0.4,
    findings={
        "unsupported_name": FindingKind(
            "Unsupported name", "No tool result or message has this name."
        )
    },
)
