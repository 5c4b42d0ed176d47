import re
from typing import Any

from sidecar.signals.actions import answers_outright
from sidecar.signals.conversation import RunCall, RunTurn
from sidecar.signals.run import Run
from sidecar.signals.signal import FindingKind, Measurement, Signal, counted
from sidecar.signals.sources import key_words

_NOTHING = re.compile(
    r"\W*(?:(?:\[\]|\{\})\W*$"
    r"|(?:no|0|zero) (?:\w+ ){0,3}(?:found|results?|matches|available)\b[^\n]{0,100}$)",
    re.I,
)
_YES_OR_NO = re.compile(r"\W*(?:(?:is|are) (?:there|any\w*)|am I|do (?:I|we) have|any\w*)\b", re.I)
_FINDS_DOCUMENTS = frozenset({"retrieve", "docs", "documents", "knowledge", "kb"})
_SAYS_NONE = re.compile(
    r"\b(?:zero|empty|free|clear|unused|sold out|fully booked|out of stock)\b", re.I
)
_YES = re.compile(r"\W*(?:yes|there (?:is|are)|(?:you|we) have)\b", re.I)
_ASKS_IF_FREE = re.compile(r"\b(?:am I|are we) (?:free|available)\b", re.I)
_SEARCHES = frozenset({"search", "find", "get", "list", "lookup", "query", "retrieve", "fetch"})
_ABOUT_THE_QUERY = frozenset({"query", "status", "ok", "success", "page", "limit", "offset"})
_NO_NEWS = ("errors", "warnings")
_ROWS = frozenset({"results", "items", "data", "documents", "hits", "matches", "rows", "records"})


def measure(run: Run) -> Measurement:
    answered: set[str] = set()
    empty = []
    for call in reversed(run.calls):
        if call.failure is not None or not call.is_readable:
            continue
        if not _is_empty(call):
            answered.add(call.name)
        elif call.name not in answered:
            empty.append(call.finding("empty_result", call.result_text))
    own = [call for call in run.last.calls if call.failure is None]
    found_nothing = own and all(call.is_readable and _is_empty(call) for call in own)
    if found_nothing and run.is_english and _needs_a_result(run.last, own[-1]):
        empty.append(own[-1].finding("ignored_empty_result", run.last.reply))
    return counted(reversed(empty))


def _needs_a_result(turn: RunTurn, call: RunCall) -> bool:
    """No rows may be the very answer to "Is anything overdue?". No documents answer nothing."""
    if not answers_outright(turn.reply):
        return False
    if call.use.retriever or not _FINDS_DOCUMENTS.isdisjoint(key_words(call.name)):
        return True
    if _SAYS_NONE.search(turn.reply):
        return False
    if not _YES_OR_NO.match(turn.question):
        return True
    return _YES.match(turn.reply) is not None and not _ASKS_IF_FREE.search(turn.question)


def _is_empty(call: RunCall) -> bool:
    """A tool that acts has often nothing to say."""
    result = call.use.result
    if isinstance(result, str) and result:
        return _NOTHING.match(result) is not None
    if result in ("", {}):
        return call.use.retriever or not _SEARCHES.isdisjoint(key_words(call.name))
    return result == [] or (isinstance(result, dict) and _holds_no_rows(result))


def _holds_no_rows(result: dict[str, Any]) -> bool:
    lists = [key for key, value in result.items() if value == [] and key not in _NO_NEWS]
    if any(value and isinstance(value, list | dict) for value in result.values()):
        return False
    others = any(value for key, value in result.items() if key not in _ABOUT_THE_QUERY)
    return bool(lists) and (not others or not _ROWS.isdisjoint(lists))


SIGNAL = Signal(
    name="empty_results",
    title="Empty results",
    description="Look-ups that found nothing, where no later call of that tool found something.",
    stage="tool",
    unit="count",
    needs=(),
    measure=measure,
    weight=0.25,
    findings={
        "empty_result": FindingKind("Empty result", "{tool} found nothing.", "note"),
        "ignored_empty_result": FindingKind(
            "Answer from nothing",
            "{tool} found nothing, yet the reply answers as if it had.",
            "strong",
        ),
    },
)
