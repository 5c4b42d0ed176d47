"""Reads a secret from a file of its own. Quick to import, since the command line uses it."""

import json
from pathlib import Path

from sidecar.domain.errors import SettingsError

_MAX_BYTES = 65_536


def read_secret(path: str | Path, setting: str) -> str:
    """The file's text, without the line break that ends it.

    Errors name the setting and not the path: people paste the secret itself there.
    """
    try:
        with Path(path).expanduser().open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
        secret = data.decode(json.detect_encoding(data)).strip("\r\n")
    except OSError as error:
        raise SettingsError(
            f"cannot read the file that {setting} names: {error.strerror}"
        ) from None
    except (ValueError, RuntimeError):
        raise SettingsError(f"{setting} must name a text file") from None
    if len(data) > _MAX_BYTES:
        raise SettingsError(f"the file that {setting} names is too large for a secret")
    if not secret.strip():
        raise SettingsError(f"the file that {setting} names is empty")
    return secret
