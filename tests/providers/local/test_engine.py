import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chisquare

from sidecar.domain.chat import ChatRequest, Message, ToolDefinition
from sidecar.domain.errors import UnavailableError
from sidecar.providers.local import attention, resources
from sidecar.providers.local.tree import BatchLimits
from sidecar.providers.model import ClosedQuestion, Prompt
from tests.support.tiny_models import END, Tiny, asking

CRAMPED = BatchLimits(rows=5, prompt_tokens=12, pass_tokens=7, batch_tokens=60, cache_tokens=24)
HELLO = asking("Hello there")


@pytest.fixture
def tiny():
    return Tiny()


@pytest.fixture(scope="module")
def cramped():
    return Tiny(limits=CRAMPED)


def texts(reply):
    return [completion.text for completion in reply.completions]


def fail_above(tiny, rows, error):
    """Run out of memory whenever more rows than this are decoded together."""
    start = tiny.model.reader.start

    def limited(prompts, room):
        if room > rows * 6:
            raise error
        return start(prompts, room)

    tiny.model.reader.start = limited


@settings(max_examples=25)
@given(st.lists(st.tuples(st.text("ab", max_size=30), st.integers(1, 3)), min_size=1, max_size=4))
def test_logprobs_hold_through_small_batches_and_an_overflowing_cache(cramped, jobs):
    prompts = [Prompt(asking(text), n, max_tokens=4, seed=at) for at, (text, n) in enumerate(jobs)]
    assert cramped.worst_error(prompts) < 1e-3
    assert 0 < len(cramped.model.reader.prefixes) <= 24


@pytest.mark.parametrize("temperature", [1.0, 0.6, 2.0])
def test_samples_follow_the_models_distribution(tiny, temperature):
    count = 4000
    first = (tiny.logprobs(HELLO, ())[0].double() / temperature).softmax(-1)
    likeliest = int(first.argmax())
    second = (tiny.logprobs(HELLO, (likeliest,))[1].double() / temperature).softmax(-1)
    # The likeliest first token is split by the token after it.
    shares = {(token,): share for token, share in enumerate(first.tolist()) if token != likeliest}
    shares |= {(likeliest, t): share for t, share in enumerate((first.max() * second).tolist())}

    drafts = tiny.drafts([Prompt(HELLO, count, temperature, max_tokens=2)])
    replies = [(*draft.ids, END) for _, draft in drafts]
    seen = Counter(ids[:2] if ids[0] == likeliest else ids[:1] for ids in replies)

    common = [key for key, share in shares.items() if share * count >= 5]
    observed, expected = [seen[key] for key in common], [shares[key] * count for key in common]
    test = chisquare([*observed, count - sum(observed)], [*expected, count - sum(expected)])
    assert test.pvalue > 0.001
    assert len({ids[0] for ids in replies}) > 50  # The library's default top-k.


def test_a_models_own_sampling_defaults_are_ignored(tiny):
    before = tiny.model.generate([Prompt(HELLO, 8, max_tokens=3)])
    tiny.network.generation_config.update(do_sample=True, top_k=1, repetition_penalty=5.0)
    assert texts(tiny.model.generate([Prompt(HELLO, 8, max_tokens=3)])[0]) == texts(before[0])
    assert len(set(texts(before[0]))) > 1


def test_greedy_replies_equal_the_librarys(tiny):
    prompt = torch.tensor([tiny.model.codec.prompt(HELLO)])
    expected = tiny.reference.generate(prompt, do_sample=False, max_new_tokens=12)[0]
    [(_, draft)] = tiny.drafts([Prompt(HELLO, 1, 0.0, 12)])
    assert list(draft.ids) == expected[prompt.shape[1] :].tolist()
    assert draft.cut


def test_draws_depend_on_the_seed_and_not_on_the_batch(tiny, cramped):
    prompt, other = Prompt(HELLO, 7, max_tokens=5, seed=3), Prompt(asking("Help"), 2, max_tokens=9)
    [alone] = tiny.model.generate([prompt])
    assert texts(cramped.model.generate([other, prompt])[1]) == texts(alone)
    assert texts(tiny.model.generate([Prompt(HELLO, 7, max_tokens=5, seed=4)])[0]) != texts(alone)


def test_a_prompt_is_read_once_and_identical_continuations_are_decoded_once(tiny):
    [reply] = tiny.model.generate([Prompt(HELLO, 10, 0.0, 4)])
    length = len(tiny.model.codec.prompt(HELLO))
    assert tiny.passes == [length, 1, 1, 1]
    assert len(reply.completions) == 10
    assert reply.tokens_spent == length + 40


def test_prefixes_are_shared_within_a_batch_and_with_later_ones(tiny):
    stem = "x" * 40
    tiny.model.generate([Prompt(asking(stem + end), max_tokens=1) for end in "ab"])
    tiny.model.generate([Prompt(asking(stem + "c"), max_tokens=1)])
    own = len("c") + 1 + len("a:")
    assert tiny.passes == [len("u:") + 40 + 2 * own, own]


def test_the_cache_keeps_what_was_used_last():
    tiny = Tiny(limits=CRAMPED._replace(pass_tokens=99))
    for text in ("aaaaaaa", "bbbbbbb", "aaaaaaa", "ccccccc", "aaaaaaa", "bbbbbbb"):
        tiny.model.generate([Prompt(asking(text), max_tokens=1)])
    assert tiny.passes == [12, 10, 1, 10, 1, 8]


def test_a_long_conversation_is_read_once_over_its_turns():
    tiny = Tiny(max_position_embeddings=8192)
    messages = [Message("system", "rule " * 700)]
    for turn in range(3):
        messages.append(Message("user", f"Question {turn}"))
        request = ChatRequest(tuple(messages))
        tiny.model.generate([Prompt(request, max_tokens=1)])
        tiny.model.generate([Prompt(asking("Somebody else"), max_tokens=1)])
        messages.append(Message("assistant", "Answer"))
    other = len(tiny.model.codec.prompt(asking("Somebody else")))
    assert sum(tiny.passes) == len(tiny.model.codec.prompt(request)) + other + 2


def test_the_cache_takes_an_eighth_of_a_containers_memory(tmp_path, monkeypatch):
    (tmp_path / "memory.max").write_text("800000\n")
    monkeypatch.setattr(resources, "_MEMORY_QUOTA", tmp_path / "memory.max")
    assert 99_000 < Tiny().model.reader.prefixes.states.nbytes <= 100_000


@pytest.mark.parametrize("options", [{}, {"family": "mistral", "sliding_window": 6}])
def test_logprobs_hold_when_each_prompts_rows_attend_apart(monkeypatch, options):
    tiny, sizes, attend = Tiny(**options), [], attention._attend_by_key_head

    def counted(query, *others):
        sizes.append(query.shape[1])
        return attend(query, *others)

    monkeypatch.setattr(attention, "_attend_by_key_head", counted)
    prompts = [Prompt(asking(letter * 100), 6, max_tokens=5) for letter in "abcd"]
    assert tiny.worst_error(prompts) < 1e-3
    assert tiny.passes[-1] > 6 >= sizes[-1]


def test_finished_rows_are_dropped(tiny):
    tiny.model.generate([Prompt(HELLO, 1, 0.0, 2), Prompt(asking("Bye"), 1, 0.0, 4)])
    assert tiny.passes[1:] == [2, 1, 1]


def test_any_of_the_models_end_tokens_ends_a_reply(tiny):
    [(_, draft)] = tiny.drafts([Prompt(HELLO, 1, 0.0, 6)])
    last = draft.ids[1]
    ending = Tiny(eos_token_id=[END, last])
    [(_, ended)] = ending.drafts([Prompt(HELLO, 1, 0.0, 6)])
    assert (ended.ids, ended.cut) == (draft.ids[:1], False)

    [odds] = ending.model.weigh([ClosedQuestion(HELLO, ("a",))])
    ways = [ending.probability(HELLO, (*ending.ids("a"), end)) for end in (END, last)]
    assert odds.probabilities["a"] == pytest.approx(sum(ways), rel=1e-3)


def test_a_stop_ends_a_reply_and_is_left_out(tiny):
    [whole] = tiny.model.generate([Prompt(HELLO, 20, max_tokens=20)])
    stops = ("e", "T", "4", "%", "k")
    [stopped] = tiny.model.generate([Prompt(asking("Hello there", stop=stops), 20, max_tokens=20)])
    for long, short in zip(whole.completions, stopped.completions, strict=True):
        text = "".join(token.text for token in long.tokens)
        ends = [text.index(stop) for stop in stops if stop in text]
        assert "".join(token.text for token in short.tokens) == text[: min(ends, default=None)]
        assert short.cut == (long.cut and not ends)
    assert texts(stopped) != texts(whole)


def test_a_stop_is_one_more_way_for_an_option_to_end(tiny):
    request = asking("Hello there", stop=("\n", "\n\n"))
    [odds] = tiny.model.weigh([ClosedQuestion(request, ("no",))])
    ways = [(*tiny.ids("no"), END), tiny.ids("no\n")]
    expected = sum(tiny.probability(request, ids) for ids in ways)
    assert odds.probabilities["no"] == pytest.approx(expected, rel=1e-3)
    assert odds.lengths == {"no": 2}


def test_options_share_their_first_tokens_in_one_pass(tiny):
    tiny.model.weigh([ClosedQuestion(HELLO, ("It is A", "It is B"))])
    assert tiny.passes == [len(tiny.model.codec.prompt(HELLO)) + len("It is AB")]


def test_a_tool_is_weighed_up_to_the_end_of_its_name():
    tiny = Tiny(max_position_embeddings=1024)
    request = asking("Hi", tools=(ToolDefinition("n"), ToolDefinition("name")))
    [odds] = tiny.model.weigh([ClosedQuestion(request, ("n", "name"), calls=True)])
    for name in ("n", "name"):
        expected = tiny.probability(request, tiny.ids(f'<tool_call>[{{"name": "{name}"'))
        assert odds.probabilities[name] == pytest.approx(expected, rel=1e-2, abs=0)


@pytest.mark.parametrize(
    "error",
    [torch.OutOfMemoryError("CUDA"), RuntimeError("DefaultCPUAllocator: can't allocate memory")],
)
def test_out_of_memory_halves_the_batch_and_changes_no_reply(tiny, error, caplog):
    prompts = [Prompt(HELLO, 12, max_tokens=6)]
    [expected] = tiny.model.generate(prompts)
    fail_above(tiny, 3, error)
    [reply] = tiny.model.generate(prompts)
    assert (texts(reply), reply.problem) == (texts(expected), None)
    assert caplog.messages == [f"out of memory in a batch of {size}" for size in (12, 6)]


def test_a_prompt_that_never_fits_is_a_problem_for_itself_alone(tiny):
    fail_above(tiny, 1, torch.OutOfMemoryError())
    large, small = tiny.model.generate([Prompt(HELLO, 2, 1, 7), Prompt(asking("Hi"), 2, 1, 6)])
    assert "memory" in large.problem
    assert (len(large.completions), len(small.completions), small.problem) == (0, 2, None)


def test_other_errors_are_not_taken_for_lack_of_memory(tiny):
    fail_above(tiny, 0, RuntimeError("shapes differ"))
    with pytest.raises(RuntimeError, match="shapes differ"):
        tiny.model.generate([Prompt(HELLO)])


@pytest.mark.parametrize(
    ("prompt", "cause"),
    [
        (Prompt(asking("x" * 300)), "305 tokens and the model's context holds 256"),
        (Prompt(ChatRequest(())), "no messages"),
        (Prompt(HELLO, max_tokens=0), "max_tokens"),
        (Prompt(HELLO, temperature=float("nan")), "temperature"),
    ],
)
def test_a_bad_prompt_is_a_problem_and_the_others_go_on(tiny, prompt, cause):
    bad, good = tiny.model.generate([prompt, Prompt(asking("\x00\ud83d"), max_tokens=2)])
    assert cause in bad.problem
    assert (len(bad.completions), bad.tokens_spent, len(good.completions)) == (0, 0, 1)


def test_a_reply_that_fills_the_context_is_marked_as_cut():
    tiny, request = Tiny("gpt2"), asking("x" * 248)
    [reply] = tiny.model.generate([Prompt(request, 1, 0.0, 50)])
    assert (len(reply.completions[0].tokens), reply.completions[0].cut) == (3, True)
    assert "does not fit" in tiny.model.weigh([ClosedQuestion(request, ("long",))])[0].problem


def test_damaged_weights_give_a_problem_and_no_reply(tiny):
    tiny.network.model.norm.weight.fill_(float("nan"))
    [reply] = tiny.model.generate([Prompt(HELLO, 2, max_tokens=3)])
    [odds] = tiny.model.weigh([ClosedQuestion(HELLO, ("a",))])
    assert (reply.completions, odds.probabilities) == ((), {})
    assert "not numbers" in reply.problem
    assert "not numbers" in odds.problem


def test_nothing_asked_is_nothing_run(tiny):
    assert tiny.model.generate([]) == tiny.model.weigh([]) == []
    assert tiny.model.generate([Prompt(HELLO, 0)])[0].completions == ()
    assert tiny.model.weigh([ClosedQuestion(HELLO, ())])[0].probabilities == {}
    assert tiny.passes == []


def test_threads_can_share_a_model(tiny, cramped):
    prompts = [Prompt(asking("ab" * size), 3, max_tokens=4) for size in range(8)]
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda prompt: cramped.model.generate([prompt])[0], prompts))
    assert list(map(texts, replies)) == list(map(texts, tiny.model.generate(prompts)))


def test_stopping_interrupts_a_reply():
    stop = threading.Event()
    tiny = Tiny(stop=stop)
    tiny.network.register_forward_hook(lambda *_: stop.set())
    with pytest.raises(UnavailableError, match="stopping"):
        tiny.model.generate([Prompt(HELLO, max_tokens=50)])
    assert len(tiny.passes) == 1
