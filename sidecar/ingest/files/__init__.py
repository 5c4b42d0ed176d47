"""Reads traces, logs and records from files, as tools and people save them."""

from sidecar.ingest.files.gathering import gather
from sidecar.ingest.files.reading import FileItem, RefusedInput, read_files

__all__ = ["FileItem", "RefusedInput", "gather", "read_files"]
