"""Errors, split by what the caller should do: give up, or try again later."""


class SidecarError(Exception):
    """An expected failure. Its message names the cause and is fit to show to a user."""


class InvalidInputError(SidecarError):
    """The input will never be accepted: HTTP 400, or a dead letter."""


class TooLargeError(InvalidInputError):
    """The input is past a stated limit: HTTP 413, or a dead letter."""


class UnavailableError(SidecarError):
    """Something we depend on is down, and the same call may work later: HTTP 503, or a pause."""


class DeadlockError(UnavailableError):
    """The database undid this transaction so that another could go on."""


class SettingsError(SidecarError):
    """The settings or the installation are wrong."""


class ConflictError(InvalidInputError):
    """The input contradicts what is stored: HTTP 409, or a dead letter."""


class NotFoundError(InvalidInputError):
    """Nothing has that id: HTTP 404."""


class ErasedError(SidecarError):
    """The input belongs to what was erased: HTTP 410, or dropped with no dead letter."""
