"""What a label file says about a shape apart from its geometry: who made it, and its benchmark flags."""

import math
from collections.abc import Mapping
from typing import NamedTuple
from xml.etree.ElementTree import Element

from detector.data.labels import Origin

SCORE_KEYS = ("score", "confidence", "conf", "probability")
FLAG_KEYS = ("difficult", "truncated", "ignore", "iscrowd")
ATTRIBUTE_KEYS = frozenset({*SCORE_KEYS, *FLAG_KEYS})
TRUE_VALUES = frozenset({"1", "1.0", "true", "yes"})
SCORE_CAUSE = "they have a confidence score"


class ShapeAttributes(NamedTuple):
    origin: Origin = Origin.DRAWN
    prediction_cause: str = ""  # why the shape is taken as a model's unchecked output; empty for a user's shape
    score: float | None = None
    difficult: bool = False
    truncated: bool = False
    ignore: bool = False
    iscrowd: bool = False

    def with_score(self, score: float) -> ShapeAttributes:
        """Return the attributes of a prediction. A percentage is scaled to 0..1, and any other scale is dropped."""
        fraction = score / 100 if score > 1 else score
        return self._replace(prediction_cause=SCORE_CAUSE, score=fraction if 0 <= fraction <= 1 else None)

    def as_checked(self, origin: Origin) -> ShapeAttributes:
        """Return the attributes of a shape that a user has made or checked, whatever its score."""
        return self._replace(origin=origin, prediction_cause="", score=None)


DRAWN = ShapeAttributes()
_PLAIN_ATTRIBUTES = {origin: ShapeAttributes(origin) for origin in Origin}


def parse_flag(value: object) -> bool:
    """Return whether `value` means true. Tools also write `Unspecified` and null, which do not."""
    return bool(value) and str(value).strip().lower() in TRUE_VALUES


def parse_attributes(values: Mapping[str, object], origin: Origin = Origin.DRAWN) -> ShapeAttributes:
    """Read the flags and the score from `values`, whose keys are in lower case."""
    if ATTRIBUTE_KEYS.isdisjoint(values):
        return _PLAIN_ATTRIBUTES[origin]
    difficult, truncated, ignore, iscrowd = (parse_flag(values.get(key)) for key in FLAG_KEYS)
    attributes = ShapeAttributes(origin, "", None, difficult, truncated, ignore, iscrowd)
    for key in SCORE_KEYS:
        if key in values and (score := _parse_score(values[key])) is not None:
            return attributes.with_score(score)
    return attributes


def _parse_score(value: object) -> float | None:
    """Return None unless `value` is a number: an annotator's own `confidence` attribute may be a word."""
    try:
        score = float(str(value).removesuffix("%").replace(",", "."))
    except ValueError:
        return None
    return score if math.isfinite(score) else None


def read_child_texts(element: Element) -> dict[str, str]:
    """Return the text of each child of `element`, by its tag in lower case."""
    return {child.tag.lower(): child.text or "" for child in element}
