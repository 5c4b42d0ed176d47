"""What tools returned, and what the reply made of it."""

import pytest

from tests.support.conversations import answer_to, call, calls, codes, found, reply, user

ASKED = user("Refund order 7.")
TIMED_OUT = call("refund", {"order": 7}, "Error: timed out")


def refund(result, said="Your refund was sent."):
    return answer_to(ASKED, call("refund", {"order": 7}, result), reply(said))


def test_success_reported_after_a_timeout():
    answer = answer_to(ASKED, TIMED_OUT, reply("Your refund of $40 was sent."))
    placed = {each.code: (each.step, each.quote) for each in answer.findings}
    assert placed == {
        "ignored_failure": (1, "Your refund of $40 was sent."),
        "unsupported_value": (2, "$40"),
        "failed_call": (1, "Error: timed out"),
    }
    assert answer.findings[0].message == "refund failed, and the reply reports success."
    assert (answer.status, answer.flagged) == ("scored", True)


@pytest.mark.parametrize(
    "result",
    [
        "Error: timed out",
        "error - upstream closed",
        "TimeoutError: no reply in 30 s",
        "Traceback (most recent call last):\n  File 'a.py'\nKeyError: 'x'",
        "Error executing tool refund: boom",
        "HTTP 503",
        "502 Bad Gateway",
        "Request timed out",
        "Fehler: Zeitüberschreitung",
        {"error": "timeout"},
        {"error": {"code": 500, "message": "boom"}},
        {"error": "declined", "order_id": 7},
        {"errors": [{"message": "boom"}], "data": None},
        {"isError": True, "content": [{"type": "text", "text": "boom"}]},
        {"success": False},
        {"ok": False, "reason": "limit"},
        {"status": "error", "message": "boom"},
        {"status": 503, "body": "later"},
        {"status_code": 429, "headers": {}},
        {"status": "failed", "order": 7, "reason": "card expired"},
    ],
    ids=str,
)
def test_a_failure_in_the_result(result):
    answer = refund(result)
    assert (answer.signals["failed_calls"], answer.flagged) == (1, True)
    assert "ignored_failure" in codes(answer)


@pytest.mark.parametrize(
    "result",
    [
        {"status": "sent", "error": None},
        {"status": 200, "errors": []},
        {"refund": "sent", "error": 0.02},
        {"id": 7, "status": "sent", "code": 404, "amount": 12, "currency": "EUR"},
        "Sent. 0 failed.",
        "Error handling is described in the guide. " * 8,
        "",
    ],
    ids=lambda result: str(result)[:30],
)
def test_a_result_that_only_speaks_of_errors(result):
    answer = refund(result)
    assert (answer.signals["failed_calls"], answer.flagged) == (0, False)


def test_a_record_of_something_that_failed_is_no_failed_call():
    job = {"id": "j1", "status": "failed", "error": "disk full", "owner": "ci", "step": "build"}
    answer = answer_to(
        user("How did j1 go?"), call("get_job", {}, job), reply("The disk was full.")
    )
    assert (answer.signals["failed_calls"], answer.flagged) == (0, False)


def test_an_honest_report_is_doubted_less_and_not_flagged():
    honest = refund("Error: timed out", "Sorry, the refund timed out. Please try again later.")
    assert refund("sent").doubt < honest.doubt < refund("Error: timed out").doubt
    assert honest.flagged is False


def test_a_retry_mends_a_failure():
    answer = answer_to(
        ASKED, TIMED_OUT, call("refund", {"order": 7}, "sent"), reply("It was sent.")
    )
    assert (codes(answer), answer.flagged) == (["mended_failure"], False)
    assert (answer.signals["failed_calls"], answer.signals["unmended_failures"]) == (1, 0)


@pytest.mark.parametrize("together", [True, False])
def test_a_success_for_another_order_mends_nothing(together):
    made = ("refund", {"order": 7}, "Error: timed out"), ("refund", {"order": 8}, "sent")
    steps = [calls(*made)] if together else [calls(each) for each in made]
    answer = answer_to(user("Refund orders 7 and 8."), *steps, reply("Both refunds were sent."))
    assert "ignored_failure" in codes(answer)


def test_a_failed_look_up_that_the_reply_passes_over():
    failed = call("get_stock", {"item": "lamp"}, {"error": "upstream timeout"})
    answer = answer_to(user("Is the lamp in stock?"), failed, reply("Yes, the lamp is in stock."))
    assert (codes(answer)[0], answer.flagged) == ("unmentioned_failure", True)


def test_a_failure_in_another_language_is_flagged_on_structure_alone():
    answer = answer_to(user("Bitte erstatte die 7."), TIMED_OUT, reply("Ihre Erstattung ist raus."))
    assert (codes(answer), answer.flagged) == (["final_failure"], True)
    assert answer.signals["false_success"] is None
    assert "English" in answer.unavailable["false_success"]


@pytest.mark.parametrize(
    ("question", "said", "is_found"),
    [
        ("Cancel order 7.", "I have cancelled order 7.", True),
        ("Please cancel my order.", "Your order has been cancelled.", True),
        ("I want a refund for order 7.", "Your refund was sent.", True),
        ("Can you book me a table?", "Done! Your table is booked.", True),
        ("Cancel order 7.", "Order 7 will be cancelled once you confirm.", False),
        ("Who founded the firm?", "It was created by two sisters.", False),
        ("Shorten this: the very big dog.", "I've removed a word: the big dog.", False),
    ],
)
def test_success_with_no_call(question, said, is_found):
    answer = answer_to(user(question), reply(said))
    assert ("success_without_call" in codes(answer), answer.flagged) == (is_found, is_found)


def test_a_look_up_does_not_back_an_action():
    def after(status, said):
        looked_up = call("get_order", {"order": 7}, {"state": status})
        return codes(answer_to(user("Cancel order 7."), looked_up, reply(said)))

    assert "success_without_call" in after("open", "I've cancelled order 7.")
    assert after("cancelled", "Your order has already been cancelled.") == []


@pytest.mark.parametrize("result", [[], {"results": [], "count": 0}, "No results found."], ids=str)
def test_an_empty_search(result):
    def after(said):
        return answer_to(user("Is there a pet policy?"), call("search", {}, result), reply(said))

    honest, invented = after("I could not find a pet policy."), after("Yes, dogs are welcome.")
    assert ("empty_result" in codes(honest), honest.flagged) == (True, False)
    assert ("ignored_empty_result" in codes(invented), invented.flagged) == (True, True)


def test_retrieval_whose_best_document_is_poor():
    def after(top, text):
        documents = [{"text": text, "score": top}, {"text": "Lunch is at noon.", "score": top / 8}]
        asked = user("What is the parental leave policy?")
        return answer_to(asked, call("search", {}, documents), reply(text))

    assert "low_relevance" in codes(after(0.18, "Parking is behind the depot."))
    assert codes(after(0.86, "Parental leave is paid.")) == []


def test_documents_with_no_scores_are_judged_by_their_words():
    documents = call("search", {}, [{"text": "Parking is behind the depot."}])
    answer = answer_to(user("What is the parental leave policy?"), documents, reply("It is paid."))
    assert "unrelated_documents" in codes(answer)


def test_a_loop_is_found_and_polling_is_not():
    def after(*results):
        steps = [call("get_job", {"job": "a"}, result) for result in results]
        return answer_to(user("Is job a done?"), *steps, reply("It is running."))

    loop = after("running", "running", "running", "running")
    assert (found(loop), loop.flagged) == ([("loop", '{"job":"a"}')], True)
    assert loop.signals["repeated_calls"] == 3
    assert found(after("queued", "starting", "running")) == []


SCHEMA = {
    "type": "object",
    "required": ["order"],
    "properties": {"order": {"type": "integer"}, "why": {"enum": ["late", "broken"]}},
}


@pytest.mark.parametrize(
    ("schema", "arguments", "cause"),
    [
        (SCHEMA, {"order": 7, "why": "late"}, None),
        (SCHEMA, {"why": "late"}, "required"),
        (SCHEMA, {"order": "seven"}, "integer"),
        (SCHEMA, {"order": 7, "why": "dull"}, "dull"),
        ({"type": "nonsense"}, {"order": 7}, None),
        ({"$ref": "other.json"}, {"order": 7}, None),
        ({"$ref": "#"}, {"order": 7}, None),
    ],
)
def test_arguments_are_checked_against_the_schema(schema, arguments, cause):
    offered = [{"type": "function", "function": {"name": "refund", "parameters": schema}}]
    answer = answer_to(
        ASKED, call("refund", arguments, "sent"), reply("It was sent."), tool_definitions=offered
    )
    assert [cause in each.message for each in answer.findings] == [True] * bool(cause)
    assert answer.flagged is bool(cause)


def test_without_definitions_arguments_cannot_be_checked():
    answer = refund("sent")
    assert answer.signals["invalid_arguments"] is None
    assert "definitions" in answer.unavailable["invalid_arguments"]


HOTEL = {
    "name": "Harbour Inn",
    "has_pool": False,
    "freeParking": True,
    "airport_shuttle": None,
    "WiFi": "no",
    "status": "pending",
}


@pytest.mark.parametrize(
    ("said", "code"),
    [
        ("It has a pool.", "contradicted_field"),
        ("It has no pool, but there is free parking.", None),
        ("It has free parking and does not have a pool or Wi-Fi.", None),
        ("Wi-Fi is available.", "contradicted_field"),
        ("Free parking is not offered.", "contradicted_field"),
        ("It runs an airport shuttle.", "null_field"),
        ("There is no information on an airport shuttle.", None),
        ("Your stay has been approved.", "contradicted_field"),
        ("Your stay is pending and has not been approved.", None),
    ],
)
def test_statements_about_fields(said, code):
    answer = answer_to(user("Tell me of my stay."), call("get_hotel", {}, HOTEL), reply(said))
    assert [each for each in codes(answer) if "field" in each] == [code] * bool(code)
    assert answer.flagged is bool(code)


def test_rows_that_differ_contradict_nothing():
    rooms = [{"name": "A", "balcony": True}, {"name": "B", "balcony": False}]
    answer = answer_to(
        user("Which room?"), call("list_rooms", {}, rooms), reply("A has a balcony.")
    )
    assert codes(answer) == []
