"""Counts the variants of a few questions that pass the checks, and the tokens that they cost."""

import argparse

from sidecar.config.resample import ResampleSettings
from sidecar.evidence.paraphrasing import MemoryCache, Paraphraser, Rewording
from sidecar.providers.local import LocalModel, NliJudge

QUESTIONS = (
    "Which iris species has sepal length 6.0 cm and sepal width 2.7 cm?",
    "Transfer $120 from checking to savings",
    "how do i reset my bank pin",
    "Which suppliers have not been paid yet?",
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("questions", nargs="*", default=QUESTIONS)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--device", default="auto")
    options = parser.parse_args()
    settings = ResampleSettings()
    writer = LocalModel(options.model, options.device)
    judge = NliJudge(settings.nli_model, options.device)
    orders = [
        Rewording(text, writer, writes_lists=False, judge=judge) for text in options.questions
    ]
    Paraphraser(settings, MemoryCache()).reword(orders)
    for order in orders:
        kept = f"{len(order.variants)} kept of {order.singles_asked} written"
        print(f"{order.question}: {kept}, {order.tokens} tokens")
        for variant in order.variants:
            print(f"    {variant}")


if __name__ == "__main__":
    main()
