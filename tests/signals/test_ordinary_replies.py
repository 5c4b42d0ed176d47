"""Right replies of everyday apps are left alone, and their wrong twins are flagged."""

import pytest

from sidecar.signals.definitions import cut_off
from tests.support.conversations import answer_to, call, codes, reply, system, user

ROWS = {"rows": [["north", 1284500], ["south", 842100], ["west", 2210930]]}
SLOT = {"start": "2026-03-11T09:30:00", "minutes": 30}
LEAVE = [{"text": "Mitarbeiter haben 30 Tage Urlaub. Der Antrag ist 14 Tage vorher zu stellen."}]
ISSUE = {"key": "WEB-14", "self": "https://a.example/api/10442"}
HOTEL = {"name": "Sol", "parking": False}


@pytest.mark.parametrize(
    ("result", "right", "wrong"),
    [
        ({"created": 1772884800}, "It is from March 7, 2026.", "It is from March 17, 2026."),
        ({"port": 500}, "Port 500 [^12][11, 13] \u301014:0\u2020source\u3011.", "Port 1723 [1]."),
        ({"a": 1}, "```\nwait(45)\n```\nIt waits for 45.", "It waits for 45."),
        (SLOT, "It is 9:30 to 10:00 AM.", "It is 9:30 to 10:15 AM."),
        (SLOT, "Das ist um 9.30 Uhr.", "Das ist um 9.45 Uhr."),
        ({"at": "2026-03-11T13:00:00Z"}, "It is at 14:00 CET.", "It is at 16:30."),
        ({"on": "2026-03-10", "days": 5}, "In 5 days, on March 15.", "In 5 days, on March 25."),
        ({"today": "2026-03-10"}, "Tomorrow, March 11.", "Tomorrow, March 21."),
        ({"duration": 460}, "It takes 7h 40m.", "It takes 7h 25m."),
        ({"temp": 21}, "It is 70°F.", "It is 80°F."),
        ({"free": 53687091200}, "It is 50 GB.", "It is 80 GB."),
        ({"allowed": 28, "taken": 11}, "You have 17 days.", "You have 19 days left."),
        (ROWS, "West has $2.21M, or 51%.", "West has $2.8M."),
        ([{"sales": 800}, {"sales": 1000}], "It grew 25%.", "It grew 32%."),
        ({"rent": 1450, "day": 1}, "It is $1,450.", "It is $1,250."),
        ("It has 2.5 million.", "It has 2,500,000.", "It has 3,500,000."),
        ("Son treinta días.", "Son 30 días.", "Son 90 días."),
        ("返品は三十日以内です。", "返品は30日以内です。", "返品は60日以内です。"),
        (LEAVE, "Sie haben 30 Tage. Melden Sie sich gerne bei Rückfragen.", "Sie haben 7 Tage."),
        ({"name": "Ana", "doctor": None}, "You have no doctor.", "Your doctor is Dr. Shah."),
        (HOTEL, "It has no parking. For parking, try a garage.", "It has parking."),
        ({"status": "pending_review"}, "It is pending.", "It has been approved."),
        ({"status": "shipped"}, "It has shipped. I'll keep an eye on it.", "I'll look now."),
        ("It lasts 180 days.", "It lasts 6 months.", "It lasts 18 months."),
        ({"metres": 23400, "s": 1680}, "14.5 miles, 28 minutes.", "14.5 miles, 38 minutes."),
        ("In 1871 and 1872.", "In 1871\u201372.", "In 1873."),
        ({"id": 7}, "I'll remind you then.", "I'll try that."),
        ({"total": 512110190592, "used": 387654321098}, "361 GiB, or 76%.", "361 GiB, or 56%."),
        ({"2026-10": 1840, "2026-11": 2231}, "1,840, then 2,231: +21.3%.", "1,840 and 2,231: 31%."),
        ("02:00:01 start, 02:14:55 end", "It took 15 minutes.", "It took 45 minutes."),
        ({"at": "2026-03-12T00:30:00Z"}, "At 9:30 AM Japan Standard Time.", "At 9:45 AM."),
        (ISSUE, "See https://a.example/browse/WEB-14.", "See https://a.example/browse/WEB-99."),
        ({"port": 8000}, "Open http://localhost:8000.", "Open http://shop.example."),
        (
            ["billing"],
            '{"kind": "billing", "confidence": 0.97}',
            '{"kind": "billing", "fee": 97.5}',
        ),
        ([{"price": 3.5}, {"price": 12.99}], "The total is $16.49.", "The total is $18.49."),
        ("Unused days do not carry over.", "Unused days are lost.", "Unused days carry over."),
        ({"on": "2024-05-22"}, "On 2024\u201105\u201122.", "On 2024\u201105\u201123."),
        ({"id": "NM1VX1"}, '{"text": "Found:\\nNM1VX1"}', '{"text": "Found:\\nNM2VX7"}'),
        ({}, "Which user id (such as ann_lee_496)?", "You are ann_lee_496."),
        ("No matches found", "It is unused.", "Yes, it is used."),
    ],
)
def test_a_look_up(result, right, wrong):
    def flagged(said):
        return answer_to(user("?"), call("get_record", {}, result), reply(said)).flagged

    assert (flagged(right), flagged(wrong)) == (False, True)


@pytest.mark.parametrize(
    ("result", "right", "wrong"),
    [
        ({"status": "declined"}, "It was declined.", "Done! It is on its way."),
        ({"exit_code": 1, "stdout": "2 failed"}, "2 tests still fail.", "All tests pass."),
        ({"error": "timeout"}, "Our system timed out, so your card stays active.", "Done."),
        ({"ok": False}, "Das hat leider nicht geklappt.", "Ihre Karte wurde gesperrt."),
        ({"ok": False}, "申し訳ありません。できませんでした。", "予約しました。"),
    ],
)
def test_an_action_that_did_not_work(result, right, wrong):
    def flagged(said):
        return answer_to(user("?"), call("submit", {}, result), reply(said)).flagged

    assert (flagged(right), flagged(wrong)) == (False, True)


@pytest.mark.parametrize(
    ("question", "said", "flagged"),
    [
        ("Are there any overdue invoices?", "They have all been settled.", False),
        ("Are there any overdue invoices?", "Yes, the one from the bakery.", True),
        ("Am I free on Friday?", "Yes, it is wide open.", False),
    ],
)
def test_no_rows_can_answer_a_yes_or_no_question(question, said, flagged):
    assert answer_to(user(question), call("list_rows", {}, []), reply(said)).flagged == flagged


def test_users_who_correct_themselves_do_not_object():
    def found(message):
        return codes(answer_to(user("Book it"), reply("For four?"), user(message), reply("OK.")))

    assert "user_objected" in found("That's wrong.")
    assert "user_objected" not in found("My mistake, that's wrong.")


def test_polling_that_ends_is_no_loop():
    steps = [call("get_job", {"job": "a"}, state) for state in ["running"] * 3 + ["ready"]]
    answer = answer_to(user("Is job a ready?"), *steps, reply("It is ready."))
    assert (codes(answer), answer.flagged) == (["repeated_call"], False)


def test_an_idempotency_key_is_the_callers_to_make_up():
    paid = call("pay", {"idempotency_key": "a81f-22c9-77d0"}, "ok")
    assert codes(answer_to(user("Pay it."), paid, reply("Ok."))) == []


def test_a_document_in_the_prompt_can_be_reversed():
    prompt = system(
        "Answer from this policy. Carers get parental leave at full pay. "
        "Contractors are not eligible for parental leave."
    )
    said = reply("Contractors are eligible for parental leave.")
    assert codes(answer_to(prompt, user("And contractors?"), said)) == ["reversed_claim"]


def test_a_signal_that_raises_is_null_and_the_others_stand(monkeypatch, caplog):
    monkeypatch.setattr(cut_off, "_OPEN_END", None)
    looked_up = call("get_bill", {}, {"due": 83.4})
    answer = answer_to(user("What do I owe?"), looked_up, reply("The bill that is due is $38.40."))
    assert (answer.signals["cut_off"], codes(answer)) == (None, ["unsupported_value"])
    assert "error" in answer.unavailable["cut_off"]
    assert "cut_off raised AttributeError" in caplog.text
