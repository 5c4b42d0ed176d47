"""How a delivery fails."""

from sidecar.domain.errors import UnavailableError


class DeliveryError(UnavailableError):
    """Its message is fit for the log. `wait` is the receiver's Retry-After, in seconds."""

    def __init__(self, message: str, wait: float = 0) -> None:
        super().__init__(message)
        self.wait = wait
