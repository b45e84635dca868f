"""What one boot measured."""

from autoosd.schema import Model


class Sample(Model):
    score: float  # higher is better
    control: float | None = None  # the rate of a loop that never enters the kernel
    metrics: dict[str, float] = {}
