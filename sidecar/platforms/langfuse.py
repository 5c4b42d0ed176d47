"""Langfuse's public API: observations and scores to read, and scores to write."""

import re
from base64 import b64encode
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

from sidecar.config.platforms import LangfuseSettings
from sidecar.domain.errors import SettingsError
from sidecar.domain.ids import digest
from sidecar.domain.written_scores import (
    FINDING,
    FLAGGED,
    ScoreTarget,
    WrittenScore,
    WrittenScores,
)
from sidecar.platforms.client import Attempts, PlatformClient, PlatformError

_ADVICE = {
    401: "check [langfuse] public_key and secret_key, and that the URL is of the project's region",
    404: "check [langfuse] url. If the server lacks the Observations API v2, import its exports",
}
_FIELDS = "core,basic,io,metadata,model,usage,prompt,trace_context"
# Other values of the metadata are cut at 200 characters.
_WHOLE_METADATA = "attributes,resourceAttributes,scope"
_SCORES = "/api/public/scores"
_TYPES = {FLAGGED: "BOOLEAN", FINDING: "CATEGORICAL"}
_ENVIRONMENT = re.compile(r"(?!langfuse)[a-z0-9_-]{1,40}")
# It allows 1,000, but each row holds a whole prompt.
_OBSERVATIONS_IN_A_PAGE = 200


class LangfuseApi:
    name = "Langfuse"

    def __init__(self, settings: LangfuseSettings, timeout: float) -> None:
        if not (settings.url and settings.public_key and settings.secret_key):
            raise SettingsError("Langfuse needs [langfuse] url, public_key and secret_key")
        keys = f"{settings.public_key.strip()}:{settings.secret_key.get_secret_value()}"
        headers = {"Authorization": f"Basic {b64encode(keys.encode()).decode()}"}
        self._client = PlatformClient(self.name, settings.url, headers, timeout, _ADVICE)
        self.identity = settings.url, settings.public_key

    def close(self) -> None:
        self._client.close()

    def rows(self, since: datetime, until: datetime, attempts: Attempts) -> Iterator[Any]:
        """The observations that began in a period, and the scores that were given in it."""
        start, end = since.isoformat(), until.isoformat()
        queries = {
            "/api/public/v2/observations": {
                "fields": _FIELDS,
                "expandMetadata": _WHOLE_METADATA,
                "fromStartTime": start,
                "toStartTime": end,
                "limit": _OBSERVATIONS_IN_A_PAGE,
            },
            "/api/public/v3/scores": {
                "fields": "details,subject,annotation",
                "fromTimestamp": start,
                "toTimestamp": end,
                "limit": 100,
            },
        }
        for path, query in queries.items():
            for page in self._client.pages(path, query, attempts):
                yield from page

    def can_attach(self, target: ScoreTarget) -> bool:
        return bool(target.trace_id)

    def write(self, batch: Sequence[WrittenScores]) -> list[WrittenScores]:
        """Langfuse takes scores whether or not their trace has come, so none is left over."""
        bodies = []
        for each in batch:
            for score in each.scores:
                if each.withdrawn:
                    self._delete(_score_id(each, score))
                else:
                    bodies.append(_body(each, score))
        if bodies:
            self._create(bodies, may_split=len(batch) == 1)
        return []

    def _create(self, bodies: list[dict[str, Any]], may_split: bool) -> None:
        try:
            reply = self._client.json("POST", _SCORES, json=bodies)
        except PlatformError as error:
            if not (error.status == 400 and may_split):
                raise
            for body in bodies:  # Older servers take no array.
                self._client.json("POST", _SCORES, json=body)
            return
        if reply.get("rejected"):
            raise PlatformError("Langfuse rejected scores", 422, detail=str(reply.get("errors")))

    def _delete(self, score_id: str) -> None:
        try:
            self._client.request("DELETE", f"{_SCORES}/{score_id}")
        except PlatformError as error:
            if error.status != 404:
                raise


def _score_id(written: WrittenScores, score: WrittenScore) -> str:
    return digest(written.answer_id, written.target.trace_id, written.target.span_id, score.name)


def _body(written: WrittenScores, score: WrittenScore) -> dict[str, Any]:
    """A score with the same id and the same timestamp replaces the earlier one."""
    target = written.target
    body = {
        "id": _score_id(written, score),
        "timestamp": target.time.isoformat(timespec="milliseconds").replace("+00:00", "Z"),
        "traceId": target.trace_id,
        "observationId": target.span_id,
        "name": score.name,
        "value": score.label if score.value is None else score.value,
        "dataType": _TYPES.get(score.name, "NUMERIC"),
        "comment": score.explanation,
        "metadata": {"answer_id": written.answer_id, "url": written.url},
        "environment": _ENVIRONMENT.fullmatch(target.environment or "") and target.environment,
    }
    return {key: value for key, value in body.items() if value is not None}
