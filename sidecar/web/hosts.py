"""Where a sidecar with no token may listen, and to which names it answers."""

import ipaddress
from urllib.parse import urlsplit

from sidecar.config.settings import Settings, split_address
from sidecar.domain.errors import SettingsError
from sidecar.web.credentials import rights_by_token

# Nobody can register these in the public DNS.
_PRIVATE_ENDINGS = (".local", ".internal", ".svc", ".home.arpa")


def is_exposed(settings: Settings) -> bool:
    """Whether other machines could use the API with no token."""
    return not rights_by_token(settings) and not _is_loopback(split_address(settings.listen)[0])


def refuse_exposure(settings: Settings) -> None:
    if is_exposed(settings) and not settings.allow_no_token:
        raise SettingsError(
            f"{settings.listen} is beyond loopback and no token is set, so anybody could read your "
            "users' questions: set SIDECAR_TOKEN, or pass --allow-no-token if the network is closed"
        )


class OwnNames:
    """With no token, a site that points its own name at the sidecar could read every answer."""

    def __init__(self, settings: Settings) -> None:
        public = urlsplit(settings.public_url or "").netloc
        self._names = {_name_of(public), *map(_name_of, settings.review.allowed_hosts)} - {""}
        self.on_network = is_exposed(settings)

    def __contains__(self, host: str) -> bool:
        name = _name_of(host)
        if name in self._names or _is_loopback(name):
            return True
        is_private = "." not in name or name.endswith(_PRIVATE_ENDINGS) or _is_address(name)
        return self.on_network and is_private


def _name_of(host: str) -> str:
    """A Host header without its port."""
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    return name.lower().removesuffix(".")


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


def _is_loopback(name: str) -> bool:
    if name in ("127.0.0.1", "localhost") or name.endswith(".localhost"):
        return True
    return _is_address(name) and ipaddress.ip_address(name).is_loopback
