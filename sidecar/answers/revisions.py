"""What a turn keeps when late spans rebuild it."""

from msgspec.structs import replace

from sidecar.domain.turn import Turn


def carried_over(stored: Turn, rebuilt: Turn) -> Turn:
    """No span holds the user's reaction, or the signals that were sent later."""
    added = {k: v for k, v in rebuilt.own_signals.items() if k not in stored.own_signals}
    return replace(
        rebuilt,
        next_message=stored.next_message,
        own_signals=stored.own_signals | added,
    )
