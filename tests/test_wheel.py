import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_wheel_migrates_a_database_away_from_the_checkout(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    [wheel] = tmp_path.glob("*.whl")
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    script = (
        "import sidecar.cli.main, sidecar.store.schema as schema;"
        "print(schema.alembic_config().get_main_option('script_location'));"
        "sidecar.cli.main.main()"
    )

    result = subprocess.run(
        [sys.executable, "-c", script, "migrate"],
        cwd=tmp_path / "site",
        capture_output=True,
        text=True,
    )

    assert (result.returncode, "is at schema" in result.stderr) == (0, True), result.stderr
    assert Path(result.stdout.strip()).resolve().is_relative_to(tmp_path.resolve())
    assert (tmp_path / "site/sidecar/_schemas/record.schema.json").exists()
