"""Student's t distribution. SciPy is too large for a board, and serves as the tests' oracle."""

import math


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
    scale = math.exp(math.lgamma((freedom + 1) / 2) - math.lgamma(freedom / 2)) / math.sqrt(math.pi)
    return float(2 * scale * total * width / 3)


def critical_value(confidence: float, freedom: float) -> float:
    """The t that a two-sided interval reaches to, for freedom >= 1 and confidence <= 0.99."""
    low, high = 0.0, math.atan(64 / math.sqrt(freedom))
    for _ in range(32):
        middle = (low + high) / 2
        if _central_probability(middle, freedom) < confidence:
            low = middle
        else:
            high = middle
    return math.sqrt(freedom) * math.tan((low + high) / 2)
