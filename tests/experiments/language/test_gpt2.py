import json
import shutil

import pytest
import safetensors.torch
import torch

from data.text.tokenizers import BytePairs
from experiments import UserError, load_model
from tests.support import FIXTURES

CASES = json.loads((FIXTURES / "gpt2-oracle.json").read_text("utf-8"))["cases"]


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    """A tiny GPT-2 as transformers saves it, and that model."""
    import transformers

    folder, tokenizer = tmp_path_factory.mktemp("gpt2"), BytePairs.fit("the cat sat on the mat " * 9, 270)
    torch.manual_seed(0)
    shape = {"n_positions": 16, "n_embd": 12, "n_layer": 3, "n_head": 3, "bos_token_id": 0, "eos_token_id": 0}
    config = transformers.GPT2Config(vocab_size=len(tokenizer.pieces), initializer_range=0.5, **shape)
    model = transformers.GPT2LMHeadModel(config).eval()
    model.save_pretrained(folder)
    (folder / "tokenizer.json").write_text(tokenizer.to_json().replace("<|start|>", "<|endoftext|>"), "utf-8")
    return folder, model


@pytest.fixture
def folder(published, tmp_path):
    return shutil.copytree(published[0], tmp_path / "model")


@pytest.mark.parametrize("bare", [False, True])
def test_a_local_folder_equals_transformers(published, folder, bare):
    if bare:  # as the first releases were saved
        weights = safetensors.torch.load_file(published[0] / "model.safetensors")
        weights = {name.removeprefix("transformer."): tensor for name, tensor in weights.items()}
        safetensors.torch.save_file(weights | {"h.0.attn.bias": torch.ones(1, 1, 16, 16)}, folder / "model.safetensors")
    tokens = torch.randint(257, (2, 16), generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(load_model(folder).model(tokens), published[1](tokens).logits, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("config.json", {"model_type": "bert"}, "architecture is bert"),
        ("config.json", {"n_layer": 4}, "lack h.3"),
        ("config.json", {"vocab_size": 9}, "its tokenizer has"),
        ("config.json", {"scale_attn_weights": False}, "scale_attn_weights"),
        ("config.json", "[", "config.json is damaged"),
        ("tokenizer.json", "{}", "tokenizer.json is damaged"),
        ("model.safetensors", "cut short", "model.safetensors is damaged"),
        ("model.safetensors", None, "has no model.safetensors"),
    ],
)
def test_a_wrong_folder_is_refused_with_the_cause(folder, name, content, expected):
    if isinstance(content, dict):
        content = json.dumps(json.loads((folder / name).read_text()) | content)
    (folder / name).write_text(content) if content else (folder / name).unlink()
    with pytest.raises(UserError, match=expected):
        load_model(folder)


def test_with_no_network_and_no_copy_it_says_so(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(UserError, match=r"no cached copy.*HF_HUB_OFFLINE is set"):
        load_model("decoylab/absent")


@pytest.mark.slow
def test_gpt2_matches_the_reference_file():
    model = load_model("openai-community/gpt2")
    for case in CASES:
        assert model.encode(case["prompt"]).tolist() == case["token_ids"]
        best = model.next(case["prompt"]).topk(5)
        assert best.indices.tolist() == case["top5_ids"]
        assert best.values.tolist() == pytest.approx(case["top5_logprobs"], abs=2e-4)
        [sample] = model.generate(case["prompt"], temperature=0, max_new_tokens=20)
        assert (sample.token_ids, sample.text) == (case["greedy_ids"], case["greedy_text"])
