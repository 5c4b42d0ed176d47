"""The two apps with their conversations, which are the same on every run."""

import random
import tomllib
from pathlib import Path

from sidecar.demo.scripted import shop, support_right, support_wrong
from sidecar.demo.scripted.playing import ScriptedApp, ScriptedTurn

_HELP_CENTRE = Path(__file__).with_name("help_centre.toml")
_HELP_INSTRUCTIONS = "Answer the customer's question from these help articles only."


def support_agent() -> ScriptedApp:
    rng = random.Random(1)
    scenes = [scene for scene, times in support_right.SCENES.items() for _ in range(times)]
    conversations = [scene(shop.new_order(rng), rng) for scene in (*scenes, *support_wrong.SCENES)]
    rng.shuffle(conversations)
    return ScriptedApp("support-agent", shop.INSTRUCTIONS, conversations, shop.TOOLS)


def help_centre() -> ScriptedApp:
    written = tomllib.loads(_HELP_CENTRE.read_text("utf-8"))
    conversations = []
    for each in written["questions"]:
        documents = [{"id": name, "content": written["articles"][name]} for name in each["found"]]
        turn = ScriptedTurn(
            each["ask"], each["reply"], documents=documents, fault=each.get("fault")
        )
        conversations.append([turn])
    random.Random(1).shuffle(conversations)
    return ScriptedApp("help-centre", _HELP_INSTRUCTIONS, conversations)
