"""Keeps a mistake in one turn from being notified again with every later answer."""

from collections.abc import Iterable, Sequence
from datetime import timedelta

from sqlalchemy import Connection

from sidecar.answers.conversations.exchanges import exchanges_before
from sidecar.answers.conversations.reactions import Exchanges
from sidecar.answers.conversations.sessions import Sessions
from sidecar.config.history import HistorySettings
from sidecar.domain.answer import StoredAnswer
from sidecar.domain.findings import StoredFinding
from sidecar.domain.scores import MEASURES
from sidecar.signals import Run
from sidecar.signals.registry import FINDING_KINDS, SIGNAL_OF_FINDING
from sidecar.store import conversations
from sidecar.store.conversations import NotificationState, ref_of


def has_nothing_new(scored: StoredAnswer) -> bool:
    """Whether the findings behind its flag may all have been made before its own turn."""
    findings = _weighing(scored)
    by_scores = any(reason in MEASURES for reason in scored.verdict.flag_reasons)
    return bool(findings) and not by_scores and not any(map(_is_own, findings))


def without_repeats(
    connection: Connection,
    flagged: Sequence[StoredAnswer],
    limits: HistorySettings,
    max_age: timedelta,
) -> list[StoredAnswer]:
    """Those to notify. The others are marked as withheld. All have been saved."""
    doubtful = [scored for scored in flagged if has_nothing_new(scored)]
    earlier = _earlier_ids(connection, doubtful, limits)
    told = conversations.told(connection, set().union(*earlier.values()))
    repeats = {
        scored.id
        for scored in doubtful
        if _is_known(scored, [told[key] for key in earlier[scored.id] if key in told], max_age)
    }
    conversations.withhold(connection, repeats)
    return [scored for scored in flagged if scored.id not in repeats]


def _weighing(scored: StoredAnswer) -> list[StoredFinding]:
    """A mere note, such as a question to the user, flags nothing and is no news."""
    return [
        each
        for each in scored.assessment.findings
        if each.code in FINDING_KINDS and FINDING_KINDS[each.code].severity != "note"
    ]


def _is_own(finding: StoredFinding) -> bool:
    """Similar runs are compared with the whole conversation, so those findings come again."""
    return finding.turns_ago <= 0 and "neighbours" not in SIGNAL_OF_FINDING[finding.code].needs


def _earlier_ids(
    connection: Connection, held: Iterable[StoredAnswer], limits: HistorySettings
) -> dict[str, set[str]]:
    digests = {
        ref_of(scored): exchanges_before(Run(scored.turn), limits.earlier_turns) for scored in held
    }
    sessions = Sessions(limits, list(digests))
    sessions.read_around(connection)
    exchanges = Exchanges(connection, [(ref, e) for ref, each in digests.items() for e in each])
    found: dict[str, set[str]] = {}
    for ref, exchanged in digests.items():
        matches = (exchanges.candidates(ref, digest) for digest in exchanged)
        found[ref.id] = {each.id for each in sessions.before(ref)}
        found[ref.id] |= {each[0].id for each in matches if len(each) == 1}
    return found


def _is_known(
    scored: StoredAnswer, earlier: Sequence[NotificationState], max_age: timedelta
) -> bool:
    """A mistake that no stored answer shows was made in a turn which never came, and is news."""
    seen = {(finding.code, finding.tool) for each in earlier for finding in each.findings}
    notified = any(
        (each.announced or (each.flagged and not each.settled))
        and each.received_at - each.time <= max_age
        for each in earlier
    )
    return notified and all((each.code, each.tool) in seen for each in _weighing(scored))
