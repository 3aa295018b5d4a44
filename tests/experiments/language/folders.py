"""Published models' folders: copies of a tiny trained GPT-2, and random models as transformers saves them."""

import json
import shutil

import torch
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

from tests.support import FIXTURES

MODELS = FIXTURES / "models"
SEEN = ["The café sat on the mat.\nThe cat didn't, so it sat on 12 mats.\n"] * 5
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}<|turn|>{{ m.role }}\n{{ m.content }}{{ eos_token }}\n{% endfor %}"
    "{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
)


def copy(name, tmp_path):
    return shutil.copytree(MODELS / name, tmp_path / name)


def change(path, **values):
    """Sets keys of a JSON file."""
    content = json.loads(path.read_text("utf-8")) if path.exists() else {}
    path.write_text(json.dumps(content | values), "utf-8")


def split_tokenizer(folder):
    """Replaces tokenizer.json by the two older files."""
    Tokenizer.from_file(str(folder / "tokenizer.json")).model.save(str(folder))
    (folder / "tokenizer.json").unlink()


def byte_level(special=("<s>", "</s>", "<|turn|>"), opening=None):
    """Like GPT-2's and SmolLM2's. With an `opening` token, like Llama 3's."""
    inner = Tokenizer(models.BPE())
    inner.pre_tokenizer, inner.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    inner.train_from_iterator(
        SEEN,
        trainers.BpeTrainer(
            vocab_size=290, special_tokens=list(special), initial_alphabet=alphabet, show_progress=False
        ),
    )
    return _opened(inner, opening) if opening else inner


def sentence_pieces():
    """Like Llama 2's and TinyLlama's."""
    fitted = Tokenizer(models.BPE())
    fitted.pre_tokenizer = pre_tokenizers.Metaspace()
    fitted.train_from_iterator(SEEN, trainers.BpeTrainer(vocab_size=40, show_progress=False))
    learned = json.loads(fitted.to_str())["model"]
    names = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *learned["vocab"]]
    merges = [tuple(pair) for pair in learned["merges"]]
    inner = Tokenizer(models.BPE({name: i for i, name in enumerate(names)}, merges, byte_fallback=True))
    inner.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", left=1)]
    inner.decoder = decoders.Sequence(steps)
    inner.add_special_tokens(["<unk>", "<s>", "</s>", "<|turn|>"])
    return _opened(inner, "<s>")


def words(in_pieces):
    """Whole words, or pieces of them as in BERT."""
    inner = Tokenizer((models.WordPiece if in_pieces else models.WordLevel)(unk_token="<unk>"))
    inner.pre_tokenizer = pre_tokenizers.Whitespace()
    if in_pieces:
        inner.decoder = decoders.WordPiece()
    trainer = trainers.WordPieceTrainer if in_pieces else trainers.WordLevelTrainer
    special = ["<unk>", "<s>", "</s>", "<|turn|>"]
    inner.train_from_iterator(SEEN, trainer(vocab_size=45, special_tokens=special, show_progress=False))
    return inner


def _opened(inner, token):
    inner.post_processor = processors.TemplateProcessing(
        single=f"{token} $A", special_tokens=[(token, inner.token_to_id(token))]
    )
    return inner


def save(folder, kind, tokenizer=None, dtype=torch.float32, shard="1GB", **settings):
    """Saves a random model with a chat template, and returns it as transformers loads it in fp32."""
    import transformers

    tokenizer = tokenizer or byte_level()
    shared = {"vocab_size": 320, "initializer_range": 0.5, "hidden_size": 24, "num_hidden_layers": 2}
    shared |= {"num_attention_heads": 6, "max_position_embeddings": 128}
    shared |= {"bos_token_id": tokenizer.token_to_id("<s>"), "eos_token_id": tokenizer.token_to_id("</s>")}
    if kind == "llama":
        shared |= {"intermediate_size": 40, "num_key_value_heads": 2}
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(kind, **shared | settings))
    for parameter in model.parameters():
        if parameter.ndim == 1:  # norms and biases start at constants, which would hide a mix-up
            parameter.data += 0.3 * torch.randn_like(parameter)
    model.to(dtype).save_pretrained(folder, max_shard_size=shard)
    tokenizer.save(str(folder / "tokenizer.json"))
    roles = {"bos_token": "<s>", "eos_token": "</s>"}
    change(folder / "tokenizer_config.json", tokenizer_class="PreTrainedTokenizerFast", chat_template=TEMPLATE, **roles)
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()
