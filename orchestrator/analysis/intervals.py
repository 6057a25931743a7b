"""95% intervals: Student's t over seeds, and Wilson's over images."""

import math
from functools import cache
from statistics import NormalDist

import polars as pl

CONFIDENCE = 0.95
_Z = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)


def _central_mass(angle: float, freedom: int) -> float:
    """P(|T| < t) for t = sqrt(freedom) tan(angle): a finite series in cos(angle) when `freedom` is whole."""
    is_odd = freedom % 2
    term, total = math.cos(angle) if is_odd else 1.0, 0.0
    for power in range(is_odd, freedom - 1, 2):
        total += term
        term *= math.cos(angle) ** 2 * (power + 1) / (power + 2)
    return (angle + math.sin(angle) * total) * 2 / math.pi if is_odd else math.sin(angle) * total


@cache
def t_critical(freedom: int) -> float:
    low, high = 0.0, math.pi / 2
    for _ in range(52):
        middle = (low + high) / 2
        low, high = (middle, high) if _central_mass(middle, freedom) < CONFIDENCE else (low, middle)
    return math.sqrt(freedom) * math.tan(low)


def student(mean: pl.Expr, deviation: pl.Expr, count: pl.Expr, counts: set[int]) -> tuple[pl.Expr, pl.Expr]:
    """`counts` are the values that `count` takes. Null below two."""
    factors = {n: t_critical(n - 1) / math.sqrt(n) for n in counts if n > 1}
    half = deviation * count.replace_strict(factors, default=None, return_dtype=pl.Float64)
    return mean - half, mean + half


def wilson(rate: pl.Expr, images: pl.Expr) -> tuple[pl.Expr, pl.Expr]:
    pull = _Z**2 / images
    centre, half = rate + pull / 2, (pull * rate * (1 - rate) + pull**2 / 4).sqrt()
    # At a rate of 0 or 1, rounding could leave the rate a hair outside its own interval.
    return ((centre - half) / (1 + pull)).clip(upper_bound=rate), ((centre + half) / (1 + pull)).clip(lower_bound=rate)
