import pytest

from sidecar.domain.chat import ChatRequest, Message, ToolCall, ToolDefinition
from sidecar.domain.errors import InvalidInputError
from sidecar.providers.local.template import Template
from tests.support.tiny_models import asking, byte_tokenizer

REQUEST = ChatRequest(
    (
        Message("system", "Be brief."),
        Message("user", "Weather in Köln?"),
        Message(
            "assistant",
            tool_calls=(ToolCall("sun", {"city": "Köln"}, "call_1"), ToolCall("rain", {}, "c2")),
        ),
        Message("tool", "9 hours", tool_call_id="call_1"),
        Message("tool", "3 mm", tool_call_id="c2"),
    ),
    tools=(ToolDefinition("sun", "Hours of sunshine."), ToolDefinition("rain")),
)


def template(each_message, start=""):
    loop = "{% for m in messages %}" + each_message + "{% endfor %}"
    return start + loop + "{% if add_generation_prompt %}<assistant>{% endif %}"


def refusing(condition):
    return "{% if " + condition + " %}{{ raise_exception('not supported') }}{% endif %}"


TEXT = "<{{ m.role }}>{{ m.content }}"
CALLS = "{% for c in m.tool_calls or [] %}[{{ c.function.name }}"
CALLS += "{{ c.function.arguments | tojson }}]{% endfor %}"
TOOLS = "{% for t in tools or [] %}({{ t.function.name }}:{{ t.function.description }}){% endfor %}"
TEMPLATES = {
    "whole": template(TEXT + CALLS, TOOLS),
    "ignores tools and calls": template(TEXT),
    "ignores the tool role": template("{% if m.role != 'tool' %}" + TEXT + CALLS + "{% endif %}"),
    "ignores the system": template("{% if m.role != 'system' %}" + TEXT + "{% endif %}"),
    "must alternate": template(refusing("(m.role == 'user') != (loop.index0 % 2 == 0)") + TEXT),
    "one call": template(refusing("(m.tool_calls or []) | length > 1") + TEXT + CALLS, TOOLS),
    "none": None,
}


def render(chat_template, request=REQUEST, encoder_decoder=False):
    return Template(byte_tokenizer(chat_template), encoder_decoder).render(request)


@pytest.mark.parametrize("name", TEMPLATES)
def test_no_part_of_a_request_is_dropped(name):
    text = render(TEMPLATES[name])
    parts = ["Be brief.", "Weather in Köln?", '{"city": "Köln"}', "9 hours", "3 mm"]
    assert [text.count(part) for part in [*parts, "Hours of sunshine."]] == [1] * 6
    assert sorted(parts, key=text.index) == parts


def test_a_template_that_knows_tools_is_left_to_write_them():
    assert render(TEMPLATES["whole"]) == (
        "(sun:Hours of sunshine.)(rain:)<system>Be brief.<user>Weather in Köln?"
        '<assistant>[sun{"city": "Köln"}][rain{}]<tool>9 hours<tool>3 mm<assistant>'
    )


def test_call_ids_suit_a_template_that_wants_nine_characters():
    strict = refusing("m.role == 'tool' and m.tool_call_id | length != 9")
    assert "<tool>9 hours" in render(template(strict + TEXT + CALLS, TOOLS))


def test_a_template_that_refuses_every_form_gives_its_reason():
    with pytest.raises(InvalidInputError, match="refuses the request: not supported"):
        render(template(refusing("true")))


def test_without_a_template_a_causal_model_gets_a_transcript_and_an_encoder_the_text():
    assert render(None, asking("Why?")) == "User: Why?\nAssistant:"
    assert render(None, asking("Why?"), encoder_decoder=True) == "Why?"


def test_a_call_opens_as_the_template_writes_it():
    whole = Template(byte_tokenizer(TEMPLATES["whole"]), encoder_decoder=False)
    assert whole.around_tool_name(asking("Hi")) == ("[", '{"argument": 1}]')
