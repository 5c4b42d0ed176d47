"""Reads traces, logs and records from files, as tools and people save them."""

from sidecar.ingest.files.gathering import gather
from sidecar.ingest.files.reading import FileItem, read_files
from sidecar.ingest.files.refusal import RefusedInput

__all__ = ["FileItem", "RefusedInput", "gather", "read_files"]
