"""UQLM's side of the resampling benchmark. It runs in UQLM's own environment.

It reads the plan as JSON on standard input, and writes its results as JSON.
"""

import asyncio
import json
import resource
import sys
import time
from importlib.metadata import version

import torch
import transformers
from langchain_core.messages import convert_to_messages
from langchain_huggingface import ChatHuggingFace, HuggingFacePipeline
from uqlm import SemanticEntropy


class AsyncChat(ChatHuggingFace):
    """UQLM calls only the async method, which LangChain does not offer for a local model."""

    async def _agenerate(self, messages, stop=None, run_manager=None, **_):
        return self._generate(messages, stop, skip_prompt=True)


def open_scorer(plan: dict) -> SemanticEntropy:
    pipeline = transformers.pipeline(
        "text-generation",
        plan["model"],
        device=plan["device"],
        dtype=torch.float32 if plan["device"] == "cpu" else torch.bfloat16,
        do_sample=True,
        temperature=1.0,
        top_k=0,
        max_new_tokens=plan["max_tokens"],
    )
    llm = HuggingFacePipeline(pipeline=pipeline, model_id=plan["model"])
    chat = AsyncChat(llm=llm, tokenizer=pipeline.tokenizer, temperature=1.0)
    scorer = SemanticEntropy(chat, device=plan["device"], nli_model_name=plan["nli_model"])
    labels = scorer.nli.model.config.id2label
    scorer.nli.label_mapping = [labels[index].lower() for index in sorted(labels)]
    return scorer


def score(scorer: SemanticEntropy, jobs: list[dict], samples: int) -> dict:
    """The app has answered already, so UQLM too draws only the samples."""
    wall, cpu = time.perf_counter(), time.process_time()
    chats = [convert_to_messages(job["messages"]) for job in jobs]
    drawn = asyncio.run(scorer.generate_candidate_responses(chats, num_responses=samples))
    result = scorer.score(
        prompts=[job["question"] for job in jobs],
        responses=[texts[0] for texts in drawn],
        sampled_responses=[texts[1:] for texts in drawn],
        show_progress_bars=False,
    )
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    tokenizer = scorer.llm.tokenizer
    lengths = [len(tokenizer.encode(text)) for texts in drawn for text in texts]
    return {
        "wall": wall,
        "cpu": cpu,
        "entropies": list(map(float, result.data["discrete_entropy_values"])),
        "prompt_tokens": [len(tokenizer.encode(scorer.llm._to_chat_prompt(c))) for c in chats],
        "detail": f"{sum(lengths) / len(lengths):.1f} tokens a sample",
    }


def main() -> None:
    plan = json.load(sys.stdin)
    if not hasattr(torch.jit, "script"):
        # Transformers 4 decorates a few small helpers of DeBERTa with it, and torch has dropped it.
        torch.jit.script = lambda function: function
    torch.manual_seed(0)
    torch.set_num_threads(plan["threads"])
    torch.backends.cuda.enable_cudnn_sdp(False)  # As the engine does; it is slow on new shapes.
    scorer = open_scorer(plan)
    score(scorer, [plan["warm_up"]], 2)
    results = {name: score(scorer, jobs, plan["samples"]) for name, jobs in plan["work"].items()}
    versions = ", ".join(f"{name} {version(name)}" for name in ("uqlm", "transformers", "torch"))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(json.dumps({"results": results, "versions": versions, "peak": peak}))


if __name__ == "__main__":
    main()
