"""What model calls found out about a turn. Scoring reads it and never calls a model."""

from typing import Literal, get_args

from msgspec import Struct

from sidecar.domain.scores import StepCertainty

# The ways to buy evidence, in the order in which a short budget serves them.
Method = Literal["judge", "steps", "samples", "votes"]
METHODS: tuple[Method, ...] = get_args(Method)


class Sample(Struct, frozen=True, omit_defaults=True):
    text: str
    token_logprobs: tuple[float | None, ...] | None = None
    meaning: int | None = None  # Samples with one number mean the same; None until grouped.
    is_call: bool = False  # The model called a tool in place of answering; `text` says which.


class Vote(Struct, frozen=True, omit_defaults=True):
    """One greedy decision. Both parts are canonical text, so equal values compare equal."""

    choice: str
    parameters: str | None = None
    question: str | None = None  # The paraphrase that was asked.


class Share(Struct, frozen=True):
    """A reply and its probability under one outcome. Meanings are numbered across all outcomes."""

    text: str
    share: float
    meaning: int


class Branch(Struct, frozen=True, omit_defaults=True):
    """What the model says when the turn's tools give one of their likely outcomes."""

    given: tuple[str, ...]  # A label or a document, for each tool that has outcomes.
    weight: float  # The tools' probability of that.
    replies: tuple[Share, ...]
    draws: int = 0  # The samples behind the shares; 0 when they are exact.
    tokens: int = 0  # Its part of the evidence's tokens.


class StepVotes(Struct, frozen=True):
    """What the model did when the history before one of its calls was put to it again."""

    step: int
    served: Vote
    votes: tuple[Vote, ...]

    def agrees(self, vote: Vote) -> bool:
        return (vote.choice, vote.parameters) == (self.served.choice, self.served.parameters)

    @property
    def tally(self) -> StepCertainty:
        same, total = sum(map(self.agrees, self.votes)), len(self.votes)
        same_tool = sum(vote.choice == self.served.choice for vote in self.votes)
        return StepCertainty(self.step, same / total, total, same, same_tool)


class Judgement(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """What a model that read the conversation thinks of it. It is never a label."""

    p_wrong: float
    model: str
    source: str  # `stated` or `weighed`, with a digest of the model, the prompt and the rubric.
    step: int | None = None
    turns_ago: int = 0
    tool: str | None = None
    category: str | None = None
    quote: str | None = None  # Found in the run.
    reason: str | None = None

    @property
    def calls_it_wrong(self) -> bool:
        return self.p_wrong > 0.5


class Evidence(Struct, frozen=True, omit_defaults=True):
    samples: tuple[Sample, ...] = ()
    drawn: bool = False  # The sidecar drew the samples; a record did not bring them.
    # The exact probability of each answer of a closed set, in place of samples.
    outcomes: dict[str, float] | None = None
    token_entropy: float | None = None  # Predictive entropy, taken exactly over those outcomes.
    branches: tuple[Branch, ...] = ()  # Likeliest first.
    votes: tuple[Vote, ...] = ()
    call_odds: dict[str, float] | None = None  # That the first reply opens by calling each tool.
    step_votes: tuple[StepVotes, ...] = ()
    judgement: Judgement | None = None
    # By score name: why its evidence is missing, or a caveat about what there is.
    problems: dict[str, str] = {}
    stopped_early: tuple[str, ...] = ()  # Names of scores that rest on fewer draws than set.
    stand_in: str | None = None  # The model that answered, when it is not the traced one.
    judge: str | None = None  # What grouped the samples, when rules were not enough.
    tokens: int = 0
    method_tokens: dict[Method, int] = {}  # The same tokens, by what they were spent on.

    def brought(self) -> "Evidence":
        """What a record brought, without what the sidecar has added."""
        return Evidence(
            samples=() if self.drawn else self.samples,
            votes=tuple(vote for vote in self.votes if vote.question is None),
        )
