import random

import pytest
import torch

from data import UNSCORED, Batches, Classify
from data.sheets.labelled import Example, stratified
from mingpt import GPT
from rnn import LSTM

ROWS = [(f"{'ab' * (i % 5)}{i}", "pet" if i % 3 else "tool") for i in range(30)]


def task_on(tmp_path, rows, n=16, **settings):
    (tmp_path / "sheet.csv").write_text("".join(f"{text},{label}\n" for text, label in [("text", "label"), *rows]))
    return Classify(n, path=str(tmp_path / "sheet.csv"), tokenizer="char", **settings)


def objective_and_batch(task, model, fast=True):
    torch.manual_seed(0)
    objective = task.objective(model, fast).double().eval()
    for parameter in objective.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    return objective, [part[0, 0] for part in Batches(task, "test", [0], task.splits["test"]).take(0, 0, 1)]


@pytest.mark.parametrize("fast", [False, True])
@pytest.mark.parametrize("weight", [0, 0.5, 2])
@pytest.mark.parametrize("make", [lambda: GPT(257, 16, 1, 8, 2), lambda: LSTM(257, 8, 4)], ids=["gpt", "lstm"])
def test_the_loss_is_the_equations_computed_text_by_text_with_no_padding(tmp_path, make, weight, fast):
    task, model = task_on(tmp_path, ROWS, lm_weight=weight), make()
    objective, batch = objective_and_batch(task, model, fast)
    label_terms, token_terms = [], []
    for example in task.parts["test"]:
        tokens = torch.tensor([[256, *example.text.encode()]])
        last = model.states(model.embed(tokens))[0, -1]
        odds = (objective.classifier.weight @ last + objective.classifier.bias).exp()
        label_terms.append(-(odds[["pet", "tool"].index(example.label)] / odds.sum()).log())
        for i in range(1, tokens.shape[1]):
            token_terms.append(-model(tokens[:, :i])[0, -1].softmax(0)[tokens[0, i]].log())
    expected = sum(label_terms) / len(label_terms) + weight * sum(token_terms) / len(token_terms)
    assert (batch[1] == UNSCORED).any()
    found = sum(total / count for name, (total, count) in objective(*batch).items() if name.endswith("loss"))
    assert found.item() == pytest.approx(expected.item(), rel=1e-6)


def test_the_scores_follow_from_the_confusion_matrix(tmp_path):
    scores = task_on(tmp_path, ROWS).summarise("test", {"loss": 1, "confusion": [3 / 6, 1 / 6, 1 / 6, 1 / 6]})
    assert scores["confusion"] == '{"pet": [3, 1], "tool": [1, 1]}'
    assert [scores[name] for name in ("accuracy", "macro_f1", "majority_accuracy")] == [
        4 / 6,
        (3 / 4 + 1 / 2) / 2,
        4 / 6,
    ]


def test_splits_are_stratified_seeded_and_keep_equal_texts_together():
    examples = [Example(i, f"text {i % 100}", "a" if i % 100 < 70 else "b") for i in range(150)]
    parts = stratified(examples, 0.2, 0.125, seed=1)
    texts = {name: {(own.text, own.label) for own in part} for name, part in parts.items()}
    assert {name: [sum(label == c for _, label in own) for c in "ab"] for name, own in texts.items()} == {
        "train": [49, 21],
        "validation": [7, 3],
        "test": [14, 6],
    }
    assert sorted(own for part in parts.values() for own in part) == examples
    assert (
        stratified(random.Random(0).sample(examples, 150), 0.2, 0.125, 1)["test"]
        != stratified(examples, 0.2, 0.125, 2)["test"]
    )
    assert set(stratified(examples[::-1], 0.2, 0.125, 1)["test"]) == set(parts["test"])


def test_labels_that_differ_in_case_or_spaces_are_one_class(tmp_path):
    assert task_on(tmp_path, [*ROWS, ("x", " PET "), ("y", "Tool")]).labels == ["pet", "tool"]


def test_cut_texts_are_counted(tmp_path):
    assert task_on(tmp_path, ROWS, n=10).notes == [
        "sheet.csv: read 30 rows.",
        "texts cut to fit n=10 tokens: 4 of 30, in rows 16, 21, 26, 31.",
    ]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([("a", "pet"), ("b", "Pet")], "one class only.*rows 2, 3"),
        ([*ROWS, ("z", "rare")], '"rare" is too small.*row 32'),
        ([("a", ""), *ROWS, ("b", " ")], "no label in rows 2, 33"),
    ],
)
def test_a_sheet_that_cannot_be_split_names_its_rows(tmp_path, rows, expected):
    with pytest.raises(ValueError, match=expected):
        task_on(tmp_path, rows)
