import pytest

from sidecar.domain.chat import ChatRequest, Message, ToolDefinition
from sidecar.evidence.closed_sets import closed_options, outcomes_of
from sidecar.providers.model import ReplyProbabilities
from tests.support.assessing import IRIS, turn


def test_each_label_is_put_in_the_served_wording():
    options = closed_options(turn(answer="It is **Versicolor**."), IRIS)
    assert options["It is **Setosa**."] == "setosa"
    assert options["It is **Versicolor**."] == options["versicolor"] == "versicolor"


def test_a_label_inside_a_longer_one_is_not_taken_for_it():
    options = closed_options(turn(answer="This is not spam."), ("spam", "not spam"))
    assert (options["This is not spam."], options["This is spam."]) == ("not spam", "spam")


def test_yes_and_no_need_no_labels():
    options = closed_options(turn(answer="YES!"), ())
    assert (options["NO!"], options["Yes."]) == ("no", "yes")


def test_the_offered_tools_are_a_closed_set_for_a_router():
    request = ChatRequest((Message("user", "Q?"),), (ToolDefinition("pay"), ToolDefinition("ask")))
    options = closed_options(turn(answer='{"tool": "pay"}', request=request), ())
    assert options['{"tool": "ask"}'] == "ask"


@pytest.mark.parametrize(
    "answer", ["Setosa or versicolor.", "There is no such iris.", "Setosa. " + "And so on. " * 20]
)
def test_free_text_has_no_options(answer):
    assert closed_options(turn(answer=answer), IRIS) == {}


def test_spellings_add_up_and_must_hold_the_mass():
    options = {"Yes": "yes", "yes.": "yes", "No": "no"}
    odds = ReplyProbabilities({"Yes": 0.5, "yes.": 0.25, "No": 0.21})
    assert outcomes_of(odds, options, 0.95) == {"yes": 0.75, "no": 0.21}
    assert outcomes_of(odds, options, 0.97) is None
