"""Real small models, each loaded once. Torch is imported only by a test that asks for one."""

import pytest

CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
T5_MODEL = "google/flan-t5-small"
NLI_MODEL = "cross-encoder/nli-deberta-v3-xsmall"


def _local():
    pytest.importorskip("torch", reason="install the `local` extra")
    return pytest.importorskip("sidecar.providers.local")


@pytest.fixture(scope="session")
def chat_model():
    return _local().LocalModel(CHAT_MODEL, "cpu", dtype="float32")


@pytest.fixture(scope="session")
def t5_model():
    return _local().LocalModel(T5_MODEL, "cpu")


@pytest.fixture(scope="session")
def nli_judge():
    return _local().NliJudge(NLI_MODEL, "cpu")
