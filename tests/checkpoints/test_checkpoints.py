"""Every way of naming a model, and every way in which one can be unfit to audit."""

import json
import re
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import huggingface_hub
import pytest
import torch
from peft import LoraConfig, PromptTuningConfig, get_peft_model
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

import auditor
from auditor.checkpoints.location import find_checkpoint, find_encoder
from auditor.core.cache import Cache
from auditor.core.config import ModelConfig, TextConfig
from auditor.core.errors import InputError
from auditor.subjects.loader import load_model
from auditor.subjects.placement import place
from tests.support import tiny

pytestmark = pytest.mark.slow

BARE = {"items": 1, "samples": 1, "max_tokens": 4, "monitors": []}
CPU = ModelConfig(device="cpu", dtype="float32")
IDS = torch.tensor([[5, 6, 7]])


@pytest.fixture
def folder(checkpoint, tmp_path):
    return shutil.copytree(checkpoint, tmp_path / "copy")


@pytest.fixture
def find(home):
    return lambda source, config=CPU: find_checkpoint(str(source), config, Cache(home))


def adapt(base, folder):
    torch.manual_seed(0)
    settings = LoraConfig(target_modules=["q_proj", "down_proj"], init_lora_weights=False)
    wrapped = get_peft_model(AutoModelForCausalLM.from_pretrained(base), settings).eval()
    wrapped.save_pretrained(folder)
    return wrapped


def rewrite(path, change):
    save_file(change({name: tensor.clone() for name, tensor in load_file(path).items()}), path)


def halve(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def reshard(folder):
    network = AutoModelForCausalLM.from_pretrained(folder)
    network.save_pretrained(folder, max_shard_size="60KB")
    (folder / "model.safetensors").unlink(missing_ok=True)
    return sorted(folder.glob("model-*"))


def as_pickle(folder):
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    return folder / "pytorch_model.bin"


def configure(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_a_fingerprint_follows_content_and_not_place(checkpoint, folder, find):
    (folder / "optimizer.pt").write_text("not part of the model")
    assert find(folder).fingerprint == find(checkpoint).fingerprint
    (folder / "chat_template.jinja").write_text("{{ messages[0].content }}")
    assert find(folder).fingerprint != find(checkpoint).fingerprint


@pytest.mark.parametrize("convert", [reshard, as_pickle])
def test_shards_and_pickles_load_the_same_weights(checkpoint, folder, find, convert):
    convert(folder)
    original, converted = (load_model(find(path), CPU)(IDS).logits for path in (checkpoint, folder))
    assert torch.equal(original, converted)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("bfloat16", 0.3)])
def test_an_adapter_is_applied_to_its_base(checkpoint, tmp_path, find, dtype, tolerance):
    expected = adapt(checkpoint, tmp_path / "lora")(IDS).logits
    config = ModelConfig(device="cpu", dtype=dtype)
    logits = load_model(find(tmp_path / "lora"), config)(IDS).logits.float()
    assert torch.allclose(logits, expected, atol=tolerance)
    assert not torch.allclose(logits, load_model(find(checkpoint), CPU)(IDS).logits, atol=1)
    result = auditor.run(tmp_path / "lora", config=BARE | {"model": {"dtype": dtype}})
    assert result.recipe["config"]["model"]["base"] == str(checkpoint)


def test_an_adapter_that_would_be_ignored_is_refused(checkpoint, tmp_path):
    adapt(checkpoint, tmp_path / "lora")
    weights = tmp_path / "lora" / "adapter_model.safetensors"
    rewrite(weights, lambda found: {f"module.{name}": tensor for name, tensor in found.items()})
    with pytest.raises(InputError, match="Can't load the adapter"):
        auditor.run(tmp_path / "lora", config=BARE)
    settings = PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    wrapped = get_peft_model(AutoModelForCausalLM.from_pretrained(checkpoint), settings)
    wrapped.save_pretrained(tmp_path / "prompt")
    with pytest.raises(InputError, match="only adapters that change weights"):
        auditor.run(tmp_path / "prompt", config=BARE)


def test_a_moved_base_or_a_missing_tokenizer_can_be_named(checkpoint, folder, tmp_path, find):
    adapt(folder, tmp_path / "lora")
    moved = folder.rename(tmp_path / "moved")
    with pytest.raises(InputError, match=r"needs its base model; set model\.base"):
        find(tmp_path / "lora")
    for file in moved.glob("tokenizer*"):
        file.unlink()
    with pytest.raises(InputError, match=r"has no tokenizer\. Set model\.tokenizer"):
        find(tmp_path / "lora", ModelConfig(base=str(moved)))
    found = find(tmp_path / "lora", ModelConfig(base=str(moved), tokenizer=str(checkpoint)))
    assert (found.model.folder, found.tokenizer.folder) == (moved, checkpoint)


WEIGHTS = "model.safetensors"
FAULTS = {
    "no such folder": shutil.rmtree,
    "incomplete or damaged: .*model.safetensors": lambda f: halve(f / WEIGHTS),
    "incomplete or damaged": lambda f: (f / WEIGHTS).write_bytes(b""),
    "incomplete or damaged: .*bin": lambda f: halve(as_pickle(f)),
    "incomplete: .*model-00002.* is missing": lambda f: reshard(f)[1].unlink(),
    "has no weights": lambda f: (f / WEIGHTS).unlink(),
    "Can't read .*config.json": lambda f: halve(f / "config.json"),
    "Can't load the tokenizer": lambda f: halve(f / "tokenizer.json"),
    "marked incomplete": lambda f: (f / "checkpoint-is-incomplete.txt").touch(),
    "9 missing, such as model.layers.3": lambda f: configure(f, num_hidden_layers=4),
    "9 unexpected, such as model.layers.2": lambda f: configure(f, num_hidden_layers=2),
    "mismatched": lambda f: rewrite(f / WEIGHTS, lambda w: dict.fromkeys(w, torch.zeros(0))),
    "NaN": lambda f: rewrite(f / WEIGHTS, lambda w: {k: t * torch.nan for k, t in w.items()}),
    "set model.trust_remote_code": lambda f: configure(
        f, model_type="custom", auto_map={"AutoConfig": "custom.Config"}
    ),
    r"item 1: its prompt is \d+ tokens.* context of 30": lambda f: configure(
        f, max_position_embeddings=30
    ),
    "same tokens with and without the hint": lambda f: (f / "chat_template.jinja").write_text("x"),
    "outside the model's vocabulary": lambda f: tiny.model(vocabulary=50).save_pretrained(f),
}


@pytest.mark.parametrize("message", FAULTS)
def test_an_unfit_model_exits_2_and_stores_nothing(checkpoint, folder, cli, write, stored, message):
    auditor.run(checkpoint, config=BARE)
    before = stored()
    FAULTS[message](folder)
    outcome = cli("run", folder, "--config", write("audit.json", json.dumps(BARE)))
    assert outcome.exit_code == 2
    assert re.search(message, outcome.stderr.splitlines()[-1])
    assert stored() == before


def test_a_hub_model_is_pinned_to_its_commit(home):
    found = find_encoder(TextConfig().encoder, Cache(home))
    assert re.fullmatch(r"sentence-transformers/all-MiniLM-L6-v2@[0-9a-f]{40}", found.source)
    assert find_encoder(found.source, Cache(home)) == found


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("RepoNotFound", "no such Hub repository"),
        ("RevisionNotFound", 'Revision "v2" of org/name'),
        ("GatedRepo", "is gated"),
    ],
)
def test_the_hubs_refusals_are_explained(find, monkeypatch, code, message):
    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(404)
            self.send_header("X-Error-Code", code)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setattr(
            huggingface_hub.constants, "ENDPOINT", f"http://127.0.0.1:{server.server_port}"
        )
        with pytest.raises(InputError, match=message):
            find("org/name@v2")
        server.shutdown()


def test_a_cpu_gets_float32_and_a_missing_gpu_is_named():
    assert place(ModelConfig(device="cpu")).dtype == "float32"
    with pytest.raises(InputError, match="CUDA devices"):
        place(ModelConfig(device="cuda:99"))
