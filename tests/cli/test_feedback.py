import httpx
import pytest
from typer.testing import CliRunner

from sidecar import sdk
from sidecar.cli.main import app
from sidecar.domain.errors import InvalidInputError


@pytest.fixture
def url(serve):
    url = serve().url
    records = [
        {"id": name, "question": "Q?", "answer": "A", "trace_id": "t1", "response_id": f"r-{name}"}
        for name in ("a1", "a2")
    ]
    httpx.post(f"{url}/v1/answers", json=records).raise_for_status()
    return url


def feedback(*arguments, sheet=None):
    return CliRunner().invoke(app, ["feedback", *arguments], sheet, catch_exceptions=False)


def stored(url, answer_id):
    answer = httpx.get(f"{url}/v1/answers/{answer_id}").json()
    return answer["label"], answer["true_label"]


def test_one_label_is_applied_pending_or_rejected(url):
    applied = feedback("r-a1", "incorrect", "--true-label", "B", "--url", url)
    assert (applied.exit_code, applied.stdout) == (0, "applied: answer a1\n")
    assert stored(url, "a1") == (False, "B")

    pending = feedback("later", "correct", "--url", url)
    assert (pending.exit_code, pending.stdout.partition(":")[0]) == (0, "pending")

    ambiguous = feedback("t1", "correct", "--url", url)
    assert ambiguous.exit_code == 1
    assert "a1" in ambiguous.stderr
    assert "a2" in ambiguous.stderr


def test_a_sheet_is_applied_and_every_row_that_did_not_count_is_named(url, tmp_path):
    path = tmp_path / "labels.csv"
    text = "Week 3\nID;Correct;True label\na1;TRUE\na2;0;B\nt1;yes\na3;maybe\na4;\na5;no\n"
    path.write_text(text, "utf-16")
    result = feedback("--file", str(path), "--url", url)
    assert (stored(url, "a1"), stored(url, "a2")) == ((True, None), (False, "B"))
    assert (result.exit_code, result.stdout) == (1, "2 applied, 1 pending, 2 rejected\n")
    assert all(f"line {line}: " in result.stderr for line in (5, 6, 7, 8))


def test_a_long_sheet_goes_in_batches_and_its_last_word_counts(url):
    rows = ["id,correct", "a1,yes", *(f"x{number},yes" for number in range(1000)), "a1,no"]
    result = feedback("--file", "-", "--url", url, sheet="\n".join(rows))
    assert (result.exit_code, result.stdout) == (0, "2 applied, 1000 pending, 0 rejected\n")
    assert stored(url, "a1") == (False, None)


@pytest.mark.parametrize(
    "arguments", [[], ["a1"], ["a1", "maybe"], ["a1", "correct", "--file", "f"]]
)
def test_wrong_usage_has_status_two(arguments):
    assert feedback(*arguments).exit_code == 2


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InvalidInputError, match=r"absent\.csv: No such file"):
        feedback("--file", str(tmp_path / "absent.csv"))


def test_a_step_a_category_and_a_conversation_from_the_command_line_and_the_sdk(url):
    turns = [{"id": name, "question": name, "answer": "A", "session_id": "7"} for name in "bc"]
    httpx.post(f"{url}/v1/answers", json=turns).raise_for_status()
    feedback("a1", "incorrect", "--step", "0", "--category", "made_up", "--url", url)
    sent = {"step": 4, "turns_ago": 1, "category": "other", "url": url, "timeout": 20}
    assert sdk.send_feedback(False, answer_id="a2", **sent) == "applied"
    said = [httpx.get(f"{url}/v1/feedback?answer_id={key}").json()[0] for key in ("a1", "a2")]
    assert [(each["step"], each["turns_ago"], each["category"]) for each in said] == [
        (0, 0, "made_up"),
        (4, 1, "other"),
    ]
    whole = feedback("--session", "7", "correct", "--url", url)
    assert (whole.stdout, stored(url, "b")[0]) == ("applied: a conversation of 2 turns\n", True)
    assert sdk.send_feedback(False, session_id=7, url=url, timeout=20) == "applied"
    assert httpx.get(f"{url}/v1/conversations/7").json()["correct"] is False
