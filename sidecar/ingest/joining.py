"""Decides what an arrival adds to its trace, and whether to assemble the trace now. No I/O."""

from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from sidecar.config.ingest import IngestSettings
from sidecar.domain.errors import TooLargeError
from sidecar.domain.parsed_span import ParsedSpan
from sidecar.redaction.copies import hides_credential, with_copies_redacted
from sidecar.redaction.patterns import Pattern
from sidecar.store.traces import Appended, PackIndex, TraceState
from sidecar.traces.assembly.finishing import FINISHING_NAMES
from sidecar.traces.packing import Packer, SpanPack, unpack

# A trace up to this size is cheap to assemble whenever that may change an answer. A longer one is
# assembled only when a turn can have ended, or its cost would grow with the cube of its steps.
SHORT_TRACE = 65_536


class GrowingTrace(Struct):
    """A trace as one transaction leaves it."""

    state: TraceState
    new: Sequence[ParsedSpan] = ()  # The spans that are not staged yet.
    new_pack: SpanPack | None = None
    due: bool = False  # It is to be assembled now.
    may_hold_copies: bool = False  # Its new prompts are to be compared with the staged ones.
    span_count: int = 0
    is_staged: bool = True
    # All of it, once that has been read.
    parts: Sequence[ParsedSpan] | None = None
    pack: SpanPack | None = None

    @property
    def needs_reading(self) -> bool:
        return self.parts is None and (self.due or self.may_hold_copies)

    @property
    def is_rewritten(self) -> bool:
        return self.is_staged and self.new_pack is not None and self.state.arrivals == 1

    def appended(self) -> Appended:
        return Appended(self.state, self.new_pack, [part.id for part in self.new])

    def take_in(self, staged: SpanPack, credentials: Sequence[Pattern]) -> None:
        """A credential that only now shows to be one is the only reason to rewrite a trace."""
        self.parts = parts = [*unpack(staged), *self.new]
        self.pack = staged + (self.new_pack or SpanPack())
        if self.state.has_secrets and (hidden := with_copies_redacted(parts, credentials)) != parts:
            self.parts = self.new = hidden
            self.pack = self.new_pack = Packer().add(hidden).pack
            self.state = replace(self.state, arrivals=1, size=self.pack.size)


def begun(
    state: TraceState,
    earlier: Sequence[ParsedSpan],
    arrived: Sequence[ParsedSpan],
    now: datetime,
    credentials: Sequence[Pattern],
) -> GrowingTrace:
    """A trace that is not staged. `earlier` are the spans that its answer stood in for."""
    parts = [*earlier, *arrived]
    packer = Packer().add(parts)
    if any(map(hides_credential, packer.new_prompts)):
        parts = with_copies_redacted(parts, credentials)
        packer = Packer().add(parts)
    trace = _grown(_with_spans(state, earlier) if earlier else state, arrived, packer, now)
    trace.new = trace.parts = parts
    trace.pack, trace.span_count, trace.is_staged = packer.pack, len(parts), False
    return trace


def continued(
    state: TraceState, index: PackIndex, arrived: Sequence[ParsedSpan], now: datetime
) -> GrowingTrace:
    trace = _grown(state, arrived, Packer(bytes(index.digests)).add(arrived), now)
    trace.span_count = len(index.span_ids) + len(arrived)
    return trace


def worth_adding(known: Sequence[ParsedSpan], plain: Sequence[ParsedSpan]) -> Sequence[ParsedSpan]:
    """Of new spans that no convention has read. `known` may lack their text."""
    if not any(part.relevant for part in known):
        return _with_new_ids(known, plain)  # Until a model call or a tool comes, only ids count.
    if not any(part.root for part in known):
        return plain
    parents = {part.parent_id for part in known}
    joins = any(part.id in parents for part in plain) or _with_new_ids(known, plain)
    return plain if joins else ()


def excess(trace: GrowingTrace, limits: IngestSettings) -> TooLargeError | None:
    if trace.span_count > limits.max_trace_parts:
        held = f"{limits.max_trace_parts} spans and logs ([ingest] max_trace_parts)"
    elif trace.state.size > limits.max_trace_bytes:
        held = f"{limits.max_trace_bytes} bytes without its repeats ([ingest] max_trace_bytes)"
    else:
        return None
    return TooLargeError(f"trace {trace.state.trace_id} has more than {held}")


def _grown(
    before: TraceState, arrived: Sequence[ParsedSpan], packer: Packer, now: datetime
) -> GrowingTrace:
    state = _with_spans(before, arrived)
    size = before.size + packer.pack.size
    ends_turn = state.has_root > before.has_root or state.reply_end != before.reply_end
    is_short = size <= SHORT_TRACE
    due = not state.has_readings or (state.has_root and (is_short or ends_turn))
    # A span that began before a reply ended may belong to that reply's turn.
    is_late = state.reply_end is not None and min(p.start for p in arrived) <= state.reply_end
    has_secrets = before.has_secrets or any(map(hides_credential, packer.new_prompts))
    state = replace(
        state,
        updated_at=now,
        waiting=not due and (before.waiting or is_short or is_late),
        finished=False,
        arrivals=before.arrivals + 1,
        size=size,
        has_secrets=has_secrets,
    )
    return GrowingTrace(state, arrived, packer.pack, due, has_secrets and bool(packer.new_prompts))


def _with_spans(state: TraceState, parts: Sequence[ParsedSpan]) -> TraceState:
    has_root, has_readings, reply_end = state.has_root, state.has_readings, state.reply_end
    for part in parts:
        has_root |= part.root
        has_readings |= part.reading is not None
        if _may_end_turn(part):
            reply_end = max(reply_end or 0, part.end)
    return replace(state, has_root=has_root, has_readings=has_readings, reply_end=reply_end)


def _may_end_turn(part: ParsedSpan) -> bool:
    """False only where that is certain, as for a model call that asks for tools."""
    if (facts := part.reading) is None:
        return False
    if (call := facts.call) is None:
        finishes = facts.tool is not None and facts.tool.name in FINISHING_NAMES
        return finishes or facts.agent or facts.answer is not None
    if asked := call.reply and call.reply.tool_calls:
        return any(each.name in FINISHING_NAMES for each in asked)
    return call.finish != "tools" or bool(call.hosted)


def _with_new_ids(known: Sequence[ParsedSpan], arrived: Sequence[ParsedSpan]) -> list[ParsedSpan]:
    """The spans that bring session ids or user ids."""
    seen = {(part.session_ids, part.user_ids) for part in known} | {((), ())}
    kept = []
    for part in arrived:
        if (ids := (part.session_ids, part.user_ids)) not in seen:
            seen.add(ids)
            kept.append(part)
    return kept
