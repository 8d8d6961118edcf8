"""Takes turns among the sides of a comparison, and judges it."""

import sys
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from statistics import median
from typing import TypeVar

from ..brokers import Figures
from ..targets import verdict

Trial = TypeVar("Trial", bound=Hashable)
Samples = dict[str, list[float]]

SIZES = (1000, 2500, 5000)


def alternate(rounds: int, trials: Sequence[Trial], measure: Callable[[Trial], Figures]) -> dict[Trial, Samples]:
    """Back and forth, so that a slow minute on the machine falls on both sides of a ratio."""
    results: dict[Trial, Samples] = {trial: {} for trial in trials}
    for number in range(1, rounds + 1):
        for trial in trials if number % 2 else reversed(trials):
            figures = measure(trial)
            print(f"round {number}: {trial}: {figures}", file=sys.stderr)
            for name, figure in figures.items():
                results[trial].setdefault(name, []).append(figure)
    return results


@dataclass(frozen=True)
class Side:
    name: str
    samples: list[float]

    def median(self) -> float:
        return median(self.samples)

    def cells(self) -> list[str]:
        middle, lowest, highest = map(shown, (self.median(), min(self.samples), max(self.samples)))
        return [self.name, f"{middle} ({lowest}–{highest})"]


def shown(figure: float) -> str:
    return f"{figure:,.0f}" if figure >= 100 else f"{figure:.3g}"


@dataclass(frozen=True)
class Row:
    """The ratio of the medians is to be at least `least`, or under `under`."""

    work: str
    unit: str
    ours: Side
    against: Side
    least: float | None = None
    under: float | None = None

    HEADING = ("Work", "Unit", "Of", "Figure", "Against", "Figure", "Ratio", "Target")

    def ratio(self) -> float:
        return self.ours.median() / self.against.median()

    def target(self) -> str:
        if self.least is not None:
            return f"{self.least:g}×: {verdict(self.ratio() >= self.least)}"
        if self.under is not None:
            return f"under {self.under:g}×: {verdict(self.ratio() < self.under)}"
        return ""

    def cells(self) -> list[str]:
        return [self.work, self.unit, *self.ours.cells(), *self.against.cells(), f"{self.ratio():.2f}×", self.target()]
