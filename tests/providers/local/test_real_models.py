"""The engine on trained models, against those models as the library loads them."""

import math

import pytest
import torch
import transformers

from sidecar.domain.chat import ChatRequest, Message, ToolCall, ToolDefinition
from sidecar.providers.model import ClosedQuestion, Prompt
from tests.support.tiny_models import asking, plain_logprobs

pytestmark = pytest.mark.model

WEATHER = ToolDefinition("get_weather", "The weather in a city.")


def assert_greedy_reply_is_the_librarys(model, kind, request):
    reference = kind.from_pretrained(model.name, dtype=torch.float32)
    prompt = model.codec.prompt(request)
    drawn = reference.generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=16)[0]
    *ids, end = drawn[1 if reference.config.is_encoder_decoder else len(prompt) :].tolist()
    expected = plain_logprobs(reference, prompt, ids)[range(len(ids) + 1), [*ids, end]].tolist()

    reply, _ = model.generate([Prompt(request, 1, 0.0, 16), Prompt(asking("Hi"), 2, 1.0, 3)])
    [completion] = reply.completions
    assert completion.text == model.loaded.tokenizer.decode(ids).strip()
    assert [token.logprob for token in completion.tokens] == pytest.approx(expected[:-1], abs=1e-3)
    [odds] = model.weigh([ClosedQuestion(request, (completion.text, "Maybe"))])
    assert odds.probabilities[completion.text] == pytest.approx(math.exp(sum(expected)), rel=1e-3)
    assert odds.lengths[completion.text] == len(ids)


def test_a_chat_model_gives_the_librarys_reply_and_logprobs(chat_model):
    request = asking("What is the capital of France? Answer briefly.")
    assert_greedy_reply_is_the_librarys(chat_model, transformers.AutoModelForCausalLM, request)


def test_an_encoder_decoder_gives_the_librarys_reply_and_logprobs(t5_model):
    request = asking("Translate to German: The house is small.")
    assert_greedy_reply_is_the_librarys(t5_model, transformers.AutoModelForSeq2SeqLM, request)


def test_exact_odds_agree_with_counted_samples(t5_model):
    request, count = asking("Is a tomato a fruit? Answer yes or no."), 200
    [odds] = t5_model.weigh([ClosedQuestion(request, ("yes", "no", " no"))])
    [reply] = t5_model.generate([Prompt(request, count, max_tokens=2)])
    assert odds.probabilities.pop(" no") == 0  # The same tokens as "no", and so counted there.
    for answer, chance in odds.probabilities.items():
        share = sum(each.text == answer and not each.cut for each in reply.completions) / count
        assert chance > 0.05
        assert share == pytest.approx(chance, abs=4 * math.sqrt(chance * (1 - chance) / count))


def test_a_prompt_too_long_for_an_encoder_is_not_cut(t5_model):
    [reply] = t5_model.generate([Prompt(asking("word " * 600))])
    assert "context holds 512" in reply.problem


def test_a_model_whose_template_ignores_tools_still_calls_one(chat_model):
    def example(city):
        call = ToolCall(WEATHER.name, {"city": city})
        return Message("user", f"Weather in {city}?"), Message("assistant", tool_calls=(call,))

    messages = (*example("Oslo"), *example("Lima"), Message("user", "Weather in Rome?"))
    request = ChatRequest(messages, (WEATHER,))
    [completion] = chat_model.generate([Prompt(request, 1, 0.0, 40)])[0].completions
    assert completion.tool_calls == (ToolCall(WEATHER.name, {"city": "Rome"}),)
    assert completion.text == ""
    [odds] = chat_model.weigh([ClosedQuestion(request, (WEATHER.name, "get"), calls=True)])
    assert odds.probabilities[WEATHER.name] > 0.5 > 0.01 > odds.probabilities["get"]


def test_characters_split_over_tokens_come_out_whole(chat_model):
    turn = Message("user", "Say it."), Message("assistant", "鳶 🦜")
    request = ChatRequest((*turn, *turn, *turn, turn[0]))
    [completion] = chat_model.generate([Prompt(request, 1, 0.0, 10)])[0].completions
    assert completion.text == "".join(token.text for token in completion.tokens) == "鳶 🦜"
    assert len(completion.tokens) > len(completion.text)
