"""What each method is expected to cost. Paraphrases and comparisons are paid for as they come."""

from sidecar.config.settings import Settings
from sidecar.domain.chat import ChatRequest
from sidecar.domain.evidence import Method
from sidecar.evidence.judge_stage import JudgeRequests
from sidecar.evidence.outcomes.joint_outcomes import joint_outcomes_of
from sidecar.evidence.replay import allocate_samples, first_call, sample_length, vote_length
from sidecar.evidence.step_stage import expected_step_tokens
from sidecar.evidence.task import EvidenceTask
from sidecar.providers.meter import prompt_tokens
from sidecar.providers.needs import find_judge, wants_branches, wants_samples


def expected_tokens(method: Method, task: EvidenceTask, settings: Settings) -> int:
    turn, resample = task.turn, settings.resample
    if method == "judge":
        route = find_judge(turn, settings)
        return (
            0 if isinstance(route, str) else JudgeRequests(task, route, settings).expected_tokens()
        )
    if method == "steps":
        return expected_step_tokens(turn, resample)
    if method == "samples":
        return _of_samples(task, turn.request, settings) if turn.request else 0
    if isinstance(first := first_call(turn), str):
        return 0
    return resample.paraphrases * (prompt_tokens(first) + vote_length(turn, resample.max_tokens))


def _of_samples(task: EvidenceTask, request: ChatRequest, settings: Settings) -> int:
    resample, tokens = settings.resample, 0
    if wants_samples(task.evidence, resample):
        replies = resample.samples * sample_length(task.turn, resample.max_tokens)
        tokens += prompt_tokens(request) + replies
    if wants_branches(task.turn, task.evidence, settings):
        tokens += _of_branches(task, request, settings)
    return tokens


def _of_branches(task: EvidenceTask, request: ChatRequest, settings: Settings) -> int:
    joints, resample = joint_outcomes_of(task.turn, request, settings), settings.resample
    if isinstance(joints, str):
        return 0
    draws = allocate_samples(resample.samples, [joint.weight for joint in joints])
    length = sample_length(task.turn, resample.max_tokens)
    return sum(
        prompt_tokens(joint.request) + count * length
        for joint, count in zip(joints, draws, strict=True)
        # The samples for semantic entropy serve the recorded outcome too.
        if joint.request != request or not wants_samples(task.evidence, resample)
    )
