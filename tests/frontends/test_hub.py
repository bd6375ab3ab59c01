import huggingface_hub
import pytest

import planish
from planish.frontends import hub

FILES = {
    "one": ["README.md", "onnx/model.onnx", "onnx/model.onnx_data", "code.planish"],
    "many": ["a/model.onnx", "b/full.onnx", "b/small.onnx", "v1.0/model.tflite", "weights"],
    "none": ["model.safetensors", "code.planish"],
}


@pytest.fixture(autouse=True)
def _a_hub_that_echoes(monkeypatch):
    monkeypatch.setattr(huggingface_hub, "list_repo_files", lambda repo, revision: FILES[repo.removeprefix("me/")])
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda repo, file, revision: f"{repo} {revision} {file}")


@pytest.mark.parametrize(
    ("name", "fetched"),
    [
        ("hf://me/one", "me/one None onnx/model.onnx"),
        ("hf://me/one@v2/", "me/one v2 onnx/model.onnx"),
        ("hf://me/many/a", "me/many None a/model.onnx"),
        ("hf://me/many/weights", "me/many None weights"),
        ("hf://me/unlisted@refs/pr/3/x/m.onnx", "me/unlisted refs/pr/3 x/m.onnx"),
        ("https://huggingface.co/me/one", "me/one None onnx/model.onnx"),
        ("hf.co/me/one/?library=onnx#use", "me/one None onnx/model.onnx"),
        ("https://huggingface.co/me/many/tree/main/v1.0", "me/many main v1.0/model.tflite"),
        ("https://huggingface.co/me/one/tree/v1.0", "me/one v1.0 onnx/model.onnx"),
        ("https://huggingface.co/me/many/blob/main/b/full.onnx", "me/many main b/full.onnx"),
        ("https://huggingface.co/me/x/resolve/refs%2Fpr%2F3/a%20b.onnx?download=true", "me/x refs/pr/3 a b.onnx"),
    ],
)
def test_names_as_people_paste_them(name, fetched):
    assert hub.local_path(name).as_posix() == fetched


def test_external_data_comes_from_the_same_folder_and_revision():
    assert hub.beside("https://hf.co/me/one/tree/v2", "w.bin").as_posix() == "me/one v2 onnx/w.bin"


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("hf://me/many@v2/b", "2 models, so name one:\n  hf://me/many@v2/b/full.onnx\n  hf://me/many@v2/b/small.onnx"),
        ("hf://me/none", "holds no .onnx"),
        ("hf://me/missing", "cannot be listed"),
        ("hf://me", "is named hf://OWNER"),
        ("https://huggingface.co/datasets/me/one/blob/main/m.onnx", "is named hf://OWNER"),
        ("https://huggingface.co.example/me/one", "cannot be read"),
        ("me/one", "cannot be read"),
    ],
)
def test_names_that_give_no_one_model(name, message):
    with pytest.raises(planish.PlanishError, match=message):
        planish.compile(name)
