import dataclasses
import json
import logging
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from datetime import timedelta

import httpx
import msgspec
import pytest
from kafka import KafkaConsumer, TopicPartition
from msgspec.structs import replace

from sidecar.answers.settling import settle
from sidecar.domain.findings import StoredFinding
from sidecar.domain.record import Record
from sidecar.ingest.records import store_records
from sidecar.notify.notifier import KafkaNotifier, WebhookNotifier
from sidecar.privacy.retention import Retention
from sidecar.signals.registry import SIGNAL_OF_FINDING, SIGNALS
from sidecar.signals.signal import FindingKind
from sidecar.store import answers, outbox
from tests.support.doubt import doubtful, store, sure
from tests.support.receiver import SECRET_PATH, Receiver
from tests.support.running import all_rows, total
from tests.support.services.server import free_port
from tests.support.waiting import eventually

PAGES = "https://review.example"


@pytest.fixture
def hook(cleanup):
    return cleanup.enter_context(Receiver())


@pytest.fixture
def replica(make_context, hook, cleanup):
    """Gives a context and its webhook notifier."""

    def make(kafka=(), **notify):
        context = make_context(kafka=kafka, notify={"webhook_url": hook.url} | notify)
        return context, cleanup.enter_context(closing(WebhookNotifier(context, lambda: PAGES)))

    return make


def drain(notifier):
    while notifier.step():
        pass


def waiting(context, channel="webhook"):
    with context.database.read() as connection:
        return outbox.backlog(connection, channel).depth


def linked_ids(hook):
    return [found for text in hook.texts for found in re.findall(r"/answers/([^|]+)\|", text)]


def summed_up(hook):
    return [int(count) for text in hook.texts for count in re.findall(r"^\*(\d+) more", text)]


def read_topic(kafka, topic):
    with closing(KafkaConsumer(bootstrap_servers=kafka)) as consumer:
        partition = TopicPartition(topic, 0)
        consumer.assign([partition])
        consumer.seek(partition, 0)
        end, found = consumer.end_offsets([partition])[partition], []
        while len(found) < end:
            found += consumer.poll(500).get(partition, [])
        return found


def test_a_flagged_answer_is_posted_once_with_a_link_and_no_text(replica, hook):
    context, notifier = replica()
    store(context, doubtful("a/1 ?#é"), sure("a2"))
    store(context, doubtful("a/1 ?#é"))
    drain(notifier)
    assert hook.texts == [
        "*Doubtful answer* from `clinic` (`small`)\n"
        "The tool was unsure. Flagged by `tool_entropy` 0.69.\n"
        f"<{PAGES}/answers/a%2F1%20%3F%23%C3%A9|Review it>"
    ]
    assert waiting(context) == 0


def test_text_goes_out_on_request_but_is_never_kept_in_the_outbox(replica, hook):
    context, notifier = replica(include_text=True)
    store(context, doubtful("a1", question="Which species is it?", answer="Versicolor."))
    with context.database.read() as connection:
        assert "species" not in repr(connection.execute(outbox.outbox.select()).one().notice)
    drain(notifier)
    assert "Question: `Which species is it?`\nReply: `Versicolor.`" in hook.texts[0]


def test_an_answer_that_settles_again_is_not_announced_again(replica):
    context, _ = replica()
    store(context, doubtful("a1"))
    with context.transaction() as tx:
        [scored] = answers.lock(tx.connection, ["a1"])
        answers.save(tx.connection, [settle(tx, scored)])
    assert waiting(context) == 1


def test_an_answer_and_its_notification_commit_together(replica, monkeypatch):
    context, _ = replica()
    with suppress(ZeroDivisionError), context.transaction() as tx:
        store_records(tx, [msgspec.convert(doubtful("a1"), Record)])
        raise ZeroDivisionError
    assert waiting(context) == 0

    monkeypatch.setattr(outbox, "add", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        store(context, doubtful("a2"))
    with context.database.read() as connection:
        assert answers.get(connection, "a2") is None


def ago(clock, **span):
    return (clock.now - timedelta(**span)).isoformat()


def drain_when_quiet(notifier, clock):
    clock.advance(seconds=16)
    drain(notifier)


def test_a_backlog_is_summed_up_once_when_it_has_been_read(replica, hook, clock):
    context, notifier = replica()
    first = clock.now - timedelta(hours=5)
    for batch in range(4):
        time = (first + timedelta(hours=batch)).isoformat()
        store(context, doubtful(f"a{batch}", time=time), sure(f"b{batch}", time=time))
        clock.advance(seconds=10)
        drain(notifier)
    store(context, doubtful("other", service="shop", time=ago(clock, minutes=61)))
    store(context, doubtful("recent", time=ago(clock, minutes=59)))
    drain(notifier)
    assert (linked_ids(hook), len(hook.texts)) == (["recent"], 1)

    for _ in range(2):
        drain_when_quiet(notifier, clock)
    assert hook.texts[1:] == [
        f"*5 doubtful answers* since {first:%Y-%m-%d %H:%M} UTC, too late to post one by one\n"
        f"• 4 from `clinic`\n• 1 from `shop`\n<{PAGES}/queue|Review them>"
    ]
    assert total(context, "sidecar_notifications_total", outcome="summarised") == 5


def test_history_is_silent_but_an_outage_of_days_is_not(replica, hook, clock):
    context, notifier = replica()
    store(context, doubtful("from before the sidecar", time=ago(clock, days=2)))
    for day in range(5):
        store(context, sure(f"live {day}"))
        clock.advance(days=1)
    store(context, doubtful("imported", time=ago(clock, days=3)))
    store(context, doubtful("of a new service", service="shop", time=ago(clock, days=2)))
    drain_when_quiet(notifier, clock)
    assert hook.texts == []

    clock.advance(days=4)
    store(context, *(doubtful(f"held {days}", time=ago(clock, days=days)) for days in (3, 2, 6)))
    drain_when_quiet(notifier, clock)
    [text] = hook.texts
    assert text.startswith("*2 doubtful answers* since")


def test_a_backlog_that_never_ends_is_summed_up_each_hour(replica, hook, clock):
    context, notifier = replica(window="1h")
    for number in range(9):
        clock.advance(minutes=21)
        store(context, doubtful(f"a{number}", time=ago(clock, hours=2)))
        drain(notifier)
    assert [text.split("*")[1] for text in hook.texts] == ["4 doubtful answers"] * 2


def test_what_waited_through_a_long_outage_of_the_webhook_is_one_message(replica, hook, clock):
    context, notifier = replica()
    hook.respond = lambda body: (503, {})
    store(context, doubtful("late", time=ago(clock, hours=2)))
    for number in range(3):
        store(context, doubtful(f"a{number}"))
        clock.advance(minutes=40)
        drain(notifier)
    hook.respond = lambda body: (200, {})
    clock.advance(minutes=2)
    drain(notifier)
    [text] = hook.texts
    assert (text.startswith("*4 doubtful answers* since"), waiting(context)) == (True, 0)


def test_an_answer_counted_while_a_summary_is_sent_is_in_the_next(replica, hook, clock):
    context, notifier = replica()

    def count_another(body):
        if hook.requests == 1:
            store(context, doubtful("meanwhile", time=ago(clock, hours=2)))
        return 200, {}

    hook.respond = count_another
    store(context, *(doubtful(name, time=ago(clock, hours=2)) for name in "ab"))
    for _ in range(3):
        drain_when_quiet(notifier, clock)
    assert [text.split("*")[1] for text in hook.texts] == [
        "2 doubtful answers",
        "1 doubtful answer",
    ]


def test_on_the_topic_one_answer_of_the_usual_shape_stands_for_a_backlog(
    make_context, kafka, new_topic, cleanup, clock
):
    topic = new_topic()
    context = make_context(kafka=[kafka], topics={"flagged": topic})
    store(context, doubtful("recent"), *(doubtful(n, time=ago(clock, hours=2)) for n in "abc"))
    drain_when_quiet(cleanup.enter_context(closing(KafkaNotifier(context, lambda: PAGES))), clock)

    summary, recent = read_topic(kafka, topic)
    notice = json.loads(summary.value)
    assert notice.keys() - {"late"} == json.loads(recent.value).keys()
    assert summary.key.decode() == notice["id"] in "abc"
    assert (notice["late"]["count"], notice["late"]["services"]) == (3, {"clinic": 3})


@pytest.fixture
def with_findings(monkeypatch):
    """Flags an answer for a finding whose message repeats users' words."""
    kind = FindingKind("Wrong field", "{tool} gave {detail}.")
    signal = dataclasses.replace(SIGNALS["failed_calls"], findings={"wrong_field": kind})
    monkeypatch.setitem(SIGNAL_OF_FINDING, "wrong_field", signal)
    found = StoredFinding("wrong_field", 1, quote="for Ada", tool="lookup", detail="Grace")

    def flag(context, answer_id):
        store(context, sure(answer_id, session_id="s1", tags={"release": "r7"}))
        with context.transaction() as tx:
            [old] = answers.lock(tx.connection, [answer_id])
            verdict = replace(old.verdict, flagged=True, flag_reasons=("failed_calls",), doubt=0.93)
            assessment = replace(old.assessment, findings=(found,))
            new = replace(old, verdict=verdict, assessment=assessment)
            answers.save(tx.connection, [settle(tx, new)])

    return flag


@pytest.mark.parametrize(
    ("include_text", "message", "quote"),
    [(False, "Wrong field.", None), (True, "lookup gave Grace.", "for Ada")],
)
def test_findings_go_out_and_their_words_only_on_request(
    replica, hook, with_findings, include_text, message, quote
):
    context, notifier = replica(include_text=include_text)
    with_findings(context, "a1")
    assert not re.search("Ada|Grace|s1|r7", repr(all_rows(context)["outbox"]))
    drain(notifier)

    [body] = hook.bodies
    notice, [finding] = body["notice"], body["notice"]["findings"]
    assert (notice["doubt"], notice["session_id"], notice["tags"]) == (
        0.93,
        "s1",
        {"release": "r7"},
    )
    assert (finding["code"], finding["step"], finding["tool"]) == ("wrong_field", 1, "lookup")
    assert (finding["message"], finding["quote"]) == (message, quote)
    for shown in ("Doubt: 0.93.", f"(step 1): `{message}`", "Session: `s1` Tags: `release:r7`"):
        assert shown in body["text"]
    assert bool(re.search("Ada|Grace", json.dumps(body))) == include_text


@pytest.mark.slow
def test_text_that_is_removed_before_delivery_does_not_go_out(replica, hook, with_findings, clock):
    context, notifier = replica(include_text=True)
    with_findings(context, "a1")
    clock.advance(days=31)
    retention = Retention(context)
    while retention.step():
        pass
    drain(notifier)

    [body] = hook.bodies
    assert not re.search("Ada|Grace", json.dumps(body))
    assert not {"question", "answer"} & body["notice"].keys()
    assert body["notice"]["findings"][0]["message"] == "Wrong field."


def test_a_replica_without_the_settings_writes_for_those_that_have_them(
    replica, make_context, hook, clock
):
    bare = make_context()
    store(bare, doubtful("before"))
    _, notifier = replica()
    drain(notifier)
    clock.advance(days=2)
    store(bare, doubtful("during"))
    drain(notifier)
    assert linked_ids(hook) == ["during"]

    for answer_id in ("never tried", "after the webhook was retired"):
        clock.advance(hours=2)
        store(bare, doubtful(answer_id))
    assert waiting(bare) == 1

    drain_when_quiet(notifier, clock)
    assert hook.texts[-1].startswith("*2 doubtful answers* since")


def test_an_idle_notifier_writes_nothing_even_after_a_restart(replica, clock):
    context, notifier = replica()
    notifier.step()
    before = all_rows(context)
    clock.advance(days=1)
    notifier.step()
    replica()[1].step()
    assert all_rows(context) == before


def test_failures_are_retried_after_growing_pauses(replica, hook, clock):
    context, notifier = replica()
    hook.respond = lambda body: (503, {})
    store(context, doubtful("a1"))
    tried_at = []
    for second in range(200):
        notifier.step()
        if hook.requests > len(tried_at):
            tried_at.append(second)
        clock.advance(seconds=1.001)
    assert tried_at == [0, 1, 3, 7, 15, 31, 63, 123, 183]
    hook.respond = lambda body: (200, {})
    clock.advance(seconds=60)
    drain(notifier)
    assert linked_ids(hook) == ["a1"]


def test_retry_after_holds_back_every_replica(replica, hook, clock):
    (context, first), (_, second) = replica(), replica()
    hook.respond = lambda body: (429, {"Retry-After": "90"})
    store(context, doubtful("a1"))
    first.step()
    hook.respond = lambda body: (200, {})
    clock.advance(seconds=89)
    assert not second.step()
    clock.advance(seconds=2)
    drain(second)
    assert linked_ids(hook) == ["a1"]


def test_a_refused_message_goes_out_as_a_bare_link(replica, hook):
    context, notifier = replica()
    hook.respond = lambda body: (400 if "rude" in body["text"] else 200, {})
    store(context, doubtful("a1", service="rude"), doubtful("a2"))
    drain(notifier)
    assert linked_ids(hook) == ["a1", "a2"]


def test_a_refused_summary_goes_out_as_a_count_and_blocks_nothing(replica, hook):
    context, notifier = replica(max_messages=1)
    hook.respond = lambda body: (400 if "rude" in body["text"] else 200, {})
    store(context, doubtful("a1", service="rude"), doubtful("a2"))
    drain(notifier)
    assert hook.texts == [f"*Doubtful answers: 2*\n<{PAGES}/queue|Review them>"]


def test_the_excess_over_the_rate_limit_is_summed_up(replica, hook, clock):
    context, notifier = replica(max_messages=3)
    store(context, *(doubtful(f"a{n}", service=f"app{n % 2}") for n in range(9)))
    drain(notifier)
    assert linked_ids(hook) == ["a0", "a1"]
    assert hook.texts[2] == (
        "*7 more doubtful answers*, too many to post one by one\n"
        f"• 4 from `app0`\n• 3 from `app1`\n<{PAGES}/queue|Review them>"
    )
    store(context, doubtful("late"))
    drain(notifier)
    assert len(hook.texts) == 3
    clock.advance(seconds=60)
    drain(notifier)
    assert linked_ids(hook)[2:] == ["late"]


@pytest.mark.slow
def test_replicas_share_the_limit_and_account_for_every_answer(replica, hook, clock):
    replicas = [replica(max_messages=5) for _ in range(3)]

    def deliver(index):
        context, notifier = replicas[index]
        for number in range(15):
            store(context, doubtful(f"a{index}-{number}"))
            notifier.step()

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(deliver, range(3)))
    drain(replicas[0][1])
    assert len(hook.texts) == 5
    clock.advance(seconds=60)
    drain(replicas[0][1])
    assert len(set(linked_ids(hook))) == len(linked_ids(hook))
    assert len(linked_ids(hook)) + sum(summed_up(hook)) == 45


def test_a_turn_that_finds_nothing_left_uses_none_of_the_limit(replica, hook, monkeypatch):
    context, notifier = replica(max_messages=1)
    with monkeypatch.context() as late:
        late.setattr(outbox, "is_due", lambda *_: True)
        assert not notifier.step()
    store(context, doubtful("a1"))
    drain(notifier)
    assert linked_ids(hook) == ["a1"]


def test_a_stalled_replica_blocks_no_writes_and_loses_its_turn(replica, hook, clock):
    (context, stalled), (_, other) = replica(), replica()
    released = threading.Event()

    def stall_once(body):
        if hook.requests == 1:
            released.wait(30)
        return 200, {}

    hook.respond = stall_once
    store(context, doubtful("a1"))
    with ThreadPoolExecutor(1) as pool:
        stalling = pool.submit(stalled.step)
        eventually(lambda: hook.requests)
        store(context, doubtful("a2"))
        assert not other.step()
        clock.advance(seconds=31)
        drain(other)
        store(context, doubtful("a3"))
        released.set()
        stalling.result()
    drain(other)
    assert linked_ids(hook) == ["a1", "a2", "a1", "a3"]


def test_the_topic_gets_every_answer_while_the_webhook_is_down(
    make_context, hook, kafka, new_topic, cleanup
):
    topic = new_topic()
    notify = {"webhook_url": hook.url, "max_messages": 1}
    context = make_context(kafka=[kafka], topics={"flagged": topic}, notify=notify)
    store(context, *(doubtful(f"a{n}") for n in range(30)), sure("fine"))
    drain(cleanup.enter_context(closing(KafkaNotifier(context, lambda: PAGES))))
    messages = read_topic(kafka, topic)
    assert [message.key.decode() for message in messages] == [f"a{n}" for n in range(30)]
    notice = json.loads(messages[0].value)
    assert notice["url"] == f"{PAGES}/answers/a0"
    assert (notice["service"], notice["flag_reasons"]) == ("clinic", ["tool_entropy"])
    assert notice["scores"]["tool_entropy"] == pytest.approx(0.688, abs=1e-3)
    assert not {"question", "answer"} & set(notice)
    assert (waiting(context, "kafka"), waiting(context, "webhook")) == (0, 30)


@pytest.mark.slow
def test_the_webhook_works_while_kafka_is_down(replica, hook, cleanup, caplog):
    context, webhook = replica(kafka=[f"127.0.0.1:{free_port()}"], timeout="500ms")
    store(context, doubtful("a1"))
    cleanup.enter_context(closing(KafkaNotifier(context, lambda: PAGES))).step()
    assert "cannot write to the topic sidecar_flagged" in caplog.text
    drain(webhook)
    assert linked_ids(hook) == ["a1"]
    assert waiting(context, "kafka") == 1


@pytest.mark.parametrize("public_url", [None, f"{PAGES}/sidecar/"])
def test_a_running_service_links_to_its_pages_and_keeps_the_webhook_out_of_its_log(
    serve, hook, caplog, public_url
):
    caplog.set_level(logging.DEBUG)
    hook.respond = lambda body: (404 if hook.requests == 1 else 200, {})
    service = serve(notify={"webhook_url": hook.url}, public_url=public_url)
    httpx.post(f"{service.url}/v1/answers", json=doubtful("a1")).raise_for_status()
    [text] = eventually(lambda: hook.texts)
    assert f"<{(public_url or service.url).rstrip('/')}/answers/a1|" in text
    assert "the webhook answered 404; check [notify] webhook_url" in caplog.text
    assert SECRET_PATH not in caplog.text + repr(service.context.settings)
