"""The definition of the evaluation set and of the reserve from which the validation set grows."""

from sqlalchemy import select

from db.enums import ImageState
from db.tables import Image
from detector.data.labels import LabelKind

MAX_EVALUATION_IMAGES = 1000  # more images would cost worker time and barely narrow the confidence intervals
# Unlabelled images with a lower `random_key` are never trained on, so the validation set can grow without leakage.
RESERVED_FRACTION = 0.25

HAS_DRAWN_LABEL = Image.kind.in_([LabelKind.BOXES, LabelKind.EMPTY])
_IS_SCORABLE = (Image.state == ImageState.FINISHED) & Image.is_validation & ~Image.is_test & HAS_DRAWN_LABEL
EVALUATION_IMAGE_IDS = (
    select(Image.id).where(_IS_SCORABLE).order_by(Image.random_key).limit(MAX_EVALUATION_IMAGES).correlate(None)
)
