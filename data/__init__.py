"""Tasks, with their batches and objectives; tokenizers; and the readers of users' files."""

from data.batches import Batches
from data.lengths import MixedLengths
from data.objective import AnswerObjective
from data.pool import Pool, distinct
from data.reading import read_text
from data.sheets.columns import Column, read_sheet
from data.symbolic import SymbolicTask
from data.task import UNSCORED, Answer, Batch, Draw, Task
from data.tasks.addition import Addition
from data.tasks.parity import Parity
from data.tasks.recall import Recall
from data.tasks.selective_copy import SelectiveCopy
from data.text.classify import Classify
from data.text.next_token import Text
from data.text.tokenizers import Tokenizer, fit_tokenizer, load_tokenizer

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
