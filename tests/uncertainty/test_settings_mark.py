from sidecar.config.tools import ToolSettings
from sidecar.domain.chat import Token
from sidecar.domain.evidence import Evidence
from sidecar.domain.turn import ToolUse
from sidecar.uncertainty import assess
from tests.support.assessing import turn

CLASSIFIED = turn(
    tools=(ToolUse("classify", {}, {"probabilities": {"a": 0.6, "b": 0.4}}),), tokens=(Token(-0.1),)
)


def methods(**tools):
    settings = {name: ToolSettings(temperature=value) for name, value in tools.items()}
    return assess(CLASSIFIED, Evidence(), settings).methods


def test_scores_read_under_other_tool_settings_have_another_method():
    plain, warm, hot = methods(), methods(classify=2), methods(classify=3)

    for name in ("tool_entropy", "sta_p"):
        assert len({plain[name], warm[name], hot[name]}) == 3
    assert plain["predictive_entropy"] == warm["predictive_entropy"]
    assert methods(other=2) == plain
    assert methods(classify=2, other=5) == warm
