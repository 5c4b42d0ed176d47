"""What a signal found in a run: something that a reviewer can check in seconds."""

from msgspec import UNSET, Struct, UnsetType


class StoredFinding(Struct, frozen=True, omit_defaults=True):
    """`quote` and `detail` are users' text. The other fields outlive it."""

    code: str
    step: int | None  # Among the steps of the turn that it is about.
    quote: str | None = None
    tool: str | None = None
    detail: str | None = None  # What the words were checked against, such as a field's name.
    turns_ago: int = 0  # 0 is the answer's own turn, and -1 the user's next message.
    category: str | None = None  # One of the kinds of mistake that labels name.


class Finding(Struct, frozen=True, kw_only=True):
    """Something to check. `step` counts from 0, in the turn `turns_ago` before the answer's."""

    code: str
    signal: str | None
    step: int | None
    turns_ago: int
    tool: str | None
    quote: str | None
    message: str
    category: str | UnsetType = UNSET
