"""Times semantic entropy on each turn of one conversation, with and without the prefix cache.

python benchmarks/resampling_conversation.py

The turns come one at a time, as they do in an app, and the two sides alternate.
"""

from collections import Counter

from resampling import WARM_UP, Ours, machine, model_options
from resampling_prompts import conversation


def main() -> None:
    plan = vars(model_options(__doc__).parse_args())
    ours = Ours(plan)
    ours.score([[WARM_UP]])
    print(f"{plan['model']} and {plan['nli_model']} on {machine(plan['device'])}")
    kept, cpu, wall = ours.resampler(), Counter(), Counter()
    for job in conversation():
        results = {"reuse": ours.score([[job]], kept), "no reuse": ours.score([[job]])}
        cpu.update({name: result["cpu"] for name, result in results.items()})
        wall.update({name: result["wall"] for name, result in results.items()})
        times = ", ".join(f"{name} {result['cpu']:.1f} CPU-s" for name, result in results.items())
        reused = results["reuse"]
        print(f"{reused['prompt_tokens'][0]} tokens: {times}; {reused['detail']}", flush=True)
    for unit, total in (("s", wall), ("CPU-s", cpu)):
        with_reuse, without = total["reuse"], total["no reuse"]
        print(f"{with_reuse:.1f} {unit} against {without:.1f}: {without / with_reuse:.1f}x")


if __name__ == "__main__":
    main()
