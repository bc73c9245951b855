"""Turns names and figures into text that is safe and easy to read."""


def printable(text: str) -> str:
    """Spells out control characters, so that a name cannot drive the terminal or break a line."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
