"""Services whose spans make no answers, or whose answers were probably misread."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection

from sidecar.answers.arrival_log import KEPT_FOR
from sidecar.domain.arrival import Arrival
from sidecar.domain.turn import Turn
from sidecar.store import answers, arrivals
from sidecar.traces import Misreading, misreadings_of, most_telling, why_no_answer

NO_ANSWERS = "spans arrive, but make no answers"

_MOST_SERVICES = 50
# A tool server, a gateway or a web server rightly has no answers under its own name.
_HARMLESS = ("reply", "tool", "other")
_OFTEN = 0.2


class TracingProblem(NamedTuple):
    service: str
    symptom: str
    cause: str


def unanswered_services(
    connection: Connection, now: datetime, only: str | None = None
) -> list[TracingProblem]:
    is_empty = not answers.newest(connection, [], 1)
    sent: dict[str, list[tuple[datetime, Arrival]]] = defaultdict(list)
    seen = arrivals.since(connection, now - KEPT_FOR)
    for hour, arrival in sorted(seen, key=lambda pair: (pair[1].kind == "other", pair[1])):
        if only in (None, arrival.service) and (is_empty or arrival.kind != "other"):
            sent[arrival.service].append((hour, arrival))
    closest = (
        _closest_since_last_answer(connection, service, sent[service])
        for service in list(sent)[:_MOST_SERVICES]
    )
    return [
        TracingProblem(each.service, NO_ANSWERS, why_no_answer(each))
        for each in closest
        if each and (is_empty or each.kind not in _HARMLESS)
    ]


def unanswered_among(
    seen: Collection[Arrival], answered: Collection[str]
) -> Iterator[TracingProblem]:
    """As `unanswered_services`, for files in which the `answered` services have answers."""
    for service in sorted({each.service for each in seen}.difference(answered))[:_MOST_SERVICES]:
        closest = most_telling([each for each in seen if each.service == service])
        if closest.kind not in _HARMLESS:
            yield TracingProblem(service, NO_ANSWERS, why_no_answer(closest))


def misread_services(turns: Iterable[Turn]) -> Iterator[TracingProblem]:
    """What is wrong with a fair share of a service's answers among these."""
    totals: Counter[str] = Counter()
    found: Counter[tuple[str, Misreading]] = Counter()
    for turn in turns:
        totals[turn.service] += 1
        found.update((turn.service, each) for each in (*misreadings_of(turn), *_lacks_reply(turn)))
    for (service, misreading), count in found.most_common():
        if count >= _OFTEN * totals[service]:
            symptom = f"{count} of the newest {totals[service]} answers {misreading.symptom}"
            yield TracingProblem(service, symptom, misreading.cause)


def _closest_since_last_answer(
    connection: Connection, service: str, seen: list[tuple[datetime, Arrival]]
) -> Arrival | None:
    for last in answers.newest(connection, answers.matching(service=service), 1):
        seen = [(hour, arrival) for hour, arrival in seen if hour > last.received_at]
        # What came within one hour may be a turn that is still running.
        if len({hour for hour, _ in seen}) < 2:
            return None
    return most_telling([arrival for _, arrival in seen])


def _lacks_reply(turn: Turn) -> Iterator[Misreading]:
    if turn.answer is None and not turn.text_removed and (cause := turn.gaps.get("answer")):
        yield Misreading("lack the text of their reply", cause)
