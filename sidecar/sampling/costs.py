"""What a task is expected to cost, so that it is not begun when it could not be finished."""

from sidecar.config.settings import Settings
from sidecar.sampling.case import Task
from sidecar.sampling.meter import prompt_tokens
from sidecar.sampling.needs import wants_samples, wants_votes
from sidecar.sampling.replay import first_call, sample_length, vote_length


def expected_tokens(task: Task, settings: Settings) -> int:
    """Replies are taken at full length. Paraphrasing and judging are paid for as they come."""
    turn, resample = task.turn, settings.resample
    if not task.replay or turn.request is None:
        return 0
    tokens = 0
    if wants_samples(task.evidence, resample):
        replies = resample.samples * sample_length(turn, resample.max_tokens)
        tokens += prompt_tokens(turn.request) + replies
    if wants_votes(turn, task.evidence, resample) and not isinstance(
        first := first_call(turn), str
    ):
        vote = prompt_tokens(first) + vote_length(turn, resample.max_tokens)
        tokens += resample.paraphrases * vote
    return tokens
