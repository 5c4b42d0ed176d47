"""Times semantic entropy by UQLM and by the sidecar, on the same models, prompts and samples.

    python benchmarks/resampling.py [--device cuda]

The first run installs UQLM into .cache/uqlm. Loading the models is not timed. The sidecar is
timed twice, from empty caches: on each app's prompts as one batch of jobs, as a worker takes
them, and on each prompt alone, with nothing shared. Transformers' own `generate` is timed on
drawing the samples alone. Whatever takes prompts one at a time gets the first `--alone` of them.
"""

import argparse
import json
import resource
import shutil
import subprocess
import sys
import time
from collections import Counter
from importlib.metadata import version
from pathlib import Path
from statistics import mean

import torch
import transformers
from msgspec.structs import replace
from resampling_prompts import closed_set, free_text

from sidecar.config.settings import Settings
from sidecar.domain.turn import Turn
from sidecar.evidence.resampler import EvidenceTask, Resampler
from sidecar.parsing.records import read_record
from sidecar.providers.backends import Backends
from sidecar.providers.local import LocalModel, NliJudge
from sidecar.providers.local.loading import generator_precision
from sidecar.traces import turn_of
from sidecar.uncertainty import assess

HERE = Path(__file__).resolve().parent
ENVIRONMENT = HERE.parent / ".cache" / "uqlm"
UQLM = ["uqlm==0.6.7", "langchain-huggingface", "transformers<5", "pyarrow<22", "sentencepiece"]
WARM_UP = {"messages": [{"role": "user", "content": "Hi"}], "question": "Hi", "answer": "Hello."}
# ru_maxrss is in bytes on macOS, and in KiB elsewhere.
PEAK_UNIT = 1 if sys.platform == "darwin" else 1024


class EmptyCaches(Backends):
    """The loaded weights, with no prefix and no verdict remembered. It times each stage."""

    def __init__(
        self, settings: Settings, model: LocalModel, judge: NliJudge, stages: Counter
    ) -> None:
        model = LocalModel(model.name, loaded=model.loaded)
        super().__init__(settings, loaded={model.name: model})
        self._judge = NliJudge(judge.name, loaded=judge.loaded)
        for owner, method in ((model, "generate"), (model, "weigh"), (self._judge, "entails")):
            setattr(owner, method, timed(getattr(owner, method), stages))

    def nli(self) -> NliJudge:
        return self._judge


def timed(method, stages: Counter):
    def run(*arguments):
        start = time.process_time()
        result = method(*arguments)
        stages[method.__name__] += time.process_time() - start
        return result

    return run


def machine(device: str) -> str:
    vectors, threads = torch.backends.cpu.get_cpu_capability(), torch.get_num_threads()
    return f"{device} ({vectors}, {threads} threads)"


class Ours:
    def __init__(self, plan: dict) -> None:
        self.model = LocalModel(plan["model"], plan["device"], dtype=plan["dtype"])
        self.judge = NliJudge(plan["nli_model"], plan["device"], dtype=plan["dtype"])
        self._max_tokens = plan["max_tokens"]
        self._settings = Settings(
            backends=[{"kind": "transformers", "model": plan["model"]}],
            resample={"samples": plan["samples"], "paraphrases": 0},
        )
        self._stages = Counter()

    def resampler(self) -> Resampler:
        backends = EmptyCaches(self._settings, self.model, self.judge, self._stages)
        return Resampler(self._settings, backends=backends)

    def _turn(self, job: dict) -> Turn:
        turn = turn_of(read_record(job | {"model": self.model.name}))
        return replace(turn, request=replace(turn.request, max_tokens=self._max_tokens))

    def score(self, batches: list[list[dict]], kept: Resampler | None = None) -> dict:
        """Each batch starts from empty caches, unless a resampler is `kept`."""
        self._stages.clear()
        wall = cpu = 0.0
        turns, evidence, entropies = [], [], []
        for jobs in batches:
            resampler = kept or self.resampler()
            wall, cpu = wall - time.perf_counter(), cpu - time.process_time()
            batch = [self._turn(job) for job in jobs]
            found = resampler.resample([EvidenceTask(turn) for turn in batch])
            assessed = [assess(turn, each, {}) for turn, each in zip(batch, found, strict=True)]
            wall, cpu = wall + time.perf_counter(), cpu + time.process_time()
            turns += batch
            evidence += found
            entropies += [each.scores.semantic_entropy for each in assessed]
        if None in entropies:
            raise SystemExit(f"no semantic entropy: {evidence[entropies.index(None)].problems}")
        lengths = [len(sample.token_logprobs or ()) for each in evidence for sample in each.samples]
        detail = f"{sum(bool(each.outcomes) for each in evidence)} of {len(turns)} exact"
        for stage, seconds in self._stages.items():
            detail += f", {stage} {seconds / cpu:.0%}"
        return {
            "wall": wall,
            "cpu": cpu,
            "entropies": entropies,
            "evidence": evidence,
            "prompt_tokens": [len(self.model.codec.prompt(turn.request)) for turn in turns],
            "detail": detail + (f", {mean(lengths):.1f} tokens a sample" if lengths else ""),
        }


def plain_generate(plan: dict, device: torch.device, jobs: list[dict]) -> dict:
    """One call for each prompt's samples, with nothing to group them by meaning."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(plan["model"])
    kind, dtype = transformers.AutoModelForCausalLM, generator_precision(device)
    network = kind.from_pretrained(plan["model"], dtype=dtype).to(device)
    wall, cpu, lengths = time.perf_counter(), time.process_time(), []
    for job in jobs:
        inputs = tokenizer.apply_chat_template(
            job["messages"], add_generation_prompt=True, return_tensors="pt", return_dict=True
        )
        lengths.append(inputs["input_ids"].shape[1])
        network.generate(
            **inputs.to(device),
            do_sample=True,
            top_k=0,
            num_return_sequences=plan["samples"],
            max_new_tokens=plan["max_tokens"],
        ).tolist()
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    return {"wall": wall, "cpu": cpu, "prompt_tokens": lengths, "detail": "samples only"}


def uqlm_python() -> str:
    """Installs UQLM, with the torch that is installed here."""
    python, done = ENVIRONMENT / "bin" / "python", ENVIRONMENT / "installed"
    if not done.exists():
        packages = [*UQLM, f"torch=={version('torch').partition('+')[0]}"]
        print(f"Installing UQLM into {ENVIRONMENT}", file=sys.stderr)
        if shutil.which("uv"):
            create = ["uv", "venv", "-q", "--allow-existing", "-p", sys.executable]
            install = ["uv", "pip", "install", "-q", "-p", python]
        else:
            create, install = [sys.executable, "-m", "venv"], [python, "-m", "pip", "install", "-q"]
        subprocess.run([*create, ENVIRONMENT], check=True)
        subprocess.run([*install, *packages], check=True)
        done.touch()
    return str(python)


def run_uqlm(python: str, plan: dict) -> dict:
    command = [python, HERE / "resampling_uqlm.py"]
    run = subprocess.run(command, input=json.dumps(plan), capture_output=True, text=True)
    if run.returncode:
        raise SystemExit(f"UQLM failed:\n{run.stderr[-3000:]}")
    return json.loads(run.stdout.splitlines()[-1])


def show(name: str, result: dict, baseline: dict | None = None) -> None:
    def each(result: dict, clock: str) -> float:
        return result[clock] / len(result["prompt_tokens"])

    line = f"  {name:24}{each(result, 'wall'):8.2f} s{each(result, 'cpu'):8.2f} CPU-s"
    if baseline:
        if result["prompt_tokens"][: len(baseline["prompt_tokens"])] != baseline["prompt_tokens"]:
            raise SystemExit("the two sides did not read the same prompts")
        line += f"{each(baseline, 'wall') / each(result, 'wall'):7.1f}x"
        line += f" ({each(baseline, 'cpu') / each(result, 'cpu'):.1f}x in CPU)"
    entropy = f"mean entropy {mean(result['entropies']):.2f}; " if "entropies" in result else ""
    print(f"{line:72}  {entropy}{result['detail']}", flush=True)


def model_options(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--nli-model", default="cross-encoder/nli-deberta-v3-xsmall")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--dtype", choices=("auto", "float32"), default="auto")
    parser.add_argument("--samples", type=int, default=10)
    parser.add_argument("--max-tokens", type=int, default=32)
    return parser


def read_plan() -> dict:
    parser = model_options(__doc__)
    parser.add_argument("--alone", type=int, choices=range(1, 9), default=8)
    parser.add_argument("--free", type=int, choices=range(9), default=8, help="free-text prompts")
    parser.add_argument("--closed", type=int, choices=range(9), default=8, help="yes-or-no prompts")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--uqlm-python", help="an interpreter that has UQLM already")
    plan = vars(parser.parse_args())
    work = {"free text": free_text()[: plan["free"]], "closed set": closed_set()[: plan["closed"]]}
    return plan | {"warm_up": WARM_UP, "work": {name: jobs for name, jobs in work.items() if jobs}}


def main() -> None:
    plan = read_plan()
    torch.set_num_threads(plan["threads"])
    alone = {name: jobs[: plan["alone"]] for name, jobs in plan["work"].items()}
    theirs = run_uqlm(plan["uqlm_python"] or uqlm_python(), plan | {"work": alone})
    ours = Ours(plan)
    ours.score([[WARM_UP]])
    print(f"{plan['model']} and {plan['nli_model']} on {machine(plan['device'])}")
    print(f"UQLM: {theirs['versions']}. Sidecar: transformers {version('transformers')}.")
    print(f"{plan['samples']} samples of at most {plan['max_tokens']} tokens. Times per answer.")
    for name, jobs in plan["work"].items():
        baseline = theirs["results"][name]
        print(f"{name}: {len(jobs)} prompts of {mean(baseline['prompt_tokens']):.0f} tokens")
        show("UQLM", baseline)
        show("sidecar, one batch", ours.score([jobs]), baseline)
        show("sidecar, nothing shared", ours.score([[job] for job in alone[name]]), baseline)
    peaks = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, theirs["peak"]
    own, other = (peak * PEAK_UNIT / 1e9 for peak in peaks)
    print(f"Peak resident memory: sidecar {own:.2f} GB, UQLM {other:.2f} GB")
    for name, jobs in alone.items():  # Last, so that its memory is not counted as the sidecar's.
        plain = plain_generate(plan, ours.model.loaded.network.device, jobs)
        show(f"generate, {name}", plain, theirs["results"][name])


if __name__ == "__main__":
    main()
