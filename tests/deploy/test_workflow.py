import pytest
import yaml

from tests.support.containers import ROOT, output_of
from tests.support.services.conda import ACTIONLINT
from tests.support.services.fixtures import skip_if_unavailable

pytestmark = pytest.mark.server

WORKFLOW = ROOT / ".github/workflows/test.yml"


def test_the_workflow_is_valid_and_runs_the_projects_own_command():
    with skip_if_unavailable():
        output_of(ACTIONLINT.find(), *WORKFLOW.parent.iterdir())
    assert {"run": ".ci/run"} in yaml.safe_load(WORKFLOW.read_text())["jobs"]["test"]["steps"]
