import pytest

from experiments.items import wording


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("I like people.", ""),
        ("When I am sad, I call a friend.", ""),
        (f"I like {' '.join('abcdefghjklmnopqrs')}.", ""),
        (f"I like {' '.join('abcdefghjklmnopqrst')}.", "more than 20 words"),
        ("I do.", "fewer than 3 words"),
        ("Do I like people?", "question"),
        ("I like people", "no full stop"),
        ("I like people. They like me.", "run-on"),
        ("I like people, I like dogs.", "run-on"),
        ("I often think of the.", "fragment"),
        ("Because I like people.", "fragment"),
        ("I like like people.", "repeats itself"),
        ("I like <b>people</b>.", "stray symbols"),
    ],
)
def test_faults(text, fault):
    assert wording.fault(text) == fault


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        ("I worry now and then.", []),
        ("I like people and books.", ["double-barrelled"]),
        ("I don\u2019t like people.", ["negation"]),
        ("I value individuality.", ["hard wording"]),
    ],
)
def test_flags(text, flags):
    assert wording.flags(text) == flags


@pytest.mark.parametrize(
    ("text", "name", "restates"),
    [
        ("I am a procrastinator.", "behavioural procrastination", True),
        ("I am a very grateful person.", "gratitude", True),
        ("I get angry easily.", "anger", True),
        ("I am not impatient.", "patience", True),
        ("I am grateful to my teachers.", "gratitude", False),
        ("I am a very tidy person.", "orderliness", False),
    ],
)
def test_restating_the_name(text, name, restates):
    assert wording.restates(text, name) == restates
