"""Whether a name that the user typed is a slip for one in the input. Light to import."""

from difflib import SequenceMatcher


def is_misspelling(name: str, field: str) -> bool:
    """As tmp is of temp. But temp2 beside temp1 is a field of its own."""
    digits = [[*filter(str.isdigit, text)] for text in (name, field)]
    alike = abs(len(name) - len(field)) <= 1 and digits[0] == digits[1]
    leaves = (text.rpartition(".")[2] for text in (name, field))
    return alike and SequenceMatcher(None, next(leaves), next(leaves)).ratio() >= 0.75
