import random
from collections import defaultdict
from datetime import UTC, datetime, timedelta

import msgspec
import pytest
import zstandard
from msgspec.structs import replace

from sidecar.domain.errors import InvalidInputError
from sidecar.domain.turn import Turn
from sidecar.traces import SLICE_BYTES, assemble, payload, read_payload, read_slices
from sidecar.traces.outline import outline_of, pack_in
from sidecar.traces.packing import (
    Packer,
    SpanPack,
    as_document,
    digests_of,
    spans_in_document,
    unpack,
)
from tests.support.agent_runs import AgentRun
from tests.support.captures import CAPTURES
from tests.support.otlp import Trace, as_json, as_protobuf, text

NOW = datetime(2026, 1, 1, tzinfo=UTC)
BEFORE = NOW - timedelta(minutes=1)

encode = msgspec.json.encode


def captured_traces():
    for capture in CAPTURES:
        by_trace = defaultdict(list)
        for body in capture.bodies:
            for part in read_payload(body.data, body.signal).parts:
                by_trace[part.trace_id].append(part)
        yield from by_trace.values()


def test_spans_packed_in_any_order_and_pieces_come_back_with_each_value_stored_once():
    rng = random.Random(0)
    for parts in captured_traces():
        rng.shuffle(parts)
        cuts, pack = sorted(rng.choices(range(len(parts) + 1), k=2)), SpanPack()
        for start, end in zip([0, *cuts], [*cuts, None], strict=True):
            pack += Packer(digests_of(pack)).add(parts[start:end]).pack

        assert encode(unpack(pack)) == encode(parts)
        assert len(set(pack.values)) == len(pack.values)
        assert spans_in_document(as_document(pack)) == spans_in_document(encode(parts))


def test_a_stored_turn_gives_its_spans_back_and_its_outline_holds_no_text():
    outlined = 0
    for parts in captured_traces():
        pack, [turn, *_] = Packer().add(parts).pack, assemble(parts) or [None]
        if turn and (outline := outline_of(pack, turn, NOW)):
            stored = msgspec.json.decode(encode(replace(turn, outline=outline)), type=Turn)
            assert pack_in(stored, since=BEFORE) == (pack, NOW)
            plain = zstandard.decompress(outline)
            assert not any(said in plain for said in (b"versicolor", b"petal", b"Oslo", b"days"))
            outlined += 1
    assert outlined > len(CAPTURES) / 2


def test_an_outline_is_of_no_use_once_it_is_old_or_its_turn_has_changed():
    parts = read_payload(b"".join(AgentRun(3))).parts
    [turn] = assemble(parts)
    turn = replace(turn, outline=outline_of(Packer().add(parts).pack, turn, NOW))

    assert pack_in(turn, since=BEFORE)
    assert pack_in(turn, since=NOW) is None
    assert pack_in(replace(turn, request=None), since=BEFORE) is None
    assert pack_in(replace(turn, answer="[redacted secret]"), since=BEFORE) is None


def test_the_calls_of_a_run_share_one_copy_of_their_history():
    parts = read_payload(b"".join(AgentRun(30))).parts
    messages = [said for part in parts if part.reading.call for said in part.reading.call.messages]
    assert (len(messages) > 900, len(set(map(id, messages))) < 80) == (True, True)


def test_a_large_body_is_read_in_slices_that_split_no_trace():
    traces = [Trace() for _ in range(5)]
    for trace in traces:
        trace.root()
        trace.chat([text("user", "x" * (SLICE_BYTES // 2))], "Yes.")
    spans = [trace.spans[place] for place in (0, 1) for trace in traces]

    for body in (as_protobuf(spans), as_json(spans)):
        slices = [[part.trace_id for part in each.parts] for each in read_slices(body, "traces")]
        ids = [trace.id for trace in traces for _ in trace.spans]
        assert slices == [ids[:4], ids[4:8], ids[8:]]


@pytest.mark.parametrize("size", [1, 5000])
def test_an_export_that_is_cut_up_reads_as_the_library_reads_it_whole(monkeypatch, size):
    monkeypatch.setattr(payload, "SLICE_BYTES", size)
    for signal in ("traces", "logs"):
        bodies = (body for capture in CAPTURES for body in capture.bodies)
        data = b"".join(b.data for b in bodies if (b.signal, b.encoding) == (signal, "protobuf"))
        whole = read_payload(data, signal).parts

        slices = [each.parts for each in read_slices(data, signal)]

        assert sorted(encode(part) for each in slices for part in each) == sorted(
            map(encode, whole)
        )
        traces = [key for each in slices for key in {part.trace_id for part in each}]
        assert len(slices) > 1
        assert signal == "logs" or len(traces) == len(set(traces))


def test_damage_to_a_large_export_is_refused_and_never_raises_anything_else(monkeypatch):
    monkeypatch.setattr(payload, "SLICE_BYTES", 500)
    rng, data, outcomes = random.Random(0), b"".join(AgentRun(2, result_bytes=10)), set()
    for _ in range(300):
        damaged = bytearray(data[: rng.choice([None, None, rng.randrange(501, len(data))])])
        damaged[rng.randrange(200)] = rng.randrange(256)
        try:
            outcomes.add(any(each.rejected for each in list(read_slices(bytes(damaged), "traces"))))
        except InvalidInputError:
            outcomes.add("refused")
    assert outcomes == {False, True, "refused"}
