"""Input that cannot be used. It is reported, and the rest goes on."""

from msgspec import Struct


class RefusedInput(Struct, frozen=True):
    place: str  # Such as "traces.jsonl, line 7".
    reason: str

    def __str__(self) -> str:
        return f"{self.place}: {self.reason}"
