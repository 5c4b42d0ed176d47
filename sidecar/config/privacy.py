"""What is stored of users' text, and for how long."""

import re
from datetime import timedelta
from typing import Any, Self

from pydantic import field_validator, model_validator

from sidecar.config.section import Period, Section
from sidecar.redaction.patterns import BUILT_IN, SECRET, Pattern, pattern_of


class PrivacySettings(Section):
    store_text: bool = True
    """With `false`, an answer's text is kept only until the answer settles."""
    keep_text: Period = timedelta(days=30)
    """How long after its receipt an answer keeps its text; never longer than `keep_scores`."""
    keep_scores: Period = timedelta(days=90)
    """How long after its receipt an answer with no label is kept."""
    keep_labelled: Period = timedelta(days=365)
    """How long after its receipt a labelled answer is kept."""
    keep_dead_letters: Period = timedelta(days=14)
    """How long a dead letter is kept; never longer than `keep_text`."""
    keep_class_names: bool = True
    """Whether short class names outlive the text. Calibration by class needs them."""
    redact_credentials: bool = True
    """Whether keys, tokens, passwords and cookies are redacted, whatever else is."""
    redact: tuple[str, ...] | str = ()
    """More built-in patterns to redact: any of email, phone, card, iban, ssn and ip."""
    redact_patterns: dict[str, str] = {}
    """Your own patterns, as `name = 'regular expression'`."""

    @property
    def text_period(self) -> timedelta:
        return min(self.keep_text, self.keep_scores)

    @property
    def patterns(self) -> list[Pattern]:
        names = {*self.redact, SECRET} if self.redact_credentials else set(self.redact)
        own = (pattern_of(name, re.compile(regex)) for name, regex in self.redact_patterns.items())
        return [*(BUILT_IN[name] for name in sorted(names)), *own]

    @property
    def credentials(self) -> list[Pattern]:
        """The part of `patterns` that finds credentials."""
        return [BUILT_IN[SECRET]] if self.redact_credentials or SECRET in self.redact else []

    @field_validator("redact")
    @classmethod
    def _known(cls, given: Any) -> tuple[str, ...]:
        names = given.replace(",", " ").split() if isinstance(given, str) else given
        if unknown := [name for name in names if name not in BUILT_IN]:
            raise ValueError(
                f"{unknown[0]!r} is not one of {', '.join(BUILT_IN)}; "
                "put your own expressions in redact_patterns"
            )
        return tuple(names)

    @field_validator("redact_patterns")
    @classmethod
    def _usable(cls, patterns: dict[str, str]) -> dict[str, str]:
        for name, regex in patterns.items():
            if not re.fullmatch(r"[a-z\d_]{1,40}", name):
                raise ValueError(f"write the name {name!r} with up to 40 of a-z, 0-9 and _")
            try:
                matches_nothing = re.fullmatch(regex, "")
            except (re.error, OverflowError, RecursionError) as error:
                raise ValueError(f"{name} is not a regular expression: {error}") from None
            if matches_nothing:
                raise ValueError(f"{name} matches the empty text")
        return patterns

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if "keep_text" in self.model_fields_set and self.keep_text > self.keep_scores:
            raise ValueError("keep_text is longer than keep_scores, which would delete it first")
        if self.keep_labelled < self.keep_scores:
            raise ValueError("keep_labelled must be at least as long as keep_scores")
        return self
