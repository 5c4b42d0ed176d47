"""Measures how far the default precision moves the scores from those of float32.

python benchmarks/resampling_precision.py [--free 8]
"""

from itertools import permutations
from statistics import mean

import torch
from resampling import Ours, machine, model_options
from resampling_prompts import closed_set, free_text

from sidecar.providers.model import EntailmentPair


def divergences(sides: list[Ours], job: dict, reply: str) -> list[float]:
    """The KL divergence from float32 of the distribution at each token of a reply."""
    tokenizer = sides[0].model.loaded.tokenizer
    prompt = tokenizer.apply_chat_template(job["messages"], add_generation_prompt=True)["input_ids"]
    said = tokenizer(reply, add_special_tokens=False)["input_ids"]
    ids = torch.tensor([prompt + said], device=sides[0].model.loaded.network.device)
    exact, rounded = (
        side.model.loaded.network(ids, logits_to_keep=len(said) + 1)
        .logits[0]
        .float()
        .log_softmax(-1)
        for side in sides
    )
    return (exact.exp() * (exact - rounded)).sum(-1).tolist()


def compare_closed_sets(sides: list[Ours]) -> None:
    exact, rounded = (side.score([closed_set()]) for side in sides)
    both = zip(
        *(r[key] for r in (exact, rounded) for key in ("evidence", "entropies")), strict=True
    )
    gaps = [abs(a - b) for first, a, second, b in both if first.outcomes and second.outcomes]
    print(f"float32: {exact['detail']}. Default: {rounded['detail']}.")
    print(f"{len(gaps)} exact entropies differ by {mean(gaps):.3f} nats, at most {max(gaps):.3f}")


def compare_free_text(sides: list[Ours], jobs: list[dict]) -> None:
    drawn = sides[1].score([jobs])["evidence"]
    moved, claims = [], []
    for job, evidence in zip(jobs, drawn, strict=True):
        texts = list(dict.fromkeys(sample.text for sample in evidence.samples))
        moved += divergences(sides, job, texts[0])
        claims += [EntailmentPair(*pair, job["question"]) for pair in permutations(texts[:6], 2)]
    print(f"{len(moved)} tokens: KL divergence {mean(moved):.4f} nats, at most {max(moved):.4f}")
    exact, rounded = (side.judge.entails(claims) for side in sides)
    changed = sum(a != b for a, b in zip(exact, rounded, strict=True))
    print(f"{changed} of {len(claims)} NLI verdicts differ; float32 finds {sum(exact)} entailed")


def main() -> None:
    parser = model_options(__doc__)
    parser.add_argument("--free", type=int, choices=range(1, 9), default=8)
    plan = vars(parser.parse_args())
    sides = [Ours(plan | {"dtype": "float32"}), Ours(plan)]
    print(f"{plan['model']} and {plan['nli_model']} on {machine(plan['device'])}")
    compare_closed_sets(sides)
    compare_free_text(sides, free_text()[: plan["free"]])


if __name__ == "__main__":
    main()
