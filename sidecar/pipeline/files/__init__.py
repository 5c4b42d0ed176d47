"""Reads traces, logs and records from files, as tools and people save them."""

from sidecar.pipeline.files.gathering import gather
from sidecar.pipeline.files.reading import Piece, read_files
from sidecar.pipeline.files.refusal import Refusal

__all__ = ["Piece", "Refusal", "gather", "read_files"]
