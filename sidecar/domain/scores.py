"""The scores of one turn, and the verdict drawn from them."""

from typing import Literal

from msgspec import Struct

from sidecar.domain.findings import StoredFinding

# Raise it when a formula or a default changes what a score means: calibration then starts anew.
SCORE_VERSION = 1

Stage = Literal["call", "tool", "answer", "user"]
ToolKind = Literal["categorical", "retrieval", "regression", "deterministic", "unknown"]


class Scores(Struct, frozen=True):
    """Entropies are in nats and rise with doubt; the last two are shares and fall with it."""

    tool_entropy: float | None = None
    predictive_entropy: float | None = None
    semantic_entropy: float | None = None
    sta_p: float | None = None
    sta_s: float | None = None
    marginal_entropy: float | None = None
    ensemble_certainty: float | None = None
    call_confidence: float | None = None


SCORE_NAMES: tuple[str, ...] = Scores.__struct_fields__
# Every number that is stored in a column of its own and calibrated.
MEASURES: tuple[str, ...] = (*SCORE_NAMES, "served_share", "tool_confidence")
HIGH_IS_CERTAIN = frozenset(
    {"ensemble_certainty", "call_confidence", "served_share", "tool_confidence"}
)


class ToolReading(Struct, frozen=True, omit_defaults=True):
    """How unsure one tool was."""

    kind: ToolKind
    entropy: float | None
    reason: str | None = None  # Why the entropy is None.
    distribution: dict[str, float] | None = None  # Outcome to probability.
    scores: tuple[float, ...] | None = None  # A retriever's scores, as traced.
    scale: str | None = None  # What the result says that those scores are.
    searches: int = 1  # How many rankings they come from.
    # The top label's probability, among three or more. Between two, the entropy says the same.
    confidence: float | None = None
    # A result may hold several choices: rows, labels that do not exclude one another, searches.
    chance_right: float | None = None  # That the likeliest outcome of each is the right one.
    peak_entropy: float | None = None  # Of the most doubtful one. None when there is only one.


class Ensemble(Struct, frozen=True, omit_defaults=True):
    """Greedy votes over paraphrases, for whole decisions: a tool with its parameters.

    Where votes have parameters, `tool` and `parameters` count each part by itself.
    """

    votes: dict[str, int]
    prediction: str
    served_share: float | None
    served: str | None = None
    tool: "Ensemble | None" = None
    parameters: "Ensemble | None" = None


class StepCertainty(Struct, frozen=True):
    """How replays of the history before one call voted. `certainty` is `same_call` / `votes`."""

    step: int
    certainty: float
    votes: int
    same_call: int
    same_tool: int  # With any arguments.


class Assessment(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """All that follows from a turn and its evidence alone, with no labels."""

    scores: Scores
    unavailable: dict[str, str] = {}  # A reason for every null score.
    # How each score was made, from a small fixed vocabulary. Unlike methods are never pooled.
    methods: dict[str, str] = {}
    notes: dict[str, str] = {}  # By score name: a caveat, such as a stand-in model.
    # The scores before any resampling; None when they are the same as `scores`.
    free_scores: Scores | None = None
    tools: tuple[ToolReading, ...] = ()  # One for each of the turn's tools, in order.
    tool_confidence: float | None = None  # The lowest `confidence` among them.
    ensemble: Ensemble | None = None
    step_certainty: tuple[StepCertainty, ...] = ()
    predicted_class: str | None = None  # The classifier's top label, the route, or the tool.
    informative: bool = True  # False when nothing that could show doubt was measured.

    # Free, bought and the team's own signals, by name. `methods` marks a version after the first.
    signals: dict[str, float] = {}
    unmeasured: dict[str, str] = {}  # For each free signal that is null, the code of its reason.
    findings: tuple[StoredFinding, ...] = ()
    # What the free signals say with no labels, against what was usual for the service:
    signal_log_odds: float | None = None  # Of a wrong answer. It ranks; it is not calibrated.
    signal_parts: dict[str, float] = {}  # What each adds to that, where it adds anything.
    signal_flags: tuple[str, ...] = ()  # The signals that flag it, strongest first.

    def measures(self) -> dict[str, float | None]:
        """The value of every name in `MEASURES`."""
        values = {name: getattr(self.scores, name) for name in SCORE_NAMES}
        values["served_share"] = self.ensemble.served_share if self.ensemble else None
        values["tool_confidence"] = self.tool_confidence
        return values


class FreeVerdict(Struct, frozen=True):
    """What the verdict would be without the evidence that model calls bought."""

    flagged: bool | None
    p_correct: float | None
    fixed_doubt: float | None


class Verdict(Struct, frozen=True, omit_defaults=True):
    """What the thresholds and the calibration of the moment made of an assessment."""

    flagged: bool | None = None
    flag_reasons: tuple[str, ...] = ()
    stage_in_doubt: Stage | None = None
    p_correct: float | None = None
    p_correct_interval: tuple[float, float] | None = None
    uncalibrated: str | None = None  # Why `p_correct` is None.
    doubt: float | None = None  # From 0 to 1. With `p_correct`, it is 1 - `p_correct`.
    # The doubt with no labels, kept beside a learned one: above 0.5 where the fixed rules flag.
    fixed_doubt: float | None = None
    free: FreeVerdict | None = None  # None when no evidence was bought.
