"""All that the model had been told so far, and whether a value is among it."""

import re
from bisect import bisect_left
from collections import defaultdict
from datetime import UTC, datetime
from itertools import product

from sidecar.signals.long_texts import read_once
from sidecar.signals.number_words import spelled_numbers
from sidecar.signals.units import MINUTES, conversions_of
from sidecar.signals.values import Value, amounts_of, values_in
from sidecar.signals.words import stem, words_in

_NUMBER = re.compile(r"\d+(?:[.,]\d+)*")
_FEW_NUMBERS = 15
_UNIX_TIMES = range(10**9, 22 * 10**8)  # From 2001 to 2039.
_ZONES = range(-12 * 3600, 14 * 3600 + 1, 3600)
_YEAR = re.compile(r"\d{4}")
_YEARS = range(1990, 2060)
_NAMED_TIMES = {"noon": 720, "midday": 720, "midnight": 0}
_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
_CAPITALISED = re.compile(r"[A-Z](?:[a-z]+|[A-Z]{1,2}\b)")
_HOUR_UNITS = ("", "to", "and", "until", "o", "h", "uhr")
_LINK_START = re.compile(r"^(?:https?://)?(?:www\.)?")
_OWN_MACHINE = re.compile(r"(?:localhost|127\.0\.0\.1)\b")
# A search of the whole text for each value would cost their product.
MAX_SEARCHES = 400


class Sources:
    """Each kind of index is brought up to date only when a value of its kind is asked for."""

    def __init__(self) -> None:
        self._texts: list[str] = []
        self._read = dict.fromkeys(("words", "numbers", "values", "lower", "stems", "codes"), 0)
        self._words: set[str] = set()
        self._stems: set[str] = set()
        self._codes: set[str] = set()
        self._numbers: set[float] = set()
        self._sorted: list[float] = []
        self._values: dict[str, set[float]] = defaultdict(set)  # Their readings, by kind.
        self._has_iso_dates = False
        self._lower = ""
        self.searches_left = MAX_SEARCHES

    def add(self, text: str) -> None:
        if text:
            self._texts.append(text)

    def _unread(self, index: str) -> list[str]:
        start, self._read[index] = self._read[index], len(self._texts)
        return self._texts[start:]

    @property
    def words(self) -> set[str]:
        self._words.update(*map(_words_of, self._unread("words")))
        return self._words

    @property
    def stems(self) -> set[str]:
        self._stems.update(*map(_stems_of, self._unread("stems")))
        return self._stems

    def has_code_for(self, name: str) -> bool:
        """Such as CA for California, or NYC for New York."""
        for text in self._unread("codes"):
            self._codes.update(filter(str.isupper, _CAPITALISED.findall(text)))
        words = name.upper().split()
        if len(words) > 1:
            return "".join(word[0] for word in words)[:2] in {code[:2] for code in self._codes}
        word = words[0]
        return (
            any(word[0] + letter in self._codes for letter in word[1:]) or word[:3] in self._codes
        )

    @property
    def numbers(self) -> set[float]:
        if texts := self._unread("numbers"):
            self._numbers.update(*map(_numbers_of, texts))
            self._numbers.update(spelled_numbers("\n".join(texts), self.words))
        return self._numbers

    def mentions(self, text: str) -> bool:
        """Whether some text stands anywhere, even inside a word. Past a limit, all text does."""
        self.searches_left -= 1
        if self.searches_left < 0:
            return True
        if unread := "\n".join(self._unread("lower")):
            self._lower += f"\n{unread.lower()}"
        return text.lower() in self._lower

    def with_unit(self, unit: str) -> str | None:
        """The last number that stands before a word, with that word."""
        singular = unit.removesuffix("s")
        if not self.mentions(singular) or self.searches_left < 0:
            return None
        end = len(self._lower)
        for _ in range(20):
            if (end := self._lower.rfind(singular, 0, end)) < 0:
                break
            around = self._lower[max(end - 24, 0) : end + len(singular) + 2]
            if found := re.search(rf"\d[\d.,]*[ -](?:[a-z]+ )?{re.escape(singular)}s?\b", around):
                return found[0]
        return None

    def supports(self, value: Value) -> bool:
        match value.kind:
            case "number":
                return self._has_number(value)
            case "date":
                return self._has_date(value)
            case "time":
                return self._has_time(value)
            case "link":
                return self._has_link(value.text)
            case "email":
                return self.mentions(value.text)
        pieces = words_in(value.text)
        if self.words.issuperset(pieces) or self.mentions("".join(pieces)):
            return True
        digits = [piece for piece in _NUMBER.findall(value.text) if len(piece) > 2]
        return bool(digits) and self.words.issuperset(digits)

    def _has_number(self, value: Value) -> bool:
        numbers = self.numbers
        if not value.readings:
            return self.mentions(value.text)
        if not numbers.isdisjoint(value.readings) or self._has_duration(value):
            return True
        digits = value.text.strip("$%")
        if len(digits) >= 4 and digits.isdecimal() and value.unit != "$" and self.mentions(digits):
            return True  # Such as the end of a card's number.
        first = value.readings[0]
        if first >= 1000 and not first % 100 and self._has_read(value):
            return True  # Such as 2,500,000 for 2.5 million.
        # Among many numbers, one is near any conversion by chance.
        if len(numbers) <= _FEW_NUMBERS and any(
            self._has_near(*each) for each in conversions_of(value)
        ):
            return True
        # A share may be given in percent, and an amount in cents.
        scales = {"%": (1, 0.01), "$": (1, 100)}.get(value.unit, (1,))
        # Rounding is relative, or the 1.2 that `1,200` may mean would be supported by any 1.
        rounding = value.precision / 2 / first if first else 0.0
        return any(
            self._has_near(reading * scale, reading * scale * rounding if scale <= 1 else 0)
            for reading in value.readings
            for scale in scales
        )

    def _has_near(self, number: float, margin: float) -> bool:
        if len(self._sorted) != len(self.numbers):
            self._sorted = sorted(self.numbers)
        place = bisect_left(self._sorted, number - margin - 1e-9)
        return place < len(self._sorted) and self._sorted[place] <= number + margin + 1e-9

    def _has_date(self, value: Value) -> bool:
        if (year := _YEAR.search(value.text)) and self._lacks_year(year[0]):
            return False
        for reading in value.readings:
            month, day = divmod(int(reading), 100)
            if self.mentions(f"-{month:02}-{day:02}"):
                return True
        if self._has_read(value):
            return True
        # A range such as "May 10-13", or a month in another language, is not read as a date.
        month, day = divmod(int(value.readings[0]), 100)
        months = {int(each) // 100 for each in self.dates}
        return not self._has_iso_dates and day in self.numbers and (not months or month in months)

    @property
    def dates(self) -> set[float]:
        self._read_values()
        return self._values["date"]

    @property
    def clock_times(self) -> set[float]:
        """Those written as times, in minutes after midnight."""
        self._read_values()
        return self._values["clock"]

    def _lacks_year(self, year: str) -> bool:
        """Where the sources give no year, the model may know which it is."""
        if self.mentions(year) or not any(each in self.numbers for each in _YEARS):
            return False
        self._read_values()
        return int(year) not in self._values["year"]

    def _has_duration(self, value: Value) -> bool:
        """As 2 weeks for 14 days."""
        own = value.unit.removesuffix("s")
        for minutes, unit in product(MINUTES.get(own, ()), MINUTES):
            numbers = {round(value.readings[0] * minutes / each, 2) for each in MINUTES[unit]}
            if unit != own and not numbers.isdisjoint(self.numbers) and self.mentions(unit):
                return True
        return False

    def _has_link(self, link: str) -> bool:
        """A model may build the address of a record from a known site and the record's id."""
        address = _LINK_START.sub("", link).rstrip("/")
        if _OWN_MACHINE.match(address) or self.mentions(address):
            return True
        site, *path = address.split("/")
        names_a_record = bool(path) and len(path[-1]) >= 4 and _NUMBER.search(path[-1]) is not None
        return names_a_record and self.mentions(f"{site}/") and self.mentions(f'"{path[-1]}"')

    def _has_time(self, value: Value) -> bool:
        for reading in value.readings:
            hour, minute = divmod(int(reading), 60)
            if self.mentions(f"{hour:02}:{minute:02}"):
                return True
        named = {_NAMED_TIMES[word] for word in self.words & _NAMED_TIMES.keys()}
        return self._has_read(value) or not named.isdisjoint(value.readings)

    def _has_read(self, value: Value) -> bool:
        """Reading every value of the sources is slow, so it comes last."""
        self._read_values()
        return not self._values[value.kind].isdisjoint(value.readings)

    def _read_values(self) -> None:
        for each in values_in("\n".join(self._unread("values"))):
            self._values[each.kind].update(each.readings)
            if each.kind == "date" and each.text[:4].isdecimal():
                self._has_iso_dates = True
            elif each.kind == "time":
                self._values["clock"].add(each.readings[0])
            elif each.unit in _HOUR_UNITS and each.kind == "number" and len(each.text) <= 2:
                minutes = each.readings[0] * 60
                self._values["time"].update((minutes, minutes + 720))
            elif len(each.text) in (10, 13) and each.text.isdecimal():
                self._read_unix_time(int(each.text[:10]))

    def _read_unix_time(self, seconds: int) -> None:
        """The user's time zone is not known, so each is allowed."""
        for zone in _ZONES if seconds in _UNIX_TIMES else ():
            moment = datetime.fromtimestamp(seconds + zone, UTC)
            self._values["year"].add(moment.year)
            self._values["date"].add(moment.month * 100 + moment.day)
            self._values["time"].add(moment.hour * 60 + moment.minute)


@read_once
def _words_of(text: str) -> set[str]:
    return set(words_in(text))


@read_once
def _stems_of(text: str) -> set[str]:
    """Keys such as `OutdoorSeating` hold words too."""
    humps = (word.lower() for word in set(_CAPITALISED.findall(text)) if not word.isupper())
    return set(map(stem, _words_of(text).union(humps)))


@read_once
def _numbers_of(text: str) -> set[float]:
    numbers: set[float] = set()
    for written in set(_NUMBER.findall(text)):
        if written.isdecimal():
            numbers.add(float(written[:300]))  # Longer, it would be infinite.
        elif len(written) < 300:
            numbers.update(amounts_of(written)[0])
            if written.count(",") > 1 or written[-3:-2] == ",":  # It may be a list.
                numbers.update(*(amounts_of(n)[0] for n in written.split(",")))
    return numbers


def key_words(key: str) -> list[str]:
    """The words of a field's or a tool's name, in any style of writing names."""
    return words_in(_CAMEL_HUMP.sub(" ", key))
