"""Dead letters hold raw bytes. Credentials are masked there; for all else the payload goes."""

import base64
import re
from collections.abc import Iterator, Set
from contextlib import suppress

from msgspec.structs import replace
from sqlalchemy import Connection

from sidecar.answers.context import Transaction
from sidecar.answers.dead_letters.masking import COMPRESSED, batch_pieces, masked, wide_text
from sidecar.config.privacy import PrivacySettings
from sidecar.config.settings import Settings
from sidecar.domain.erasure import Name
from sidecar.domain.errors import InvalidInputError
from sidecar.domain.ids import canonical_trace_id
from sidecar.parsing.json_values import load_json
from sidecar.redaction.redactor import Redactor
from sidecar.store import dead_letters, erasures
from sidecar.store.database import Database, lock
from sidecar.store.dead_letters import DeadLetter
from sidecar.store.stripping import without_quotes
from sidecar.traces import read_payload, turn_of

_NOT_STORED = "its payload was not kept, because no text is stored ([privacy] store_text)"
_NOT_REDACTED = "its payload was not kept, because raw bytes cannot be redacted ([privacy] redact)"
_NOT_MASKED = (
    "its payload was not kept, because it may hold a credential that cannot be masked in place "
    "([privacy] redact_credentials)"
)
_ERASED = "its payload was dropped, because it held or may have held something that was erased"

_QUOTED = re.compile(r"`[^`]*`?|(?<!\w)'[^']*'?|\"[^\"]*\"?")
_HEX_ID = re.compile(r"\b[0-9A-Fa-f]{32}\b")
_JSON_VALUE = re.compile(r':\s*("(?:[^"\\]|\\.){1,400}"|\d{1,40})')
_BASE64_ID = re.compile(r"[A-Za-z0-9+/_-]{22}==")
# The tag of a trace id or of a string attribute in OTLP, and its length. A log's trace id is 9th.
_PROTOBUF_VALUE = re.compile(rb"[\x0a\x4a](?=([\x01-\x7f]))")
_MOST_NAMES = 200_000
_DISTINCTIVE = 12  # An id this long is not found in a payload by chance.
_LETTERS_AT_ONCE = 20


def storable_dead_letter(tx: Transaction, letter: DeadLetter) -> DeadLetter:
    lock(tx.connection, "letter", [letter.topic or ""])
    connection = tx.connection
    if erasures.has_any(connection) and _holds_erased(connection, letter, _ids_on_arrival(letter)):
        return _withheld(letter, _ERASED)
    settings = tx.settings.privacy
    letter = replace(letter, reason=Redactor(settings.patterns).text(letter.reason))
    why = _why_withheld(settings, letter)
    return _withheld(letter, why) if why else without_credentials(letter, settings)


def storable_reason(settings: Settings, reason: str) -> str:
    """For the new reason of a letter that was replayed."""
    return Redactor(settings.privacy.patterns).text(reason)


def without_credentials(letter: DeadLetter, settings: PrivacySettings) -> DeadLetter:
    if not settings.credentials:
        return letter
    letter = replace(letter, reason=Redactor(settings.credentials).text(letter.reason))
    payload = masked(letter.payload, is_batch=bool(letter.altered))
    return _withheld(letter, _NOT_MASKED) if payload is None else replace(letter, payload=payload)


def dead_letters_holding(
    database: Database, ids: Set[str], also_erased: Set[Name] = frozenset()
) -> Iterator[tuple[str, set[str]]]:
    """The letters that may hold one of these ids or what was erased, each with the ids found."""
    after = ""
    while True:
        with database.read() as connection:
            page = dead_letters.with_payloads(connection, after, _LETTERS_AT_ONCE)
        if not page:
            return
        for after in page:
            with database.read() as connection:
                if not (letter := dead_letters.get(connection, after)):
                    continue
                names = _ids_in(letter, ids)
                holds = _holds_erased(connection, letter, names, also_erased)
            if (found := set(ids) & (names or set())) or holds:
                yield after, found


def erase_dead_letter(tx: Transaction, key: str) -> None:
    """Its row stays, so that the same message is not kept again when Kafka is replayed."""
    if letter := dead_letters.get(tx.connection, key):
        dead_letters.rewrite(tx.connection, key, _withheld(letter, _ERASED))
        tx.changes.removed["dead_letters", "erasure"] += 1


def drop_dead_letter_payloads(tx: Transaction) -> bool:
    """For letters from before the no-text mode was switched on. Says whether more may wait."""
    page = dead_letters.with_payloads(tx.connection, "", _LETTERS_AT_ONCE)
    for key in page:
        if letter := dead_letters.get(tx.connection, key):
            dead_letters.rewrite(tx.connection, key, _withheld(letter, _NOT_STORED))
    return len(page) == _LETTERS_AT_ONCE


def _why_withheld(settings: PrivacySettings, letter: DeadLetter) -> str | None:
    if not settings.store_text:
        return _NOT_STORED
    has_others = len(settings.patterns) > len(settings.credentials)
    return _NOT_REDACTED if has_others and letter.kind != "staged" else None


def _withheld(letter: DeadLetter, why: str) -> DeadLetter:
    """A reason may quote the input, and name its ids."""
    reason = _QUOTED.sub("...", without_quotes(letter.reason))
    if why == _ERASED:
        reason = "its reason was dropped with its payload"
    return replace(letter, payload=b"", reason=reason, altered=why)


def _holds_erased(
    connection: Connection,
    letter: DeadLetter,
    names: set[str] | None,
    also_erased: Set[Name] = frozenset(),
) -> bool:
    """What cannot be searched is taken to hold it."""
    if names is None:
        return True
    erased = erasures.erased(connection, names) | {n for n in also_erased if n[1] in names}
    # Some servers give every reply the same id, so only a label is known by one.
    kinds = {kind for kind, _ in erased}
    return bool(kinds if letter.kind == "feedback" else kinds - {"response"})


def _ids_on_arrival(letter: DeadLetter) -> set[str] | None:
    """A whole batch is inflated this once. To do so for each erasure would take too long."""
    if not letter.altered:
        return _ids_in(letter)
    names: set[str] = set()
    with suppress(InvalidInputError):
        for piece in batch_pieces(letter.payload):
            names.update(_names(piece, piece.decode(errors="replace")))
            if len(names) > _MOST_NAMES:
                return None
        return names
    return None


def _ids_in(letter: DeadLetter, wanted: Set[str] = frozenset()) -> set[str] | None:
    """None when it cannot be searched."""
    payload = letter.payload
    if letter.altered or payload.startswith(tuple(COMPRESSED)):  # Altered: a whole Kafka batch.
        return None
    text = f"{payload.decode(errors='replace')} {wide_text(payload)}"
    names = {name for name in wanted if len(name) >= _DISTINCTIVE and name in text}
    for name in _names(payload, text):
        names.add(name)
        if len(names) > _MOST_NAMES:
            return None
    return names


def _names(payload: bytes, text: str) -> Iterator[str]:
    """All that could be an id, without relying on the payload to be well-formed."""
    yield from (canonical_trace_id(match[0]) for match in _HEX_ID.finditer(text))
    for match in _JSON_VALUE.finditer(text):
        with suppress(InvalidInputError):
            yield (value := str(load_json(match[1])).encode(errors="replace").decode())
            if _BASE64_ID.fullmatch(value):
                yield base64.urlsafe_b64decode(value).hex()
    for tag in _PROTOBUF_VALUE.finditer(payload):
        raw = payload[tag.end() + 1 : tag.end() + 1 + tag[1][0]]
        yield raw.decode(errors="replace")
        if len(raw) == 16:
            yield raw.hex()
    with suppress(Exception):  # It may be a letter for the very reason that reading it fails.
        read = read_payload(payload)
        yield from (key for part in read.parts for key in (*part.sessions, *part.user_ids))
        yield from (turn_of(record).id for record in read.records)
