"""What a task is expected to cost, so that it is not begun when it could not be finished."""

from sidecar.config.settings import Settings
from sidecar.domain.chat import ChatRequest
from sidecar.evidence.outcomes import joint_outcomes_of
from sidecar.evidence.replay import allocate_samples, first_call, sample_length, vote_length
from sidecar.evidence.task import EvidenceTask
from sidecar.providers.meter import prompt_tokens
from sidecar.providers.needs import wants_branches, wants_samples, wants_votes


def expected_tokens(task: EvidenceTask, settings: Settings) -> int:
    """Replies are taken at full length. Paraphrasing and judging are paid for as they come."""
    turn, resample = task.turn, settings.resample
    if not task.replay or turn.request is None:
        return 0
    tokens = 0
    if wants_samples(task.evidence, resample):
        replies = resample.samples * sample_length(turn, resample.max_tokens)
        tokens += prompt_tokens(turn.request) + replies
    if wants_branches(turn, task.evidence, settings):
        tokens += _of_branches(task, turn.request, settings)
    if wants_votes(turn, task.evidence, resample) and not isinstance(
        first := first_call(turn), str
    ):
        vote = prompt_tokens(first) + vote_length(turn, resample.max_tokens)
        tokens += resample.paraphrases * vote
    return tokens


def _of_branches(task: EvidenceTask, request: ChatRequest, settings: Settings) -> int:
    worlds, resample = joint_outcomes_of(task.turn, request, settings), settings.resample
    if isinstance(worlds, str):
        return 0
    draws = allocate_samples(resample.samples, [world.weight for world in worlds])
    length = sample_length(task.turn, resample.max_tokens)
    return sum(
        prompt_tokens(world.request) + count * length
        for world, count in zip(worlds, draws, strict=True)
        # The samples for semantic entropy serve the recorded outcome too.
        if world.request != request or not wants_samples(task.evidence, resample)
    )
