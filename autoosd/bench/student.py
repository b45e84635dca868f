"""Student's t distribution. SciPy is too large for a board, and only the tests use it."""

import math
from functools import lru_cache
from statistics import NormalDist

HIGHEST_CONFIDENCE = 0.9999


def _central_probability(angle: float, freedom: float) -> float:
    """P(|T| <= sqrt(freedom) * tan(angle)).

    Under that substitution the density is proportional to cos(angle) ** (freedom - 1), which is
    smooth on a finite range, so Simpson's rule is exact enough.
    """
    steps = 200
    width = angle / steps
    total = sum(
        (1 if i in (0, steps) else 4 if i % 2 else 2) * math.cos(i * width) ** (freedom - 1)
        for i in range(steps + 1)
    )
    return float(_peak(freedom) * total * width / 3)


def _peak(freedom: float) -> float:
    """Return the density of the angle's magnitude at 0."""
    return (
        2 * math.exp(math.lgamma((freedom + 1) / 2) - math.lgamma(freedom / 2)) / math.sqrt(math.pi)
    )


@lru_cache(maxsize=4096)  # a search for the boots needed asks for the same values again
def critical_value(confidence: float, freedom: float) -> float:
    """Return the t of a two-sided interval, for freedom >= 1 and up to the highest confidence."""
    # The normal distribution's value is smaller. The density only falls, so Newton's steps climb
    # from there to the answer and never pass it.
    angle = math.atan(NormalDist().inv_cdf((1 + confidence) / 2) / math.sqrt(freedom))
    for _ in range(50):
        missing = confidence - _central_probability(angle, freedom)
        if missing < 1e-10:
            break
        angle += missing / (_peak(freedom) * math.cos(angle) ** (freedom - 1))
    return math.sqrt(freedom) * math.tan(angle)
