"""What an English sentence's words alone say against it. A fault drops an item, and a flag only warns."""

import re

MIN_WORDS, MAX_WORDS, EASY_WORDS = 3, 20, 15

_SUBORDINATE = r"(?:when|whenever|if|because|although|though|while|unless|since|as|after|before|once|whether|even)"
_DANGLING = (  # no sentence ends in one of these
    r"(?:a|an|the|my|your|our|their|its|and|or|but|nor|if|because|although|when|whenever|than|very|which|whose|"
    r"i|i'm|i've|i'd|they|we|he|she|mr|mrs|ms|dr|st|vs|e|u)"
)
_FAULTS = {
    "stray symbols": r"""[^\w\s.,;:!?'"()%$£€&/\u2013\u2014-]|_|://|www\.""",
    "run-on": rf"(?<!\bmr)(?<!\bmrs)(?<!\bdr)(?<!\.[ge])[.!?]['\")]?\s+\S|;|^i\b(?:(?!\b{_SUBORDINATE}\b).)*, i\b",
    "fragment": rf"(?:^|\s){_DANGLING}\.$|[\s.,:-]\.$|^(?:and|but|or|which)\b|^because\b[^,]*$"
    rf"|^{_SUBORDINATE} (?:i|my)\b(?!.*(?:,|\b(?:i|it)\b))",
    "repeats itself": r"\b(?!that|had)(\w+(?: \w+)?) \1\b",
}
_NEGATION = r"\b(?:not|no|never|none|nothing|nobody|nowhere|neither|nor|cannot|without)\b|n't\b"
_IDIOMS = r"\b(?:now and (?:then|again)|ups and downs|(\w+) and \1|back and forth|sooner or later|pros and cons)\b"


def plain(text: str) -> str:
    return text.casefold().translate(str.maketrans("\u2018\u2019\u201c\u201d", "''\"\""))


def words(text: str) -> list[str]:
    return re.findall(r"\w+(?:['-]\w+)*", plain(text))


def key(text: str) -> str:
    """The same for texts that differ only in case and punctuation."""
    return " ".join(words(text))


def fault(text: str) -> str:
    """Why this is not one whole sentence of an item's length, or ""."""
    count, text = len(words(text)), plain(text)
    if count < MIN_WORDS:
        return f"fewer than {MIN_WORDS} words"
    if count > MAX_WORDS or len(text) > 20 * MAX_WORDS:
        return f"more than {MAX_WORDS} words"
    if not re.search(r"\.['\"]?$", text):
        return "no full stop"
    if text.count('"') % 2 or text.count("(") != text.count(")"):
        return "fragment"
    if len(re.findall(r"\b(?:and|but|so|or),? (?:then )?i\b", text)) > 1:
        return "run-on"
    return next((name for name, pattern in _FAULTS.items() if re.search(pattern, text)), "")


def _syllables(word: str) -> int:
    return len(re.findall("[aeiouy]+", re.sub(r"(?<=[^aeiouyl])e(?:s|d|ly)?$", "", word)))


def flags(text: str) -> list[str]:
    own = words(text)
    long = [count for word in own for part in word.split("-") if (count := _syllables(part)) >= 4]
    found = {
        "double-barrelled": re.search(r"\b(?:and|or|but|as well as)\b|&", re.sub(_IDIOMS, "", plain(text))),
        "negation": re.search(_NEGATION, plain(text)),
        "hard wording": len(own) > EASY_WORDS or len(long) > 1 or any(count > 4 for count in long),
    }
    return [name for name, applies in found.items() if applies]
