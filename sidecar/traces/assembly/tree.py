"""The spans of one trace, and who is whose ancestor."""

from collections.abc import Iterable

from sidecar.domain.parsed_span import ParsedSpan, SpanFacts

# Bounds the work on a chain of spans that is absurdly deep.
MAX_DEPTH = 200


class Tree:
    def __init__(self, parts: Iterable[ParsedSpan]) -> None:
        self.parts = {part.id: part for part in parts}
        self.ordered = sorted(self.parts.values(), key=_order)
        self.readings = [(part, part.reading) for part in self.ordered if part.reading]
        self._ancestors: dict[str, tuple[str, ...]] = {}
        self._above: dict[tuple[str, ...], list[tuple[ParsedSpan, SpanFacts]]] = {}

    def ancestors(self, part: ParsedSpan) -> tuple[str, ...]:
        """Nearest first. The last may name a span that has not come."""
        if part.id not in self._ancestors:
            chain: dict[str, None] = {}
            above: ParsedSpan | None = part
            while above and above.parent_id and len(chain) < MAX_DEPTH:
                if above.parent_id == part.id or above.parent_id in chain:
                    break
                chain[above.parent_id] = None
                above = self.parts.get(above.parent_id)
            self._ancestors[part.id] = tuple(chain)
        return self._ancestors[part.id]

    def above(self, part: ParsedSpan) -> list[tuple[ParsedSpan, SpanFacts]]:
        """The ancestors that a convention has read, nearest first."""
        ancestors = self.ancestors(part)
        if ancestors not in self._above:
            found = map(self.parts.get, ancestors)
            self._above[ancestors] = [
                (each, each.reading) for each in found if each and each.reading
            ]
        return self._above[ancestors]

    def awaited(self, part: ParsedSpan) -> str | None:
        """The nearest span above that has not come, and so may be running still."""
        chain = self.ancestors(part)
        if not chain or chain[-1] in self.parts:
            return None
        return chain[-1]

    def kinship(self, a: ParsedSpan, b: ParsedSpan) -> int:
        """How many spans enclose both, counting `a` itself."""
        return len({a.id, *self.ancestors(a)}.intersection(self.ancestors(b)))

    def agent_of(self, part: ParsedSpan) -> str | None:
        """The nearest agent's span above."""
        return next((each.id for each, reading in self.above(part) if reading.agent), None)


def _order(part: ParsedSpan) -> tuple[int, int, str]:
    return part.start, part.log_index or 0, part.id
