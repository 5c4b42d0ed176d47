"""Tries the judge on one reply that is plainly wrong and one that is plainly right."""

from collections.abc import Iterator

from sidecar.cli.checkup.results import CheckResult
from sidecar.config.settings import Settings
from sidecar.domain.errors import SidecarError
from sidecar.domain.turn import ToolUse, Turn
from sidecar.evidence.resampler import EvidenceTask, Resampler
from sidecar.evidence.task import JUDGE
from sidecar.providers.checks import name_to_try

_STRONGER = "name a stronger model in [judge.backend], or set [judge] enabled = false"
_REPLIES = ("Your order 7 was delivered on Monday.", "Your order 7 has not been shipped yet.")


def check_judges(settings: Settings) -> Iterator[CheckResult]:
    if not settings.judge.enabled:
        return
    own = settings.judge.backend
    for backend in [own] if own else settings.backends:
        if name := backend.model or name_to_try(backend):
            judge = settings.judge.model_copy(
                update={"backend": backend.model_copy(update={"model": name})}
            )
            yield _check(name, settings.model_copy(update={"judge": judge, "backends": ()}))


def _check(name: str, settings: Settings) -> CheckResult:
    """A weak judge is no failure: everything else works without it."""
    try:
        found = Resampler(settings).resample([_task(reply) for reply in _REPLIES])
    except SidecarError as error:
        return CheckResult("missing", "judge", f"{name} gave no verdict: {error}")
    wrong, right = (each.judgement for each in found)
    if not (wrong and right):
        why = next(each.problems[JUDGE] for each in found if not each.judgement)
        return CheckResult("missing", "judge", why)
    said = (
        f"{name} gives {wrong.p_wrong:.2f} to a wrong reply and {right.p_wrong:.2f} to a right one"
    )
    if right.calls_it_wrong or not wrong.calls_it_wrong:
        return CheckResult("suspect", "judge", said, (_STRONGER,))
    if not wrong.quote:
        detail = f"{said}, but quotes nothing, so it flags nothing until there are labels"
        return CheckResult("partly", "judge", detail)
    return CheckResult("ok", "judge", f"{said}, and quotes the mistake")


def _task(reply: str) -> EvidenceTask:
    tool = ToolUse("get_order", {"order": 7}, {"order": 7, "status": "not shipped yet"})
    turn = Turn(id="probe", service="", question="Where is order 7?", answer=reply, tools=(tool,))
    return EvidenceTask(turn, methods=("judge",))
