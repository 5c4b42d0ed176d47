import pytest
import torch

from sidecar.config.settings import Settings
from sidecar.domain.errors import SettingsError
from sidecar.providers.backends import Backends, LoadedModels, require_installed
from sidecar.providers.local import LocalModel, resources
from sidecar.providers.local.loading import choose_device
from sidecar.providers.model import Prompt
from tests.support.tiny_models import asking, random_network, save


@pytest.mark.parametrize(
    ("cuda", "mps", "chosen"), [(True, True, "cuda"), (False, True, "mps"), (False, False, "cpu")]
)
def test_auto_prefers_cuda_and_then_mps(monkeypatch, cuda, mps, chosen):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    assert choose_device("auto").type == chosen


@pytest.mark.parametrize(
    ("name", "cause"), [("gpu", "not one of"), ("cuda:x", "not one of"), ("cuda:99", "no device")]
)
def test_a_wrong_device_is_refused(name, cause):
    with pytest.raises(SettingsError, match=cause):
        choose_device(name)


def test_a_device_that_is_not_there_is_found_at_the_start():
    settings = Settings(backends=[{"kind": "transformers", "model": "m", "device": "cuda:99"}])
    with pytest.raises(SettingsError, match="driver"):
        require_installed(settings)


def test_the_precision_can_be_set(tmp_path):
    folder = save(tmp_path, random_network("llama"))
    backend = {"kind": "transformers", "model": folder, "device": "cpu", "dtype": "bfloat16"}
    settings, models = Settings(backends=[backend]), LoadedModels()
    Backends(settings, models=models).model(settings.backends[0], "")
    loaded = models.model(folder, "cpu", load=None, dtype="bfloat16").loaded
    assert loaded.network.dtype == torch.bfloat16


def test_a_folder_of_half_precision_weights_runs_in_full_precision_on_the_cpu(tmp_path):
    model = LocalModel(save(tmp_path, random_network("llama").bfloat16()), "cpu")
    assert model.loaded.network.dtype == torch.float32
    assert len(model.generate([Prompt(asking("Hi"), 2, max_tokens=3)])[0].completions) == 2


@pytest.mark.parametrize("damaged", ["config.json", "model.safetensors", "tokenizer.json"])
def test_a_damaged_folder_is_a_settings_error(tmp_path, damaged):
    folder = save(tmp_path, random_network("llama"))
    (tmp_path / damaged).write_text("{")
    with pytest.raises(SettingsError, match="cannot load the model"):
        LocalModel(folder, "cpu")


def test_a_checkpoint_without_some_weights_is_refused_and_not_filled_at_random(tmp_path):
    headless = random_network("llama", tie_word_embeddings=False).model
    with pytest.raises(SettingsError, match=r"no weights for lm_head\.weight"):
        LocalModel(save(tmp_path, headless), "cpu")


@pytest.mark.parametrize(("quota", "threads"), [("150000 100000", [2]), ("max 100000", [])])
def test_threads_are_held_to_a_containers_cpu_limit(tmp_path, monkeypatch, quota, threads):
    chosen = []
    (tmp_path / "cpu.max").write_text(quota)
    monkeypatch.setattr(resources, "_CPU_QUOTA", tmp_path / "cpu.max")
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 64)
    monkeypatch.setattr(torch, "set_num_threads", chosen.append)
    LocalModel(save(tmp_path, random_network("llama")), "cpu")
    assert chosen == threads
