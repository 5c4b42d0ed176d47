import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parent.parent


def test_the_lock_pins_everything_that_the_project_asks_for():
    pyproject = tomllib.loads((ROOT / "pyproject.toml").read_text())
    groups = [
        pyproject["project"]["dependencies"],
        *pyproject["project"]["optional-dependencies"].values(),
        *pyproject["dependency-groups"].values(),
    ]
    lines = (ROOT / "requirements.lock").read_text().splitlines()
    pins = dict(line.split()[0].split("==") for line in lines if not line.startswith("#"))
    for wanted in (Requirement(line) for group in groups for line in group):
        version = pins.get(canonicalize_name(wanted.name))
        assert version, f"{wanted} is not pinned: run `make lock`"
        assert wanted.specifier.contains(version, prereleases=True), f"{wanted}: run `make lock`"
