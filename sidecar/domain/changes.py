"""What a transaction did. Metrics count it after the commit, so a rollback counts nothing."""

from collections import Counter
from dataclasses import dataclass, field

from sidecar.domain.answer import StoredAnswer


@dataclass
class Changes:
    new: list[StoredAnswer] = field(default_factory=list)
    settled: list[StoredAnswer] = field(default_factory=list)
    flagged: list[StoredAnswer] = field(default_factory=list)
    to_notify: list[StoredAnswer] = field(
        default_factory=list
    )  # Unless an earlier turn's notice does.
    # Codes of findings that a revision added to an answer which had already settled.
    found_later: list[tuple[StoredAnswer, frozenset[str]]] = field(default_factory=list)
    labelled: list[StoredAnswer] = field(default_factory=list)  # With the label that they now have.
    # The ids of answers whose scores may be new or changed, and of those that were only rescored.
    to_write_back: list[str] = field(default_factory=list)
    rescored: list[str] = field(default_factory=list)
    written_back: Counter[tuple[str, str]] = field(default_factory=Counter)  # Where, and outcome.
    feedback: Counter[str] = field(default_factory=Counter)  # By result.
    jobs: Counter[str] = field(default_factory=Counter)  # Ended ones, by outcome.
    tokens: Counter[str] = field(default_factory=Counter)  # By the model that spent them.
    method_tokens: Counter[str] = field(default_factory=Counter)  # Of jobs that ran to the end.
    dead_letters: Counter[str] = field(default_factory=Counter)  # By topic.
    # By channel and outcome.
    notifications: Counter[tuple[str, str]] = field(default_factory=Counter)
    failed_deliveries: Counter[str] = field(default_factory=Counter)  # By channel.
    removed: Counter[tuple[str, str]] = field(default_factory=Counter)  # By what, and cause.
