import hashlib
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from sidecar.domain.errors import InvalidInputError, UnavailableError
from sidecar.evaluation.data import DataFile, DataFolder
from sidecar.evaluation.journal import Journal
from sidecar.evaluation.tasks import boolq, intents, pima
from sidecar.evaluation.tasks.task import TaskResources, stated_label

PATH = Path("data")
ROWS = "".join(f"1,{90 + n},70,20,80,31.5,0.4,30,{n % 2}\n" for n in range(10))


@pytest.fixture
def publisher(tmp_path):
    (tmp_path / "published").write_text("the data")
    (tmp_path / "changed").write_text("other data")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        base, checksum = f"http://127.0.0.1:{server.server_port}", hashlib.sha256(b"the data")
        yield lambda *names: DataFile(
            ("set.csv",), tuple(f"{base}/{name}" for name in names), checksum.hexdigest()
        )
        server.shutdown()


def test_only_the_published_file_is_kept_and_it_is_fetched_once(publisher, tmp_path):
    folder = DataFolder(tmp_path / "data", download=True)
    with pytest.raises(UnavailableError, match=r"404.*SHA-256.*--data"):
        folder.read(publisher("gone", "changed"))
    assert not folder.path.exists()
    assert folder.read(publisher("gone", "published"))[1] == "the data"
    assert folder.read(publisher("gone"))[1] == "the data"


def test_the_users_folder_is_never_written_to(publisher, tmp_path):
    with pytest.raises(InvalidInputError, match=r"has no set\.csv"):
        DataFolder(tmp_path, download=False).read(publisher("published"))


@pytest.mark.parametrize(
    "text",
    [
        "Pregnancies,Glucose,BP,Skin,Insulin,BMI,Pedigree,Age,Outcome\n" + ROWS,
        ROWS.replace(",", ";").replace(".", ",").replace("\n", "\r\n"),
        ROWS.replace(",", "\t") + "\n\n",
    ],
)
def test_pima_is_read_as_spreadsheets_save_it(text):
    table = pima.read_table(PATH, text)
    assert table.shape == (10, 9)
    assert table[1].tolist() == [1, 91, 70, 20, 80, 31.5, 0.4, 30, 1]


@pytest.mark.parametrize(
    ("read", "text", "cause"),
    [
        (pima.read_table, ROWS + "1,90,?,20,80,31.5,0.4,30,1", "line 11"),
        (pima.read_table, "", "at least 5 rows"),
        (boolq.read_rows, '\n{"question": "a", "answer": true}', "line 2.*passage"),
        (partial(intents.read_requests, part="test"), '{"val": []}', 'must hold {"test"'),
    ],
)
def test_bad_data_is_refused_with_its_place(read, text, cause):
    with pytest.raises(InvalidInputError, match=cause):
        read(PATH, text)


@pytest.mark.parametrize("task", [pima, intents])
def test_no_question_is_in_both_splits(task, data):
    supplies = TaskResources(DataFolder(data, download=False), Journal(data / "calls.jsonl"))
    tune, report = (
        {question.key for question in task.prepare(supplies, split).questions}
        for split in ("tune", "report")
    )
    assert 0 < len(tune) < len(report)
    assert tune.isdisjoint(report)


@pytest.mark.parametrize(
    ("answer", "label"),
    [
        ("**Yes**", "yes"),
        ("Yes, there is no limit.", "yes"),
        ("yes or no", None),
        ("Nobody knows", None),
        ("It is bill_balance.", "bill_balance"),
        ("It is not setosa.", None),
        ("Not yet known, but it is setosa.", "setosa"),
        (None, None),
    ],
)
def test_an_answer_is_graded_by_the_one_label_that_it_states(answer, label):
    assert stated_label(answer, ("yes", "no", "balance", "bill_balance", "setosa")) == label
