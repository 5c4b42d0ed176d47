"""The dashboards as the JSON files that Grafana loads."""

import json
from pathlib import Path

from grafana_foundation_sdk.cog.encoder import JSONEncoder

from grafana.source import calibration, pipeline, quality

FOLDER = Path(__file__).parents[1] / "dashboards"


def rendered() -> dict[str, str]:
    boards = (quality.build(), calibration.build(), pipeline.build())
    return {
        f"{board.uid}.json": json.dumps(board, cls=JSONEncoder, indent=2, sort_keys=True) + "\n"
        for board in boards
    }
