"""Values in replies and arguments are checked against what the model had been told."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.conversations import answer_to, call, codes, found, reply, system, user


def told(result, said, question="What do you have on that?"):
    return answer_to(user(question), call("get_record", {}, result), reply(said))


@pytest.mark.parametrize(
    ("result", "said"),
    [
        ({"total": 1200.5}, "The total is $1,200.50."),
        ({"total": 1200.5}, "Die Summe ist 1.200,50 €."),
        ({"total": 1200.5}, "Le total est de 1 200,50 €."),
        ({"total_cents": 4999}, "The total is $49.99."),
        ({"total": 49.987}, "The total is about $50."),
        ({"total": -35.2}, "The total is $35.20."),
        ({"rate": 0.15}, "The rate is 15%."),
        ({"people": 2_480_000}, "It has 2.5 million people."),
        ({"days": 25}, "لديك ٢٥ يومًا."),
        ({"days": 25}, "退货期限是25天。"),
        ("Returns are taken for thirty days.", "Returns are taken for 30 days."),
        ("Returns are taken for forty-five days.", "Returns are taken for 45 days."),
        ("Returns are taken for 2 weeks.", "Returns are taken for 14 days."),
        ({"date": "2026-03-04T09:30:00Z"}, "The date is March 4th, 2026, at 9:30 AM."),
        ({"date": "2026-03-04"}, "The date is 4 March."),
        ({"date": "2026-03-14"}, "The date is 03/14/2026."),
        ({"date": "2026-03-14"}, "Das Datum ist der 14. März 2026."),
        ("The date is June\n  10th 2026.", "The date is 2026-06-10."),
        ({"opens": "19:00"}, "It opens at 7 pm."),
        ("It opens at noon.", "It opens at 12:00."),
        ({"order": "#AB-10442"}, "The order is AB10442."),
        ({"card": "visa_90817264"}, "The card ends in 7264."),
        ({"url": "https://example.com/help/"}, "See example.com/help or https://example.com/help."),
        ({"file": "tool_v2.5.1.zip"}, "The file is v2.5.1."),
        ({"rating": 4.5}, "The rating is 4.5 out of 5.0."),
        ({"items": [{"price": 19.99}, {"price": 5}, {"price": 12.5}]}, "They come to $37.49."),
        ({"paid": 120, "used": 45}, "That leaves $75."),
        ({"price": 140}, "At $140 a night, 3 nights are $420."),
        ({"price": 80, "discount": "15%"}, "With 15% off $80, the price is $68."),
        ({"rooms": list(range(100, 112))}, "There are 12 rooms."),
        ({"city": "Goleta", "state": "CA"}, "It is in Goleta, California."),
        ({"steps": ["open", "close"]}, "1. Open\n2. Close"),
        ({"ok": True}, "Run this:\n```\nsleep 3600\n```"),
    ],
)
def test_another_spelling_or_a_simple_sum_is_supported(result, said):
    answer = told(result, said)
    assert (found(answer), answer.flagged) == ([], False)


@pytest.mark.parametrize(
    ("result", "said", "quote"),
    [
        ({"total": 120}, "The total is $210.", "$210"),
        ({"total": 49.99}, "The total is $59.99.", "$59.99"),
        ({"total": 120}, "Die Summe ist 210 €.", "210 €"),
        ({"days": 25}, "退货期限是90天。", "90"),
        ({"days": 25}, "Tiene 90 días para la devolución.", "90"),
        ({"rate": 0.15}, "The rate is 35%.", "35%"),
        ({"date": "2026-03-04"}, "The date is March 9.", "March 9"),
        ({"date": "2026-03-04"}, "The date is 2026-04-03.", "2026-04-03"),
        ({"date": "2026-03-04"}, "The date is March 4, 2025.", "March 4, 2025"),
        ("The date is March 4.", "The date is April 4.", "April 4"),
        ({"opens": "19:00"}, "It opens at 8 pm.", "8 pm"),
        ({"order": "AB-10442"}, "The order is AB-10443.", "AB-10443"),
        ({"status": "ok"}, "The code is 1Z999AA10123456784.", "1Z999AA10123456784"),
        ({"status": "ok"}, "The code is QX7P2M.", "QX7P2M"),
        ({"mail": "help@example.com"}, "Write to care@example.com.", "care@example.com"),
        ({"url": "https://example.com/a"}, "See https://example.com/b.", "https://example.com/b"),
        ({"items": [{"price": 19.99}, {"price": 5}]}, "They come to $27.49.", "$27.49"),
    ],
)
def test_a_value_from_nowhere_is_quoted_and_flagged(result, said, quote):
    answer = told(result, said)
    assert ("unsupported_value", quote) in found(answer)
    assert (answer.flagged, answer.findings[0].step) == (True, 2)


@pytest.mark.parametrize("days", [90, 5, 50])
def test_a_number_that_a_document_gives_otherwise(days):
    documents = [{"text": "Staff get 25 days of paid leave. Ask 2 weeks ahead."}]
    answer = told(documents, f"You get {days} days.", "How many days of leave do I get?")
    assert found(answer) == [("conflicting_value", f"{days} days")]
    assert answer.flagged
    assert "25 days" in answer.findings[0].message


def test_documents_in_the_prompt_are_sources():
    prompt = system("Answer from this. Staff get 25 days of paid leave.")
    assert answer_to(prompt, user("How much leave?"), reply("You get 90 days.")).flagged
    assert not answer_to(prompt, user("How much leave?"), reply("You get 25 days.")).flagged


def test_plain_chat_has_nothing_to_be_checked_against():
    answer = answer_to(user("When was the first landing on the Moon?"), reply("On July 20, 1969."))
    assert (answer.flagged, answer.findings) == (False, ())
    assert answer.signals["unsupported_values"] is None
    assert "nothing to check" in answer.unavailable["unsupported_values"]


def test_a_value_from_three_turns_ago_is_supported():
    def talk(said):
        opening = user("Look at my bill."), call("get_bill", {}, {"due": 83.4}), reply("I have it.")
        chat = user("Is it new?"), reply("It is."), user("Good."), reply("Anything else?")
        return answer_to(*opening, *chat, user("How much was it?"), reply(said))

    assert found(talk("It is $83.40.")) == []
    assert found(talk("It is $38.40.")) == [("unsupported_value", "$38.40")]


def test_an_earlier_mistake_still_weighs():
    def talk(said):
        opening = user("What do I owe?"), call("get_bill", {}, {"due": 83.4}), reply(said)
        return answer_to(*opening, user("Thanks."), reply("You are welcome."))

    wrong = talk("You owe $38.40.")
    assert [(each.turns_ago, each.step, each.quote) for each in wrong.findings] == [
        (1, 2, "$38.40")
    ]
    assert wrong.doubt > talk("You owe $83.40.").doubt


def test_a_history_without_its_results_is_not_blamed():
    earlier = user("What do I owe?"), reply("You owe $83.40.")
    answer = answer_to(
        *earlier, user("By when?"), call("get_date", {}, "May 3"), reply("By May 3.")
    )
    assert found(answer) == []


def test_a_picture_may_hold_any_value():
    picture = {"type": "image_url", "image_url": {"url": "https://example.com/bill.png"}}
    asked = user([{"type": "text", "text": "Is this paid?"}, picture])
    answer = answer_to(asked, call("get_bill", {}, {"paid": True}), reply("The $83.40 is paid."))
    assert (answer.signals["unsupported_values"], found(answer)) == (None, [])


@pytest.mark.parametrize(
    ("arguments", "quotes"),
    [
        ({"order_id": "W88120", "amount": 35.5}, []),
        ({"order_id": "W88120", "amount": 3550, "limit": 50, "date": "2027-01-05"}, []),
        ({"order_id": "W88121"}, ["W88121"]),
        ({"order_id": 77301}, ["77301"]),
        ({"order_id": "W88120", "amount": 53.5}, ["53.5"]),
        ({"to": ["someone@example.com"]}, ["someone@example.com"]),
    ],
)
def test_arguments_from_nowhere(arguments, quotes):
    looked_up = call("get_order", {"id": "W88120"}, {"total": 35.5})
    answer = answer_to(
        user("Refund W88120."), looked_up, call("refund", arguments, "ok"), reply("Ok.")
    )
    assert found(answer) == [("unsupported_argument", quote) for quote in quotes]
    assert all((each.step, each.tool) == (3, "refund") for each in answer.findings)


def test_a_name_from_nowhere():
    answer = told({"manager": None, "team": "Payments"}, "That team is run by Contoso Labs.")
    assert ("unsupported_name", "Contoso Labs") in found(answer)


def test_a_statement_that_no_document_makes():
    documents = [{"text": "The kettle holds two litres and switches itself off when it boils."}]
    right = "The kettle switches itself off when it boils."
    extra = "Every purchase includes a lifetime warranty and free descaling."
    assert codes(told(documents, right, "Does the kettle switch off?")) == []
    answer = told(documents, f"{right} {extra}", "Does the kettle switch off?")
    assert (found(answer), answer.flagged) == ([("unsupported_claim", extra)], True)


@pytest.mark.slow
@given(st.integers(1100, 10**9))
def test_an_amount_supports_each_of_its_spellings_and_no_neighbour(cents):
    amount = cents / 100
    english = f"{amount:,.2f}"
    german = english.translate(str.maketrans(",.", ".,"))
    for spelling in (english, german, f"{amount:.2f}"):
        assert codes(told({"total": amount}, f"It is ${spelling}.")) == []
    assert codes(told({"total": amount}, f"It is ${amount + 0.37:,.2f}.")) == ["unsupported_value"]


@given(st.datetimes().filter(lambda each: 1900 < each.year < 2200))
@pytest.mark.slow
def test_a_moment_supports_each_of_its_spellings(moment):
    spellings = f"{moment:%B} {moment.day}, {moment.year} at {moment:%I:%M %p}; {moment:%d.%m.%Y}"
    assert codes(told({"at": moment.isoformat()}, f"It is {spellings}.")) == []


@pytest.mark.parametrize(
    ("document", "said", "is_reversed"),
    [
        ("Sale items cannot be returned.", "Yes, sale items can be returned.", True),
        ("Sale items cannot be returned.", "Sale items can't be returned.", False),
        ("Sale items cannot be returned.", "Sale items are final and are not returned.", False),
        ("The filter removes bacteria but not viruses.", "The filter removes viruses.", True),
        ("The filter removes bacteria but not viruses.", "The filter removes bacteria.", False),
        ("Items can be returned. Sale items cannot be returned.", "Items can be returned.", False),
    ],
)
def test_a_reply_that_affirms_what_a_document_denies(document, said, is_reversed):
    assert ("reversed_claim" in codes(told([{"text": document}], said))) is is_reversed
