import pytest
import torch

from ngram import FeedForward


def test_a_sliding_window_sees_exactly_its_tokens():
    torch.manual_seed(0)
    model, tokens = FeedForward(10, 4, hidden=8, layers=2, window=3), torch.randint(10, (2, 9))
    for end in range(1, 10):
        torch.testing.assert_close(model(tokens)[:, end - 1], model(tokens[:, max(0, end - 3) : end])[:, -1])
    assert not torch.allclose(model(tokens[:, -3:])[:, -1], model(tokens[:, -2:])[:, -1])


def test_a_window_over_the_whole_problem_refuses_a_longer_one():
    with pytest.raises(ValueError, match="at most 4"):
        FeedForward(10, 4, hidden=8)(torch.zeros(1, 5, dtype=torch.long))
