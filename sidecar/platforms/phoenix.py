"""Phoenix's REST API: spans and annotations to read, and annotations to write."""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any
from urllib.parse import quote

from sidecar.config.platforms import PhoenixSettings
from sidecar.domain.errors import SettingsError
from sidecar.domain.written_scores import NAMES, ScoreTarget, WrittenScores
from sidecar.platforms.client import Attempts, PlatformClient, PlatformError

# Annotations are asked for by id, and a page's ids must fit in a URL.
_SPANS_IN_A_PAGE = 100


class PhoenixApi:
    name = "Phoenix"

    def __init__(self, settings: PhoenixSettings, timeout: float) -> None:
        if not settings.url:
            raise SettingsError("Phoenix needs [phoenix] url")
        key = settings.api_key
        headers = {"Authorization": f"Bearer {key.get_secret_value()}"} if key else {}
        advice = {
            401: "check [phoenix] api_key",
            404: f"check [phoenix] url and, for an import, the project {settings.project!r}",
        }
        self._client = PlatformClient(self.name, settings.url, headers, timeout, advice)
        self._project = f"/v1/projects/{quote(settings.project, safe='')}"
        self.identity = settings.url, settings.project

    def close(self) -> None:
        self._client.close()

    def rows(self, since: datetime, until: datetime, attempts: Attempts) -> Iterator[Any]:
        """The spans that began in a period, and the annotations of those and of their traces."""
        period = {"start_time": since.isoformat(), "end_time": until.isoformat()}
        query = period | {"limit": _SPANS_IN_A_PAGE}
        for page in self._client.pages(f"{self._project}/spans", query, attempts):
            yield from page
            traces = dict(filter(None, map(_ids_of, page)))
            for note in self._annotations("span", list(traces), attempts):
                yield note | {"trace_id": traces.get(note.get("span_id", ""))}
            yield from self._annotations("trace", sorted(set(traces.values())), attempts)

    def _annotations(
        self, kind: str, ids: list[str], attempts: Attempts
    ) -> Iterator[dict[str, Any]]:
        if ids:
            query = {f"{kind}_ids": ids, "exclude_annotation_names": NAMES, "limit": 1000}
            for page in self._client.pages(f"{self._project}/{kind}_annotations", query, attempts):
                yield from page

    def can_attach(self, target: ScoreTarget) -> bool:
        return bool(target.trace_id)

    def write(self, batch: Sequence[WrittenScores]) -> list[WrittenScores]:
        """Gives those whose span or trace Phoenix does not have."""
        on_spans = [each for each in batch if each.target.span_id]
        on_traces = [each for each in batch if not each.target.span_id]
        return self._annotate("span", on_spans) + self._annotate("trace", on_traces)

    def _annotate(self, kind: str, batch: list[WrittenScores]) -> list[WrittenScores]:
        """Without `sync`, it would drop an annotation of an unknown span and not say so."""
        if not batch:
            return []
        data = [body for each in batch for body in _bodies(kind, each)]
        try:
            self._client.json("POST", f"/v1/{kind}_annotations?sync=true", json={"data": data})
        except PlatformError as error:
            # One unknown id fails the whole batch, and the reply names each of them.
            named = re.search(r"with IDs (.*) do not exist", error.detail)
            ids = named[1].split(", ") if named and error.status == 404 else []
            unknown = [each for each in batch if _target_id(each) in ids]
            if not unknown:
                raise
            return unknown + self._annotate(kind, [each for each in batch if each not in unknown])
        return []


def _ids_of(span: Any) -> tuple[str, str] | None:
    try:
        return str(span["context"]["span_id"]), str(span["context"]["trace_id"])
    except (KeyError, TypeError):
        return None  # Whoever reads the row reports it.


def _target_id(written: WrittenScores) -> str | None:
    return written.target.span_id or written.target.trace_id


def _bodies(kind: str, written: WrittenScores) -> Iterator[dict[str, Any]]:
    """An annotation with the same name, target and identifier replaces the earlier one."""
    for score in written.scores:
        yield {
            f"{kind}_id": _target_id(written),
            "name": score.name,
            "annotator_kind": "CODE",
            "identifier": f"sidecar:{written.answer_id}",
            "result": {
                "score": score.value,
                "label": score.label,
                "explanation": score.explanation,
            },
            "metadata": {"answer_id": written.answer_id, "url": written.url},
        }
