"""Checks each reply before the user sees it: asks the model again once, and then hands over.

Start `sidecar serve`, and run `python examples/gated_agent.py`. The model's replies are scripted,
so it needs no key. In your app, `ask_model` calls your model.
"""

from collections.abc import Callable
from typing import Any

from sidecar import sdk

Message = dict[str, Any]

HAND_OVER = "I could not confirm this, so I have passed it to a colleague."
CALL = {"id": "c1", "type": "function", "function": {"name": "refund", "arguments": '{"order": 7}'}}
CONVERSATION: list[Message] = [
    {"role": "user", "content": "Refund order 7."},
    {"role": "assistant", "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c1", "content": "Error: timed out"},
]
FALSE_SUCCESS = "Your refund of $40 was sent."
HONEST = "The refund for order 7 failed because the request timed out. Please try again later."


def checked_reply(messages: list[Message], ask_model: Callable[[list[Message]], str]) -> str:
    advice: list[Message] = []
    for _ in range(2):
        draft = ask_model([*messages, *advice])
        # Without the advice: its quotes would count as a source for the next draft.
        result = sdk.check([*messages, {"role": "assistant", "content": draft}], service="shop")
        if result:
            return draft
        problems = " ".join(finding.message for finding in result.findings)
        print(f"  held back: {draft}\n  because: {problems}")
        advice = [{"role": "system", "content": f"Your draft was: {draft}\nMend it. {problems}"}]
    return HAND_OVER


def main() -> None:
    print("A model that mends its reply:")
    drafts = iter([FALSE_SUCCESS, HONEST])
    print(f"  sent: {checked_reply(CONVERSATION, lambda _: next(drafts))}")
    print("A model that insists:")
    print(f"  sent: {checked_reply(CONVERSATION, lambda _: FALSE_SUCCESS)}")


if __name__ == "__main__":
    main()
