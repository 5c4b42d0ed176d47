"""Finds a data set in the user's folder, or downloads it, and reads it as text."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import httpx

from sidecar.domain.errors import InvalidInputError, UnavailableError
from sidecar.parsing.encodings import decode_file

_MAX_BYTES = 64 * 2**20


@dataclass(frozen=True)
class DataFile:
    """The first of `names` is ours, and the others are what a browser would save it as."""

    names: tuple[str, ...]
    urls: tuple[str, ...]
    sha256: str


@dataclass(frozen=True)
class DataFolder:
    """The user's own folder is only read. Ours gets what it lacks."""

    path: Path
    download: bool
    tell: Callable[[str], None] = lambda _: None

    def read(self, source: DataFile) -> tuple[Path, str]:
        path = self._find(source) or self._fetch(source)
        if path.stat().st_size > _MAX_BYTES:
            raise InvalidInputError(f"{path} is over {_MAX_BYTES >> 20} MB, so it is another file")
        return path, decode_file(path.read_bytes())

    def _find(self, source: DataFile) -> Path | None:
        files = {path.name.lower(): path for path in self.path.glob("*") if path.is_file()}
        return next((files[name] for name in source.names if name in files), None)

    def _fetch(self, source: DataFile) -> Path:
        name = source.names[0]
        if not self.download:
            raise InvalidInputError(
                f"{self.path} has no {' or '.join(source.names)}; "
                f"get it from {source.urls[0]}, or leave out --data to download it"
            )
        problems = []
        for url in source.urls:
            self.tell(f"Downloading {url}")
            try:
                data = _download(url, source.sha256)
            except (httpx.HTTPError, ValueError) as error:
                problems.append(f"{url}: {error}")
                continue
            self.path.mkdir(parents=True, exist_ok=True)
            draft = self.path / f"{name}.part"
            draft.write_bytes(data)
            return draft.replace(self.path / name)
        raise UnavailableError(
            f"cannot download {name} ({'; '.join(problems)}); put it in a folder and give --data"
        )


def _download(url: str, sha256: str) -> bytes:
    data = bytearray()
    with httpx.stream("GET", url, follow_redirects=True, timeout=30) as reply:
        if reply.status_code != httpx.codes.OK:
            raise ValueError(f"the server answered {reply.status_code}")
        for chunk in reply.iter_bytes():
            data += chunk
            if len(data) > _MAX_BYTES:
                break
    if hashlib.sha256(data).hexdigest() != sha256:
        raise ValueError("it is not the published file, by its SHA-256")
    return bytes(data)
