"""A request can name only what the operator has allowed, directly or through a model's files."""

import json
import shutil
from dataclasses import asdict

import pytest

from auditor.checkpoints import hub
from auditor.checkpoints.allowed import Allowed
from auditor.checkpoints.location import find_checkpoint
from auditor.core.cache import Cache
from auditor.core.config import ModelConfig
from auditor.core.errors import InputError

REFUSAL = "AUDITOR_ALLOWED_ROOTS.*AUDITOR_ALLOWED_HUB"


@pytest.fixture(autouse=True)
def no_downloads(monkeypatch):
    monkeypatch.setattr(hub, "download", lambda source, **_: pytest.fail(f"Fetched {source}."))


@pytest.fixture
def allowed(tmp_path):
    for name in ("models/one", "models-private/one"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "models/out").symlink_to(tmp_path / "models-private")
    (tmp_path / "models/loop").symlink_to("loop")
    (tmp_path / "shortcut").symlink_to(tmp_path / "models")
    return Allowed((str(tmp_path / "models"),), ("org", "team/", "lab/model"))


@pytest.mark.parametrize(
    "source",
    [
        *("models/one", "shortcut/one", "models/one/../one", "./models/later"),
        *("org/x", "ORG/x@refs/pr/1", "team/x", "lab/model@abc"),
    ],
)
def test_what_is_listed_is_admitted(allowed, source):
    Allowed(**json.loads(json.dumps(asdict(allowed)))).check(source)
    with pytest.raises(InputError, match=REFUSAL):
        Allowed((), ()).check(source)


@pytest.mark.parametrize(
    "source",
    [
        *("models-private/one", "models/../models-private", "models/out/one", ".", ""),
        *("models/loop/../out/one", "models/one\0", "models/\ud800"),
        *("org-evil/x", "lab/model-2", "lab/other", "evil/org", "org/../evil/x", "org/x@../../y"),
        "models/absent",  # No such folder, so it would be fetched from the Hub.
        pytest.param("./models/" + "x" * 300, id="long name"),
        pytest.param("./models/" + "x/" * 3000, id="long path"),
    ],
)
def test_anything_else_is_refused(allowed, source):
    with pytest.raises(InputError, match=REFUSAL):
        allowed.check(source)


def test_a_folder_that_shadows_a_hub_id_is_judged_as_a_folder(allowed, tmp_path):
    (tmp_path / "org/x").mkdir(parents=True)
    with pytest.raises(InputError, match=REFUSAL):
        allowed.check("org/x")


@pytest.mark.parametrize("method", ["check", "check_file"])
def test_a_refusal_does_not_tell_whether_a_path_exists(allowed, tmp_path, method):
    path, messages = tmp_path / "secret", set()
    for change in (lambda: None, path.touch, path.unlink, path.mkdir):
        change()
        with pytest.raises(InputError, match="AUDITOR_ALLOWED_ROOTS") as refusal:
            getattr(allowed, method)(str(path))
        messages.add(str(refusal.value))
    assert len(messages) == 1


def test_a_file_must_be_under_a_root(allowed):
    allowed.check_file("shortcut/tasks.csv")
    for path in ("models/out/tasks.csv", "models/../tasks.csv", "org/x", "models/\0"):
        with pytest.raises(InputError, match="AUDITOR_ALLOWED_ROOTS"):
            allowed.check_file(path)


@pytest.mark.parametrize("name", ["config.json", "model.safetensors.index.json", "part"])
def test_a_models_files_may_link_only_within_the_roots(allowed, tmp_path, name):
    folder = tmp_path / "models/one"
    if name == "part":
        (folder / "model.safetensors.index.json").write_text('{"weight_map": {"a": "part"}}')
    (folder / "optimizer.pt").symlink_to(tmp_path / "scratch")
    (folder / name).symlink_to("../blob")
    allowed.check(str(folder))
    (tmp_path / "models/blob").symlink_to(tmp_path / "secret")
    with pytest.raises(InputError, match=REFUSAL):
        allowed.check(str(folder))


def test_a_base_and_a_tokenizer_are_checked_but_a_pin_is_not(allowed, checkpoint, tmp_path, home):
    inside = str(shutil.copytree(checkpoint, tmp_path / "models/base"))
    (tmp_path / "pin").mkdir()
    shutil.copy(checkpoint / "model.safetensors", tmp_path / "pin/adapter_model.safetensors")

    def find(named, **settings):
        adapter = {"base_model_name_or_path": named}
        (tmp_path / "pin/adapter_config.json").write_text(json.dumps(adapter))
        return find_checkpoint("pin", ModelConfig(**settings), Cache(home), allowed)

    assert find(inside, tokenizer=inside).model.source == inside
    for outside in (str(checkpoint), "evil/x"):
        for named, setting in [(outside, None), (inside, "base"), (inside, "tokenizer")]:
            with pytest.raises(InputError, match=REFUSAL):
                find(named, **({setting: outside} if setting else {}))


@pytest.mark.parametrize("shard", ["../secret.safetensors", "{}/secret.safetensors", "a\0b"])
def test_shards_stay_inside_their_folder(checkpoint, tmp_path, home, shard):
    folder = shutil.copytree(checkpoint, tmp_path / "model")
    (folder / "model.safetensors").rename(tmp_path / "secret.safetensors")
    index = {"weight_map": {"a": shard.format(tmp_path)}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    with pytest.raises(InputError, match="not a file in its folder"):
        find_checkpoint(str(folder), ModelConfig(), Cache(home))
