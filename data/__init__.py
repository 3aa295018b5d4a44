"""Tasks, with their batches and objectives; tokenizers; and the readers of users' files."""

from data.addition import Addition
from data.batches import Batches
from data.classify import Classify
from data.lengths import MixedLengths
from data.objective import AnswerObjective
from data.parity import Parity
from data.pool import Pool, distinct
from data.reading import read_text
from data.recall import Recall
from data.selective_copy import SelectiveCopy
from data.sheets import Column, read_sheet
from data.symbolic import SymbolicTask
from data.task import UNSCORED, Answer, Batch, Draw, Task
from data.text import Text
from data.tokenizers import Tokenizer, fit_tokenizer, load_tokenizer

__all__ = [
    "UNSCORED",
    "Addition",
    "Answer",
    "AnswerObjective",
    "Batch",
    "Batches",
    "Classify",
    "Column",
    "Draw",
    "MixedLengths",
    "Parity",
    "Pool",
    "Recall",
    "SelectiveCopy",
    "SymbolicTask",
    "Task",
    "Text",
    "Tokenizer",
    "distinct",
    "fit_tokenizer",
    "load_tokenizer",
    "read_sheet",
    "read_text",
]
