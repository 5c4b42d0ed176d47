"""Counts, for each service and tracing library, which signals its answers have or could have."""

from collections import Counter, defaultdict

from msgspec.structs import replace

from sidecar.cli.checkup.availability import availability_of
from sidecar.cli.checkup.free_signals import FreeSignalTally
from sidecar.cli.checkup.results import CheckGroup, CheckResult, State
from sidecar.cli.terminal import counted
from sidecar.config.settings import Settings
from sidecar.domain.answer import StoredAnswer
from sidecar.domain.scores import SCORE_NAMES
from sidecar.review.tracing_problems import TracingProblem
from sidecar.signals.registry import BOUGHT_SIGNALS
from sidecar.traces import Misreading, library_name, misreadings_of
from sidecar.uncertainty.tools.failure import failure_of

_REASONS_SHOWN = 4
_NOTHING_TO_MEASURE = {
    "marginal_entropy": "no tool is a retriever or a classifier that [resample] marginal covers",
    "step_certainty": "no tool seems to change anything; name those that do in [resample] actions",
}
_NOT_NEEDED = "the doubt and the flag work without them; each one below would add evidence"
_TOOLS_SHOWN = 15
_TOOL_ADVICE = {
    "deterministic": "a deterministic tool adds no entropy; if it is a model, return its "
    "probabilities, or describe it in a [tools.NAME] section",
    "unknown": "for an unknown one, call sidecar.sdk.record_distribution(probabilities) or "
    "sidecar.sdk.record_retrieval(scores) where it runs; LangChain's stock retriever drops the "
    "scores that similarity_search_with_score gives",
}


def unanswered(problem: TracingProblem) -> CheckResult:
    return CheckResult(
        "missing", "spans", f"{problem.service}: {problem.symptom}", (problem.cause,)
    )


class Coverage:
    """Keeps counts only, so it can take a file of any size."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._groups: defaultdict[tuple[str, str], _Group] = defaultdict(_Group)

    def __bool__(self) -> bool:
        return bool(self._groups)

    @property
    def services(self) -> set[str]:
        return {service for service, _ in self._groups}

    def add(self, scored: StoredAnswer) -> None:
        turn = scored.turn
        traced = turn.part_ids and not turn.is_record
        source = f"traced by {library_name(turn.library)}" if traced else "sent as records"
        group = self._groups[turn.service, source]
        group.add(scored, self._settings)
        group.models.update(filter(None, [turn.request_model or turn.model]))

    def sections(self) -> list[CheckGroup]:
        return [
            CheckGroup(
                f"{service}, {source}: {counted(group.answers, 'answer')}",
                group.findings(),
                tuple(name for name, _ in group.models.most_common()),
            )
            for (service, source), group in sorted(self._groups.items())
        ]


class _Group:
    def __init__(self) -> None:
        self.answers = 0
        self.models: Counter[str] = Counter()
        self._free = FreeSignalTally()
        self._states: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._reasons: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._misreadings: Counter[Misreading] = Counter()
        self._tools: Counter[tuple[str, str]] = Counter()

    def add(self, scored: StoredAnswer, settings: Settings) -> None:
        self.answers += 1
        turn = scored.turn
        lost = [turn.gaps[gap] for gap in ("question", "answer") if gap in turn.gaps]
        self._misreadings.update(misreadings_of(turn))
        self._count("question, answer", "blocked" if lost else "present", lost)
        if not turn.replied:
            return
        self._free.add(scored)
        for score, prospect in availability_of(scored, settings).items():
            self._count(score, prospect.state, list(prospect.obstacles))
        for use, reading in zip(turn.tools, scored.assessment.tools, strict=True):
            self._tools[use.name, "failed" if failure_of(use) is not None else reading.kind] += 1

    def findings(self) -> list[CheckResult]:
        text, misread = self._finding("question, answer"), self._misread()
        if text.state == "ok" and any(each.is_of_text for each in self._misreadings):
            text = replace(text, state="suspect")
        findings = [text, *misread, *self._free.findings()]
        bought = [self._finding(name) for name in BOUGHT_SIGNALS if name in self._states]
        findings += [replace(s, state="optional") if s.state == "missing" else s for s in bought]
        scores = [self._finding(name) for name in SCORE_NAMES if name in self._states]
        if self._free.works and any(each.state == "missing" for each in scores):
            findings.append(CheckResult("note", "the papers' scores", _NOT_NEEDED))
            scores = [replace(s, state="optional") if s.state == "missing" else s for s in scores]
        findings += scores
        if self._tools:
            common = self._tools.most_common(_TOOLS_SHOWN)
            kinds = ", ".join(f"{name}: {kind} ({count:,})" for (name, kind), count in common)
            findings.append(CheckResult("note", "tools", kinds, self._tool_advice()))
        return findings

    def _misread(self) -> list[CheckResult]:
        return [
            CheckResult(
                "suspect", "reading", f"{count:,} of {self.answers:,} {each.symptom}", (each.cause,)
            )
            for each, count in self._misreadings.most_common()
        ]

    def _count(self, name: str, state: str, reasons: list[str]) -> None:
        self._states[name][state] += 1
        self._reasons[name].update(dict.fromkeys(reasons, 1))

    def _finding(self, name: str) -> CheckResult:
        states = self._states[name]
        total = states.total() - states["not_applicable"]
        if not total:
            why = _NOTHING_TO_MEASURE.get(name, "no reply chose a tool or a route")
            return CheckResult("note", name, f"does not apply: {why}")
        detail = f"{states['present']:,} of {total:,}"
        if states["by_resampling"]:
            detail += f"; resampling can supply {states['by_resampling']:,} more"
        state: State = "partly" if states["blocked"] else "ok"
        fixes = tuple(
            reason if count == total else f"{reason} ({counted(count, 'answer')})"
            for reason, count in self._reasons[name].most_common(_REASONS_SHOWN)
        )
        return CheckResult("missing" if states["blocked"] == total else state, name, detail, fixes)

    def _tool_advice(self) -> tuple[str, ...]:
        kinds = {kind for _, kind in self._tools}
        return tuple(advice for kind, advice in _TOOL_ADVICE.items() if kind in kinds)
