"""Each command for language models, on a tiny Llama in bf16, against transformers."""

import csv
import json
import math

import pytest
import torch
import transformers
from torch.nn import functional as F

from experiments import load_model, load_run
from tests.experiments.language.folders import MODELS, SEEN, byte_level, save
from tests.support import FIXTURES

CHAT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "The cat?"}]
CHAT_WORDS = ["--chat", "--system", "Be brief.", "--prompt", "The cat?"]


class Llama:
    def __init__(self, folder):
        self.folder = folder
        self.theirs = save(folder, "llama", byte_level(opening="<s>"), torch.bfloat16).requires_grad_(False)
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        self.chat = self.tokenizer.apply_chat_template(CHAT, add_generation_prompt=True, return_tensors="pt").input_ids

    def logprob(self, text):
        tokens = self.tokenizer(text, return_tensors="pt").input_ids
        return -float(self.theirs(tokens, labels=tokens).loss) * (tokens.shape[1] - 1), tokens.shape[1] - 1


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return Llama(tmp_path_factory.mktemp("llama"))


def test_generate_chat_shows_the_answer_alone(lab, llama):
    expected = llama.theirs.generate(llama.chat, do_sample=False, max_new_tokens=8)[0, llama.chat.shape[1] :].tolist()
    words = ["generate", "--model", llama.folder, *CHAT_WORDS, "--temperature", 0, "--max-new-tokens", 8]
    found = json.loads(lab.run(*words, "--json").out)
    assert (found["prompt"], found["token_ids"]) == ("The cat?", expected)
    lab.run(*words, "--out", lab.folder / "answer.txt")
    assert (lab.folder / "answer.txt").read_bytes().decode() == found["text"] + "\n"


@pytest.mark.parametrize(
    ("line", "expected"),
    [("--chat --prompt Hi", "has no chat template"), ("--chat", "needs a message"), ("--system Hi", "Add --chat")],
)
def test_a_chat_that_cannot_be_is_refused(lab, line, expected):
    assert expected in lab.run("generate", "--model", MODELS / "gpt2-control", *line.split(), status=2).err


def test_next(lab, llama):
    best = llama.theirs(llama.chat).logits[0, -1].softmax(-1).max(0)
    row = lab.run("next", "--model", llama.folder, *CHAT_WORDS).out.splitlines()[1].split()
    assert (int(row[-7]), float(row[-6])) == (int(best.indices), pytest.approx(float(best.values), abs=1e-4))


@pytest.mark.parametrize("long_window", [16, 1024])
def test_perplexity_reads_a_corpus_s_special_tokens_as_tokens(lab, llama, monkeypatch, long_window):
    monkeypatch.setattr("generation.scoring.LONG_WINDOW", long_window)
    monkeypatch.setattr("generation.scoring.LOGIT_ROWS", 7)
    text = "</s>".join(SEEN[:2])
    (lab.folder / "text.txt").write_text(text, "utf-8")
    found = json.loads(lab.run("perplexity", "--model", llama.folder, lab.folder / "text.txt", "--json").out)
    logprob, count = llama.logprob(text)
    assert (found["tokens"], found["perplexity"]) == (count, pytest.approx(math.exp(-logprob / count), rel=1e-4))


def test_classify_by_prompt(lab, llama):
    (lab.folder / "in.csv").write_text("text\nThe cat sat\n")
    words = [lab.folder / "in.csv", "--labels", "mat,dog", "--out", lab.folder / "out.csv"]
    lab.run("classify", "--model", llama.folder, *words)
    [row] = csv.DictReader((lab.folder / "out.csv").read_text("utf-8-sig").splitlines())
    own, empty = (
        torch.tensor([llama.logprob(f"Text: {text}\nLabel: {label}")[0] for label in ("mat", "dog")])
        for text in ("The cat sat", "N/A")
    )
    assert float(row["p_mat"]) == pytest.approx(float((own - empty).softmax(0)[0]), abs=1e-3)


def test_neighbours_are_the_nearest_words_by_cosine(lab, llama):
    table, [word] = llama.theirs.get_input_embeddings().weight, llama.tokenizer.encode(" sat", add_special_tokens=False)
    cosines = F.cosine_similarity(table, table[word][None])
    out = lab.run("neighbours", "sat", "--model", llama.folder, "--count", 5, "--json").out
    found = [json.loads(line) for line in out.splitlines()]
    assert [own["cosine"] for own in found] == pytest.approx([float(cosines[own["id"]]) for own in found], abs=1e-5)
    nearer = {
        llama.tokenizer.decode(i, True).strip().casefold() for i in (cosines >= found[-1]["cosine"] - 1e-5).nonzero()
    }
    assert {own["word"].casefold() for own in found} == {text for text in nearer if text.isalnum()} - {"sat"}
    assert "several tokens" in lab.run("neighbours", "otter", "--model", llama.folder).err


@pytest.mark.parametrize("task", ["text", "classify"])
def test_init_starts_from_its_weights_and_keeps_its_tokenizer(lab, llama, task):
    rows = [f"{words} {i},{words[:3]}\n" for i in range(12) for words in ("cat sat", "mat on")]
    (lab.folder / "rows.csv").write_text("".join(["text,label\n", *rows]))
    words = [
        f"task={task}",
        f"task.path={lab.folder / 'rows.csv'}",
        f"init={llama.folder}",
        f"out={lab.folder / 'runs'}",
    ]
    lab.run("train", *words, "n=8", "epochs=1", "lr=1e-8", "accelerator=cpu")
    run, tuned = load_run(lab.folder / "runs"), load_model(lab.folder / "runs")
    assert run.settings.model.name == "llama"
    torch.testing.assert_close(run.model(llama.chat), llama.theirs(llama.chat).logits, atol=1e-3, rtol=0)
    assert tuned.prompt_tokens(CHAT) == llama.chat[0].tolist()
    assert "contradicts init=" in lab.run("train", *words, "model.kv_heads=6", status=2).err


@pytest.mark.slow
def test_gpt2_s_perplexity_of_documents(lab):
    file, name = FIXTURES / "text" / "documents.txt", "openai-community/gpt2"
    tokens = transformers.AutoTokenizer.from_pretrained(name)(f"<|endoftext|>{file.read_text()}", return_tensors="pt")
    with torch.inference_mode():
        loss = transformers.AutoModelForCausalLM.from_pretrained(name)(tokens.input_ids, labels=tokens.input_ids).loss
    found = json.loads(lab.run("perplexity", "--model", name, file, "--json").out)
    assert found["perplexity"] == pytest.approx(math.exp(loss), rel=1e-4)


def test_the_limit_on_a_prompt_file_is_exact(lab):
    file = lab.folder / "prompt.txt"
    words = ["next", "--model", MODELS / "gpt2-control", "--prompt-file", file]
    file.write_text("The kettle" * 10**5)
    assert "tokens kept" in lab.run(*words).out
    file.write_text("The kettle" * 10**5 + ".")
    assert "limit of 1 MB" in lab.run(*words, status=2).err
