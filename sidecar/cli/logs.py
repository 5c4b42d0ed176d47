"""The service's log."""

import logging
import re
from collections.abc import Iterable

from sidecar.redaction.patterns import BUILT_IN, SECRET
from sidecar.redaction.redactor import Redactor

# A shorter one may be an ordinary word, and the gaps that it left would give it away.
_SHORTEST_HIDDEN = 12


class SecretHider(logging.Formatter):
    """For what an error may quote: a secret from the settings, or a credential from the input."""

    def __init__(self, secrets: Iterable[str]) -> None:
        super().__init__("%(asctime)s %(levelname)s %(name)s: %(message)s")
        hidden = sorted((s for s in secrets if len(s) >= _SHORTEST_HIDDEN), key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, hidden)) or "(?!)")

    def format(self, record: logging.LogRecord) -> str:
        line = self._pattern.sub("[secret]", super().format(record))
        return Redactor([BUILT_IN[SECRET]]).text(line)


def start_logging(secrets: Iterable[str]) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(SecretHider(secrets))
    logging.basicConfig(handlers=[handler])
    logging.getLogger("sidecar").setLevel(logging.INFO)
    # The client logs every retry; our loops report each outage once.
    logging.getLogger("kafka").setLevel(logging.CRITICAL)
