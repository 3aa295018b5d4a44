import pytest


@pytest.fixture
def undrawn(monkeypatch):
    """Turning figures into pixels takes most of a report's time, and few tests look at them."""
    monkeypatch.setattr("experiments.reporting.drawing.PaperFigure.savefig", lambda *args, **kwargs: None)
