"""The parameters of a simulation. This module does not import torch."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate

from detector.data.errors import UserError
from detector.data.labels import LabelKind

UNLABELLED = "unlabelled"
KINDS = (LabelKind.BOXES, LabelKind.POINTS, LabelKind.COUNTS, LabelKind.TAGS, UNLABELLED)
_PART_PATTERN = re.compile(rf"({'|'.join(KINDS)})=(rest|\d{{1,9}}[%m]?)")
_QUEUE_PATTERN = re.compile(r"queue=([1-9]\d{0,6})m")


@dataclass(frozen=True)
class SimulationConfig:
    """The parameters that all runs of a simulation share."""

    recipe: str
    overrides: list[str]  # of the recipe's settings, as NAME=VALUE
    steps: int
    seed_count: int
    holdout_count: int  # training images to evaluate on; 0 uses the validation set
    has_uniform_clicks: bool  # clicks fall anywhere in the box, not near its centre
    max_images: int | None = None  # training images to use: the same ones for every seed


@dataclass(frozen=True)
class Mixture:
    """How many images get each kind of label (`boxes=10,points=rest`), or the queue's time budget (`queue=90m`)."""

    parts: tuple[tuple[str, str], ...]  # (kind, amount)

    @classmethod
    def parse(cls, text: str) -> Mixture:
        text = text.lower().replace(" ", "")
        if match := _QUEUE_PATTERN.fullmatch(text):
            return cls((("queue", f"{match[1]}m"),))
        parts = []
        for part in text.split(","):
            match = _PART_PATTERN.fullmatch(part)
            if not match:
                raise UserError(
                    f"{part!r} is not KIND=N, KIND=N%, KIND=Nm or KIND=rest, where KIND is one of {', '.join(KINDS)}"
                )
            parts.append((match[1], match[2]))
        return cls(tuple(parts))

    @property
    def text(self) -> str:
        return ",".join(f"{kind}={amount}" for kind, amount in self.parts)

    @property
    def queue_seconds(self) -> float | None:
        kind, amount = self.parts[0]
        return 60 * int(amount[:-1]) if kind == "queue" else None

    def assign_kinds(self, image_count: int, estimate_seconds: Callable[[int, str], float]) -> list[str]:
        """Return the label kind of each image that the mixture uses, in order.

        `estimate_seconds(index, kind)` is the time to label an image. An amount in minutes includes the earlier parts.
        """
        kinds: list[str] = []
        if self.queue_seconds:
            return kinds
        for kind, amount in self.parts:
            remaining_count = image_count - len(kinds)
            if amount == "rest":
                count = remaining_count
            elif amount.endswith("%"):
                count = image_count * int(amount[:-1]) // 100
            elif amount.endswith("m"):
                spent_seconds = sum(estimate_seconds(index, assigned) for index, assigned in enumerate(kinds))
                totals = accumulate(estimate_seconds(index, kind) for index in range(len(kinds), image_count))
                count = sum(spent_seconds + total <= 60 * int(amount[:-1]) for total in totals)
            else:
                count = int(amount)
            if count > remaining_count:
                raise UserError(f"{self.text} needs more than the {image_count:,} boxed training images")
            kinds += [kind] * count
        if not {LabelKind.BOXES, LabelKind.POINTS}.intersection(kinds):
            raise UserError(f"{self.text} has neither boxes nor points, which training needs")
        return kinds
