"""The base install as users get it: in a new environment, far from the checkout, with no torch."""

import json
import os
import re
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

from tests.support.containers import BIN, ROOT, Container, output_of
from tests.support.model_server import in_turn
from tests.support.platforms import ago, refund_rows
from tests.support.records import iris_record
from tests.support.replayable import play_the_app, replayable_record
from tests.support.services.cache import UnavailableError
from tests.support.services.fixtures import skip_if_unavailable
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

UV = BIN / "uv"
LOCK = ROOT / "requirements.lock"
HOW_TO_GET_TORCH = "[local]"
# The image's own command, which listens beyond loopback and so needs a token.
IMAGES_COMMAND = json.loads(
    re.search(r"^CMD (.*)", (ROOT / "deploy/Dockerfile").read_text(), re.M)[1]
)
SERVE = IMAGES_COMMAND[: IMAGES_COMMAND.index("--grpc-listen")]
TOKEN = "s3cret"

only_the_wheel = pytest.mark.parametrize("install", ["wheel"], indirect=True)


def built_wheel(folder):
    """From only the files that an image's build gets."""
    source = folder / "source"
    source.mkdir()
    for name in re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE):
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / name)
    output_of(BIN / "python", "-m", "hatchling", "build", "-t", "wheel", "-d", folder, cwd=source)
    shutil.rmtree(source)
    return next(folder.glob("*.whl"))


def git_url(folder):
    """Of a new repository with the files as they are now, committed or not."""
    with skip_if_unavailable():
        if not shutil.which("git"):
            raise UnavailableError("Install git.")
    repository = folder / "repository"
    # Without the user's hooks, signing or identity.
    bare = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    output_of("git", "init", "--bare", repository, env=bare)
    git = ["git", "--git-dir", repository, "--work-tree", ROOT]
    git += ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    output_of(*git, "add", "--all", cwd=ROOT, env=bare)
    output_of(*git, "commit", "--message", "Everything", cwd=ROOT, env=bare)
    return f"git+{repository.as_uri()}"


def site_of(programs):
    return next(programs.parent.glob("lib/python*/site-packages"))


def reuse_bytecode(site):
    """Compiling the dependencies again is half of the cost. Python ignores what does not match."""
    ours = Path(sysconfig.get_path("purelib"))
    for folder, names, _ in os.walk(site):
        compiled = ours / Path(folder).relative_to(site) / "__pycache__"
        if "__pycache__" not in names and compiled.is_dir():
            shutil.copytree(compiled, Path(folder, compiled.name), copy_function=shutil.copyfile)


@pytest.fixture(scope="module")
def installs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installs")
    yield folder
    shutil.rmtree(folder)


@pytest.fixture(params=["wheel", "git"])
def install(request, installs):
    """The folder of a new environment's programs."""
    folder = installs / request.param
    programs = folder / "environment/bin"
    if not (programs / "sidecar").exists():
        folder.mkdir()
        source = {"wheel": built_wheel, "git": git_url}[request.param](folder)
        output_of(UV, "venv", "--python", BIN / "python", programs.parent, cwd=folder)
        pins = ["--constraints", LOCK, "--build-constraints", LOCK]
        output_of(UV, "pip", "install", "--python", programs / "python", *pins, source, cwd=folder)
        reuse_bytecode(site_of(programs))
    return programs


@pytest.fixture
def run(install, tmp_path):
    def run(program, *arguments, **variables):
        command = [install / program, *arguments]
        options = {"cwd": tmp_path, "env": {"LC_ALL": "C.UTF-8"} | variables}
        return subprocess.run(command, capture_output=True, encoding="utf-8", **options)

    return run


@pytest.fixture
def serve_installed(install, start_for_test):
    def serve(**variables):
        variables |= {"SIDECAR_TOKEN": TOKEN}
        return start_for_test(Container(["sidecar", *SERVE], variables, programs=install))

    return serve


def test_the_package_holds_its_files_and_brings_no_torch(install):
    site = site_of(install)
    assert not [*site.glob("torch*"), *site.glob("transformers*")]
    assert not [*site.glob("grpcio*"), *site.glob("pyarrow*")]
    assert next(site.glob("llm_uncertainty_sidecar-*/licenses/LICENSE"), None)
    shipped = {"sidecar": "", "migrations": "_migrations", "schemas": "_schemas"}
    for source, target in shipped.items():
        assert files_in(ROOT / source) <= files_in(site / "sidecar" / target)


def files_in(folder):
    files = (path.relative_to(folder) for path in folder.rglob("[!.]*") if path.is_file())
    return {path for path in files if "__pycache__" not in path.parts}


def test_serve_migrates_scores_and_shows_its_pages(serve_installed):
    sidecar = serve_installed()

    def get(path):
        return sidecar.request("GET", 4318, path, TOKEN).raise_for_status()

    sidecar.request("POST", 4318, "/v1/answers", TOKEN, json=iris_record("a1", 0.5))
    assert get("/v1/answers/a1").json()["scores"]["tool_entropy"] == pytest.approx(0.693, abs=1e-3)
    page = get("/answers/a1").text
    assert "classify_iris" in page
    assert get(re.search(r'href="([^"]+\.css[^"]*)"', page)[1]).text
    assert "Record" in get("/openapi.json").text
    assert (sidecar.folder / "sidecar.db").exists()


@only_the_wheel
def test_score_reads_a_file(run, tmp_path):
    (tmp_path / "record.json").write_text(json.dumps(iris_record("a1", 0.5)))
    done = run("sidecar", "score", "record.json", "--json")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["scores"]["tool_entropy"] == pytest.approx(0.693, abs=1e-3)


@only_the_wheel
def test_import_stores_a_file_and_shows_the_worst_answer(run, tmp_path):
    (tmp_path / "export.json").write_text(json.dumps(refund_rows("t1", ago(days=3))))
    done = run("sidecar", "import", "export.json")
    assert (done.returncode, "ignored_failure" in done.stdout) == (0, True), done.stderr


@only_the_wheel
def test_grpc_says_how_to_get_its_extra(run):
    done = run("sidecar", "serve", "--listen", "127.0.0.1:0", "--grpc-listen", "127.0.0.1:0")
    assert (done.returncode, "[grpc]" in done.stderr) == (1, True), done.stderr
    assert "Traceback" not in done.stderr


def test_the_demo_shows_its_recorded_part_and_says_how_to_get_the_rest(run):
    done = run("sidecar", "demo", COLUMNS="200")
    assert done.returncode == 0, done.stderr
    assert "AUROC" in done.stdout
    assert HOW_TO_GET_TORCH in done.stdout


@only_the_wheel
def test_what_needs_torch_says_how_to_get_it(run):
    settings = ROOT / "deploy/compose/settings/gpu.toml"
    for command in (
        ["sidecar", "serve", "--role", "worker", "--config", settings],
        ["python", ROOT / "examples/iris_app.py"],
    ):
        done = run(*command)
        assert (done.returncode, HOW_TO_GET_TORCH in done.stderr) == (1, True), done.stderr
        assert "Traceback" not in done.stderr


@only_the_wheel
def test_help_imports_nothing_slow(run):
    done = run("sidecar", "--help", PYTHONPROFILEIMPORTTIME="1")
    imported = set(re.findall(r"\| +(\w+)\S*$", done.stderr, re.MULTILINE))
    slow = {"alembic", "fastapi", "google", "httpx", "kafka", "numpy", "openai", "opentelemetry"}
    slow |= {"psycopg", "pydantic", "scipy", "sklearn", "sqlalchemy", "torch", "transformers"}
    assert (done.returncode, "typer" in imported, imported & slow) == (0, True, set())


@only_the_wheel
def test_a_model_server_gives_every_score_and_holds_nothing_up_when_it_hangs(
    serve_installed, model_server
):
    server = play_the_app(model_server)
    server.scripts["sample"] = in_turn("A tall blue flower.", "Some kind of blue, tall flower.")
    backends = json.dumps([server.backend()])
    sidecar = serve_installed(SIDECAR_BACKENDS=backends, SIDECAR_RESAMPLE__WHEN="always")

    def get(path):
        return sidecar.request("GET", 4318, path, TOKEN).raise_for_status().json()

    def post(record):
        sidecar.request("POST", 4318, "/v1/answers", TOKEN, json=record).raise_for_status()

    post(replayable_record())
    eventually(lambda: get("/v1/answers/a1")["status"] == "scored", timeout=60)
    answer = get("/v1/answers/a1")
    missing = answer["unavailable"].keys() & answer["scores"].keys()
    assert missing - {"p_correct"} == {"call_confidence", "marginal_entropy"}
    assert answer["scores"]["semantic_entropy"] == 0
    assert get("/v1/evidence/a1")["judge"] == "gpt-4o-mini"

    server.before = server.hang
    post(replayable_record("a2"))
    eventually(lambda: server.in_flight)
    post(replayable_record("a3"))
    assert get("/readyz")["status"] == "ready"
    sidecar.process.terminate()
    assert sidecar.process.wait(timeout=15) == 0
