"""Times the local engine against transformers' own `generate`, on the same network.

    python benchmarks/engine.py --device cuda --shape 8b --jobs 32

With `--shape`, the weights are random and only the tokenizer is read from `--model`. Samples of
such a network never agree and never end early, which is the engine's worst case.
"""

import argparse
import random
import time
from collections.abc import Callable

import torch
import transformers

from sidecar.domain.chat import ChatRequest, Message
from sidecar.providers.local import LocalModel
from sidecar.providers.local.loading import Loaded, choose_device, generator_precision
from sidecar.providers.model import Prompt

SIZES = ("hidden_size", "intermediate_size", "num_hidden_layers")
SIZES += ("num_attention_heads", "num_key_value_heads", "vocab_size")
SHAPES = {"360m": (960, 2560, 32, 15, 5, 49152), "8b": (4096, 14336, 32, 32, 8, 128256)}
WORDS = [
    "the",
    "order",
    "was",
    "sent",
    "on",
    "time",
    "but",
    "two",
    "parts",
    "came",
    "late",
    "and",
    "one",
    "box",
    "is",
    "still",
    "open",
]


def load(arguments: argparse.Namespace) -> Loaded:
    device = choose_device(arguments.device)
    dtype, kind = generator_precision(device), transformers.AutoModelForCausalLM
    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model, padding_side="left")
    if not arguments.shape:
        return Loaded(kind.from_pretrained(arguments.model, dtype=dtype).to(device), tokenizer)
    sizes = dict(zip(SIZES, SHAPES[arguments.shape], strict=True))
    with device:
        config = transformers.LlamaConfig(**sizes, max_position_embeddings=8192)
        return Loaded(kind.from_config(config, dtype=dtype).eval(), tokenizer)


def make_requests(arguments: argparse.Namespace, seed: int) -> list[ChatRequest]:
    """One system message for all jobs, and a question for each. A new seed shares nothing."""
    generator = random.Random(seed)

    def words(count: int) -> str:
        return " ".join(generator.choices(WORDS, k=count))

    system = Message("system", words(arguments.shared_tokens))
    questions = [Message("user", words(arguments.own_tokens)) for _ in range(arguments.jobs)]
    return [ChatRequest((system, question)) for question in questions]


def library(loaded: Loaded, requests: list[ChatRequest], arguments: argparse.Namespace) -> None:
    chats = [[{"role": m.role, "content": m.content} for m in each.messages] for each in requests]
    inputs = loaded.tokenizer.apply_chat_template(
        chats, add_generation_prompt=True, padding=True, return_tensors="pt", return_dict=True
    )
    loaded.network.generate(
        **inputs.to(loaded.network.device),
        do_sample=True,
        top_k=0,
        num_return_sequences=arguments.samples,
        max_new_tokens=arguments.max_tokens,
        pad_token_id=loaded.tokenizer.pad_token_id,
    ).tolist()


def measure(
    name: str, run: Callable[[list[ChatRequest]], object], size: int, arguments: argparse.Namespace
) -> None:
    """Prints the median over the rounds. Every round has prompts that no cache has seen."""
    on_gpu = choose_device(arguments.device).type == "cuda"
    if on_gpu:
        torch.cuda.reset_peak_memory_stats()
        run(make_requests(arguments, -99)[:size])  # Kernels are chosen and loaded on first use.
    times = []
    for seed in range(arguments.rounds):
        requests = make_requests(arguments, seed + 1000 * size)
        if size == 1:
            requests = requests[: arguments.single_jobs]
        start = time.perf_counter()
        for first in range(0, len(requests), size):
            run(requests[first : first + size])
        times.append((time.perf_counter() - start) / len(requests))
    memory = f", peak {torch.cuda.max_memory_allocated() / 2**30:.1f} GiB" if on_gpu else ""
    print(f"{name:32} {sorted(times)[len(times) // 2]:8.3f} s a job{memory}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--shape", choices=SHAPES)
    parser.add_argument("--device", default="cpu")
    numbers = {"jobs": 2, "single-jobs": 2, "samples": 10, "max-tokens": 32, "rounds": 1}
    for name, default in (numbers | {"shared-tokens": 200, "own-tokens": 100}).items():
        parser.add_argument(f"--{name}", type=int, default=default)
    arguments = parser.parse_args()
    torch.backends.cuda.enable_cudnn_sdp(False)  # As the engine does; it is slow on new shapes.
    loaded = load(arguments)
    device = loaded.network.device
    where = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
    print(f"{where}, torch {torch.__version__}, transformers {transformers.__version__}")
    print(vars(arguments))

    sizes = sorted({1, arguments.jobs})
    for size in sizes:
        name = f"generate, {size} at a time"
        try:
            measure(name, lambda requests: library(loaded, requests, arguments), size, arguments)
        except torch.OutOfMemoryError:
            print(f"{name:32} out of memory")
    torch.cuda.empty_cache()

    model = LocalModel(arguments.model, loaded=loaded)

    def engine(requests: list[ChatRequest]) -> None:
        prompts = [Prompt(each, arguments.samples, 1.0, arguments.max_tokens) for each in requests]
        if problems := [reply.problem for reply in model.generate(prompts) if reply.problem]:
            raise SystemExit(problems[0])

    for size in sizes:
        measure(f"engine, {size} at a time", engine, size, arguments)


if __name__ == "__main__":
    main()
