"""The error that blames the user's input and not the program."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(Exception):
    """Bad input. The message names the cause; the command line prints it and exits with status 2."""


def suggest(word: str, valid: Iterable[str]) -> str:
    """A sentence that offers the valid name nearest to `word`, or lists a few when none is near."""
    names = sorted(valid)
    if nearest := get_close_matches(word.lower(), names, n=1, cutoff=0.5):
        return f"Did you mean '{nearest[0]}'?"
    if not names:
        return "None is allowed here."
    return f"Choose from: {', '.join(names[:20])}{', ...' if len(names) > 20 else ''}."
