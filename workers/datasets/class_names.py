"""From the names that images are labelled with to a data set's classes."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from difflib import SequenceMatcher
from functools import lru_cache
from itertools import product

from workers.errors import InputError

CLASS_INDICES_BELOW = 1000
LEAST_LIKENESS = 0.8


def order_classes(names: Iterable[str], keep_zero: bool = False) -> tuple[str, ...]:
    """Names sorted as torchvision sorts them. Small numbers are their own indices, even where some are missing.

    Exactly 1 to n are n classes that are counted from 1, unless `keep_zero` says that class 0 merely has no image.
    """
    distinct = sorted(set(names))
    numbered = bool(distinct) and all(name.isdecimal() and len(name) <= 255 for name in distinct)
    spellings: dict[int | str, str] = {}
    for name in distinct:
        spelling = int(name) if numbered else unicodedata.normalize("NFC", name).casefold()
        if (other := spellings.setdefault(spelling, name)) != name:
            raise InputError(f"'{other}' and '{name}' look like one class spelt in two ways. Rename one")
    if not numbered:
        return tuple(distinct)
    largest = max(map(int, distinct))
    counted_from_one = not keep_zero and 0 not in spellings and largest == len(distinct) > 1
    if counted_from_one or largest >= max(CLASS_INDICES_BELOW, 2 * len(distinct)):
        return tuple(sorted(distinct, key=int))
    return tuple(spellings.get(index, str(index)) for index in range(largest + 1))


def places_in(order: Sequence[str], classes: Iterable[str]) -> dict[str, int]:
    """Where the option `class_order` puts each of these classes. It may also name classes that have no images."""
    places = {unicodedata.normalize("NFC", name): place for place, name in enumerate(order)}
    if len(places) < len(order):
        raise InputError(f"class_order names '{Counter(order).most_common(1)[0][0]}' twice")
    composed = {name: unicodedata.normalize("NFC", name) for name in classes}
    if lacking := [name for name in composed if composed[name] not in places]:
        spare = places.keys() - composed.values()
        hint = f" It has {', '.join(map(repr, sorted(spare)[:5]))}, of which there are no images" if spare else ""
        raise InputError(f"class_order lacks the class '{lacking[0]}'.{hint}")
    return {name: places[composed[name]] for name in composed}


@lru_cache(maxsize=2**16)
def _words(name: str) -> tuple[str, ...]:
    plain = "".join(
        character for character in unicodedata.normalize("NFKD", name) if not unicodedata.combining(character)
    )
    return tuple(re.findall(r"[^\W\d_]+|\d+", plain.casefold()))


def _same_word(first: str, second: str) -> bool:
    """But for case, accents, punctuation and an English plural."""
    shorter, longer = sorted(("".join(_words(first)), "".join(_words(second))), key=len)
    if not re.search(r"[^\W\d_]{2}", shorter):
        return first.strip().casefold() == second.strip().casefold()
    return longer in (shorter, f"{shorter}s", f"{shorter}es", f"{shorter[:-1]}ies")


def _alike(first: str, second: str) -> bool:
    """One has a word more, or a slip of the keys. Names that differ in a number or a one-letter word are apart."""
    fewer, more = sorted((set(_words(first)), set(_words(second))), key=len)
    if fewer and fewer < more and not any(map(str.isdecimal, fewer)):
        return True
    if not fewer or any(word.isdecimal() or len(word) == 1 for word in fewer ^ more):
        return False
    one, other = "".join(_words(first)), "".join(_words(second))
    return (one.isalpha() and sorted(one) == sorted(other)) or SequenceMatcher(
        None, one, other
    ).ratio() > LEAST_LIKENESS


def refuse_respelt(train: Collection[str], held_out: Collection[str], in_train: str, in_held_out: str) -> None:
    """Refuse a held-out class that looks like a training class under another name. The last two precede the names."""
    only_train, only_held_out = set(train) - set(held_out), sorted(set(held_out) - set(train))
    for name, other in product(only_held_out, train):
        if _same_word(name, other) or (other in only_train and _alike(name, other)):
            raise InputError(
                f"{in_train}{other} and {in_held_out}{name} look like one class spelt in two ways. "
                "Give them one name or, if they are two classes, names that differ more"
            )
