"""Counts which free signals work on a group's answers, what they found, and what would add more."""

from collections import Counter, defaultdict

from sidecar.cli.checkup.results import CheckResult, State
from sidecar.cli.terminal import counted
from sidecar.domain.answer import StoredAnswer
from sidecar.signals.conversation import request_of
from sidecar.signals.registry import FREE_SIGNALS
from sidecar.signals.wording import reason_text

_CODES_SHOWN = 8
_NO_DEFINITIONS = "trace the tools that the model was offered, or send tool_definitions"
_NO_SESSIONS = (
    "if the app holds conversations, set gen_ai.conversation.id or session.id on a span, or "
    "session_id in a record: earlier turns and the user's objections then count even where the "
    "prompt leaves out the history"
)
_NOT_YET_MEASURED = "they were stored before the free signals existed: run `sidecar rescore`"


class FreeSignalTally:
    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._working: set[str] = set()
        self._lacking: defaultdict[str, set[str]] = defaultdict(set)  # Signals, by reason.
        self._reasons: Counter[str] = Counter()
        self._codes: Counter[str] = Counter()
        self._definition_fixes: Counter[str] = Counter()

    @property
    def works(self) -> bool:
        return bool(self._counts["measured"])

    def add(self, scored: StoredAnswer) -> None:
        turn, assessment = scored.turn, scored.assessment
        self._counts.update(
            answers=1,
            measured=assessment.signal_log_odds is not None
            and "text" not in assessment.unmeasured.values(),
            flagged=bool(scored.verdict.flagged),
            sessions=turn.session_id is not None,
        )
        self._working |= assessment.signals.keys() & FREE_SIGNALS.keys()
        reasons = {name: reason_text(name, code) for name, code in assessment.unmeasured.items()}
        for name, reason in reasons.items():
            self._lacking[reason].add(name)
        self._reasons.update(set(reasons.values()))
        if not reasons and assessment.signal_log_odds is None:
            self._reasons[_NOT_YET_MEASURED] += 1
        self._codes.update({each.code for each in assessment.findings if each.turns_ago <= 0})
        if not turn.text_removed and any(not use.retriever for use in turn.tools):
            self._counts["callers"] += 1
            if not request_of(turn).tools:
                self._definition_fixes[turn.gaps.get("tool_definitions", _NO_DEFINITIONS)] += 1

    def findings(self) -> list[CheckResult]:
        if not self._counts["answers"]:
            return []
        return [self._signals(), *self._found(), *self._definitions(), self._sessions()]

    def _signals(self) -> CheckResult:
        total, measured = self._counts["answers"], self._counts["measured"]
        state: State = "ok" if measured == total else "partly" if self._working else "missing"
        working = [name for name in FREE_SIGNALS if name in self._working]
        lines = [f"these work: {', '.join(working)}"] if working else []
        for reason, count in self._reasons.most_common():
            names = sorted(self._lacking[reason]) or list(FREE_SIGNALS)
            which = (
                ", ".join(names) if 2 * len(names) < len(FREE_SIGNALS) else f"{len(names)} of them"
            )
            lines.append(f"{counted(count, 'answer')} without {which}: {reason}")
        detail = f"{len(working)} of the {len(FREE_SIGNALS)} work on these answers"
        return CheckResult(state, "free signals", detail, tuple(lines))

    def _found(self) -> list[CheckResult]:
        if not self.works:
            return []
        codes = (f"{code} ({count:,})" for code, count in self._codes.most_common(_CODES_SHOWN))
        flagged = f"{self._counts['flagged']:,} of {self._counts['answers']:,} flagged"
        return [CheckResult("note", "findings", f"{flagged}; {', '.join(codes) or 'no findings'}")]

    def _definitions(self) -> list[CheckResult]:
        callers, lacking = self._counts["callers"], self._definition_fixes.total()
        if not callers:
            return []
        detail = f"{callers - lacking:,} of {callers:,} that call a tool"
        fixes = tuple(fix for fix, _ in self._definition_fixes.most_common(2))
        return [CheckResult("optional" if lacking else "ok", "tool definitions", detail, fixes)]

    def _sessions(self) -> CheckResult:
        total, sessions = self._counts["answers"], self._counts["sessions"]
        fixes = () if sessions == total else (_NO_SESSIONS,)
        return CheckResult(
            "optional" if fixes else "ok", "session ids", f"{sessions:,} of {total:,}", fixes
        )
