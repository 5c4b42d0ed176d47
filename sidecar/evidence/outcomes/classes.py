"""A classifier's outcomes: its result, stating each likely label in turn."""

import json
import math
import re
from dataclasses import dataclass

from msgspec.structs import replace

from sidecar.config.tools import ToolSettings
from sidecar.domain.chat import ChatRequest
from sidecar.domain.scores import ToolReading
from sidecar.domain.turn import ToolUse
from sidecar.evidence.outcomes import label_swaps
from sidecar.evidence.outcomes.message_edits import MessageEdit, ToolOutcome, pasted_whole, prompts
from sidecar.parsing.literals import parse_value
from sidecar.uncertainty import entropy
from sidecar.uncertainty.tools.distribution import MAX_SHOWN, OTHER
from sidecar.uncertainty.tools.reading import read_tool
from sidecar.uncertainty.tools.shapes import stated_label
from sidecar.uncertainty.tools.values import number_of

_PAIRS = (
    *(("true", "false"), ("yes", "no"), ("positive", "negative"), ("spam", "ham")),
    *(("benign", "malignant"), ("0", "1"), ("label_0", "label_1")),
)
_OPPOSITES = {one: other for pair in _PAIRS for one, other in (pair, pair[::-1])}
_PARAGRAPH = re.compile(r"(?:[^\n]+\n?)+")
# An outcome that cannot be stated is left out only when it is this unlikely, or has stated peers.
_NEGLIGIBLE = 0.05
_SEVERAL = (
    "its result holds several predictions, or labels that do not exclude one another: "
    "set path in its [tools] section to one prediction"
)
_NO_LABEL = "its result states no label: record the result, with the label in it"
_NO_RIVALS = "its other classes have no names: return them, or set labels in its [tools] section"
_NOT_FOUND = (
    "its result is not in the final call in a form that can state another label: "
    "send it as a tool message, or name the label beside its probability in the prompt"
)


@dataclass(frozen=True)
class _Result:
    """A result as the model saw it."""

    place: MessageEdit
    use: ToolUse
    settings: ToolSettings
    echoes: tuple[str, ...]

    def read(self, text: str) -> dict[str, float]:
        use = replace(self.use, result=parse_value(text), declared_probabilities=None)
        return read_tool(use, self.settings).distribution or {}

    def renamed(self, old: str, new: str, labels: list[str]) -> str:
        return label_swaps.swap_names(self.place.text, old, new, labels, self.echoes)

    def outcome(self, name: str, weight: float, text: str) -> ToolOutcome:
        return ToolOutcome(name, weight, (self.place.saying(text),))


def class_outcomes(
    request: ChatRequest,
    question: str,
    use: ToolUse,
    reading: ToolReading,
    settings: ToolSettings,
    message: MessageEdit | None,
    most: int,
) -> list[ToolOutcome] | str:
    """The likeliest outcomes, or why they cannot be put into the request."""
    shares = reading.distribution
    if not shares:
        return _NO_LABEL
    if not settings.accuracy and not _is_one_choice(shares, reading.entropy or 0.0):
        return _SEVERAL
    named = [label for label in shares if label != OTHER]
    place = message or pasted_whole(request, use.result) or _in_prose(request, question, shares)
    if place is None:
        return _NOT_FOUND
    labels = [*named, *settings.labels]
    arguments = use.arguments.values() if isinstance(use.arguments, dict) else [use.arguments]
    inputs = [each for each in (question, *arguments) if isinstance(each, str) and " " in each]
    echoes = tuple(each for each in inputs if not any(each in label for label in labels))
    result = _Result(place, use, settings.model_copy(update={"temperature": None}), echoes)
    if len(named) == 1 and OTHER in shares:
        outcomes = _of_lone_probability(result, named[0], shares[named[0]], most)
    else:
        outcomes = _of_distribution(result, shares, most)
    if len(outcomes) > 1 or outcomes[0].weight >= 1 - _NEGLIGIBLE:
        return outcomes
    has_rivals = any(not label.isdigit() for label in labels if label != named[0])
    return _NOT_FOUND if has_rivals else _NO_RIVALS


def _is_one_choice(shares: dict[str, float], total_entropy: float) -> bool:
    # Only the likeliest of very many classes are listed, so their entropy falls short.
    listed = sum(shares.values())
    return listed < 1 + 1e-6 and (
        math.isclose(entropy(shares.values()), total_entropy, abs_tol=1e-6)
        or (listed < 1 - 1e-6 and len(shares) >= MAX_SHOWN)
    )


def _of_distribution(result: _Result, shares: dict[str, float], most: int) -> list[ToolOutcome]:
    names, text = result.settings.labels, result.place.text
    labels = [label for label in shares if label != OTHER]
    # A classifier with a threshold of its own may state a label that is not its likeliest.
    stated = stated_label(result.use.result)
    said = stated if stated in labels else labels[0]
    shows_name = not said.isdigit() and bool(label_swaps.mentions(text, [said]))
    written = result.read(text).get(said)
    outcomes = [result.outcome(said, shares[said], text)]
    for rival in [label for label in labels if label != said and shares[label] > 0][:most]:
        position = _position(rival, names)
        name = names[position] if position is not None and position < len(names) else rival
        if shows_name and name.isdigit():
            continue
        for candidate in _restated(result, said, name, labels):
            read = result.read(candidate)
            is_tie = shares[rival] == shares[said]
            holds = written is None or math.isclose(read.get(name, read.get(rival, -1)), written)
            if holds and (candidate != text or is_tie):
                outcomes.append(result.outcome(name, shares[rival], candidate))
                break
    return outcomes


def _restated(result: _Result, said: str, rival: str, labels: list[str]) -> list[str]:
    """Ways to state the rival. The caller reads each back, and takes the first that does."""
    text, names = result.place.text, result.settings.labels
    renamed = result.renamed(said, rival, labels)
    # A ranking stays in order, with the rival first. Any other map keeps its keys in place.
    if not _is_ranked(text, labels):
        renamed = label_swaps.keep_key_order(renamed, said, rival)
    position = _position(rival, names)
    if position is None or (not rival.isdigit() and label_swaps.mentions(text, [rival])):
        return [renamed]
    # Classes that are numbers, such as ratings from 1, need not be their own positions.
    moves = [(_position(said, names), position), (None, position), (None, max(position - 1, 0))]
    return [*(label_swaps.swap_in_rows(renamed, len(labels), *move) for move in moves), renamed]


def _position(label: str, names: tuple[str, ...]) -> int | None:
    """Where the label's probability lies in a row of unnamed ones."""
    if label in names:
        return names.index(label)
    return int(label) if label.isdecimal() else None


def _is_ranked(text: str, labels: list[str]) -> bool:
    places = [place for label in labels if (place := text.rfind(label)) >= 0]
    return places == sorted(places)


def _of_lone_probability(result: _Result, name: str, share: float, most: int) -> list[ToolOutcome]:
    """A label with its confidence, or the bare probability of one class."""
    text, known = result.place.text, result.settings.labels
    written = result.read(text).get(name, share)
    said = _said(result, name)
    if said is None:
        if isinstance(result.use.result, str) and number_of(result.use.result) is None:
            return [result.outcome(name, share, text)]
        other = known[0] if len(known) == 2 else _OPPOSITES.get(name, f"not {name}")
        flipped = label_swaps.flip_flags(label_swaps.complement(text, written), [name])
        (served, weight), (rival, rest) = sorted(
            [(name, share), (other, 1 - share)], key=lambda pair: -pair[1]
        )
        recorded = [result.outcome(served, weight, text)]
        return recorded if flipped == text else [*recorded, result.outcome(rival, rest, flipped)]
    rivals = [label for label in known if label != said] or _opposite(said)
    # Of two classes the stated one is the likelier, so a low number is that of the other.
    is_of_rival = len(rivals) == 1 and share < 0.5
    weight = 1 - share if is_of_rival else share
    outcomes = [result.outcome(said, weight, text)]
    for rival in rivals[: most - 1]:
        if (renamed := result.renamed(said, rival, list(known))) != text:
            renamed = label_swaps.complement(renamed, written) if is_of_rival else renamed
            outcomes.append(result.outcome(rival, (1 - weight) / len(rivals), renamed))
    return outcomes


def _said(result: _Result, name: str) -> str | None:
    """The label that a result states. `fraud_probability` names a class, and states none."""
    text, value = result.place.text, result.use.result
    if isinstance(value, str) and not result.settings.accuracy:
        words = [*result.settings.labels, *(word for word in _OPPOSITES if not word.isdigit())]
        found = label_swaps.mentions(text, words)
        return found[0][0] if found else None
    if name.isdigit() or name in ("true", "false"):
        return name if result.renamed(name, _OPPOSITES.get(name, "0"), []) != text else None
    stated = rf"(?<!\w)(?:{re.escape(name)}|{re.escape(json.dumps(name)[1:-1])})(?!\w|[\"']:)"
    return name if re.search(stated, text, re.IGNORECASE) else None


def _opposite(label: str) -> list[str]:
    other = _OPPOSITES.get(label.lower())
    if other is None:
        return []
    return [other.upper() if label.isupper() else other.capitalize() if label.istitle() else other]


def _in_prose(request: ChatRequest, question: str, shares: dict[str, float]) -> MessageEdit | None:
    """The last paragraph that gives the top label with its probability, or with no other label."""
    labels = [label for label in shares if label != OTHER and not label.isdigit()]
    for whole in prompts(request) if labels else ():
        text = (
            whole.text
            if question == whole.text
            else whole.text.replace(question, "\0" * len(question))
        )
        for paragraph in reversed(list(_PARAGRAPH.finditer(text))):
            said = {found[0].casefold() for found in label_swaps.mentions(paragraph[0], labels)}
            if labels[0].casefold() in said and (
                len(said) == 1 or _shows(paragraph[0], shares[labels[0]])
            ):
                start, end = paragraph.span()
                return MessageEdit(whole.message, start, end, whole.text[start:end])
    return None


def _shows(text: str, share: float) -> bool:
    """Whether a number in the text is this share, rounded or as a percentage."""
    return any(
        abs(float(number) - share * whole) <= 0.51 * 10 ** -len(number.partition(".")[2])
        for number in re.findall(r"\d+(?:\.\d+)?", text)
        for whole in ((1, 100) if "." in number else (100,))
    )
