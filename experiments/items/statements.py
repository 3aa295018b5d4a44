"""Items as people type them, made into whole sentences: without numbers or bullets, and with their subject."""

import re
from collections.abc import Sequence

_VERBS = frozenset(
    """accept achieve act adapt admire admit agree aim allow am answer apologise apologize appreciate approach are argue
    arrive ask assume attend avoid become begin believe blame boast break bring buy call can can't cannot care carry
    catch change chat cheat check cheer choose come comfort compare complain complete concentrate consider cope could
    couldn't count create criticise criticize cry dare daydream deal decide demand did didn't disagree dislike distrust
    do don't doubt dread dream drink dwell eat encourage enjoy excel expect experience explore express fail fall fear
    feel felt find finish focus follow forget forgive get give go got had handle hate have haven't hear help hesitate
    hide hold hope hurt ignore imagine insist insult interrupt jump keep know lack laugh lead learn leave let lie like
    listen live look lose love maintain make manage meet mind miss must need neglect notice obey offer overreact panic
    pay persist plan play postpone prefer prepare pretend procrastinate push put question react read realise realize
    recognise recognize recover reflect refuse regret rely remain remember resent resist respect rush savor savour say
    see seek seem sense set share should show sleep smile solve speak spend start stay stick stop strive struggle suffer
    suspect sympathise sympathize take talk tell tend thank think treat trust try turn understand use value wait wake
    want was waste watch will wish won't wonder work worry would wouldn't yell""".split()  # noqa: SIM905
)
_ADVERBS = r"(?:(?:often|seldom|never|always|sometimes|almost|just|still|ever|very|(?!family|daily)\w{2,}ly) )*"
# A word that opens a whole sentence and is no verb, or one that has a verb after it and so is the subject.
_HAS_SUBJECT = re.compile(
    r"(?:i|my|it|its|there|the|a|an|people|other|we|you|your|they|he|she|our|this|that|these|those|most|many|some\w*|"
    r"every\w*|any\w*|no|nobody|one|all|each|few|when\w*|if|in|on|at|for|to|as|after|before|once|even|while|with\w*|"
    r"what\w*|how|why|who|because|although|and|but|or|by|from|over|under|so|not|life|\w*[^\Wsu]s|\w{2,}ing)\b|"
    r"\S+ (?:is|are|was|were|has|does|can|will|should|comes|makes|gives|helps|seems|feels|means|takes|matters)\b"
)
_MARKER = re.compile(
    r"^(?:\(?[A-Za-z]?\d{1,4}[.):]|[-*\u2013\u2014])\s+|^[\u2022\u00b7\u25cf\uf0b7]\s*|^\d+[.)](?=[A-Z])"
)
_REVERSED = re.compile(r"\s*[(\[](?:r|rev\.?|reversed?)[)\]](\.?)$", re.IGNORECASE)


def bare(cell: str) -> tuple[str, bool]:
    """Without its number, bullet or quotation marks; and whether it ended in a mark such as (R)."""
    text, marks = _REVERSED.subn(r"\1", _MARKER.sub("", cell))
    text = re.sub(r'^"([^"]*)"$', r"\1", text).strip()
    return re.sub(r"(?<!\.)\.\.$", ".", text), bool(marks)


def _first_word(text: str) -> str | None:
    """Past any adverbs. None if the text plainly has a subject, or is no statement."""
    rest = re.sub(f"^{_ADVERBS}", "", text.casefold())
    word = re.match(r"[a-z']+\b(?!,)", rest)
    is_verb = word and word[0] in _VERBS and " " not in rest
    return word[0] if word and not text.endswith("?") and (is_verb or not _HAS_SUBJECT.match(rest)) else None


def _subject(texts: Sequence[str]) -> str:
    """Of the items that lack one. A list that speaks of "your" and "are" has a stem such as "You are someone who"."""
    first = sum(bool(re.search(r"^am\b|\b(?:i|me|my|myself)\b", text, re.IGNORECASE)) for text in texts)
    second = sum(bool(re.search(r"^are\b|\b(?:you|your|yourself)\b", text, re.IGNORECASE)) for text in texts)
    return "You" if second > first else "I"


def completed(texts: Sequence[str], always_stop: bool = True) -> list[str]:
    """Unless `always_stop`, a full stop is added only where it is the list's habit to leave it out."""
    firsts = [_first_word(text) for text in texts]
    # In a list of verb phrases, a word that we do not know is a verb too.
    is_habit = 2 * sum(word in _VERBS for word in firsts) > len(texts)
    is_open = [bool(re.search(r"\w['\")]?$", text)) for text in texts]
    always_stop = always_stop or 2 * sum(is_open) >= len(texts)
    done, usual = [], _subject([text for text, word in zip(texts, firsts, strict=True) if word])
    for text, word, lacks_stop in zip(texts, firsts, is_open, strict=True):
        lacks_subject = word in _VERBS or bool(word and is_habit)
        subject = {"am": "I", "are": "You"}.get(word or "", usual)
        whole = f"{subject} {text[0].lower()}{text[1:]}" if lacks_subject else text[:1].upper() + text[1:]
        done.append(f"{whole}." if lacks_stop and (always_stop or lacks_subject) else whole)
    return done
