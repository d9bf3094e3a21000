"""Measurements with optional targets, and their report."""

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Measurement:
    name: str
    value: float
    unit: str
    minimum: float | None = None
    maximum: float | None = None
    note: str = ""

    @property
    def margin(self) -> float:
        """The factor by which `value` beats its target. Below 1, the target is missed."""
        if self.minimum is not None:
            return self.value / self.minimum
        return float("inf") if self.maximum is None or self.value <= 0 else self.maximum / self.value

    def __str__(self) -> str:
        bounds = ((">=", self.minimum), ("<=", self.maximum))
        target = "".join(f"{operator} {bound:g}" for operator, bound in bounds if bound is not None)
        status = ""
        if target:
            status = "ok" if self.margin >= 1 else "MISSED"
        return f"{self.name:<54}{self.value:>9.4g} {self.unit:<9}{target:<10}{status:<7}{self.note}".rstrip()


def print_report(measurements: Iterable[Measurement]) -> int:
    """Print `measurements` by descending margin. Return the exit status: 1 if a target is missed, otherwise 0."""
    ordered = sorted(measurements, key=lambda measurement: -measurement.margin)
    print(*ordered, sep="\n")
    return 0 if all(measurement.margin >= 1 for measurement in ordered) else 1
