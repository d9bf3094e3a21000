"""Keeping imported predictions across a class merge, since the worker cannot compute them again."""

from collections.abc import Mapping
from dataclasses import replace

from sqlalchemy import bindparam, select, update
from sqlalchemy.orm import Session

from db.enums import ImageState
from db.predictions.pseudo_labels import HAS_IMPORTED_PREDICTIONS
from db.tables import Image, PseudoLabelRow
from detector.data.labels import PseudoLabel

AWAITS_CHECK = (Image.state == ImageState.UNLABELLED) & HAS_IMPORTED_PREDICTIONS
_UPDATE_LABEL = (
    update(PseudoLabelRow).where(PseudoLabelRow.image_id == bindparam("row_id")).values(label=bindparam("new_label"))
)


def remap_classes(session: Session, new_ids: Mapping[int, int | None]) -> None:
    """Replace each class in `new_ids` by its value in all imported predictions, or remove it if the value is None."""
    query = select(PseudoLabelRow.image_id, PseudoLabelRow.label).where(PseudoLabelRow.import_id.is_not(None))
    rows = []
    for image_id, label in session.execute(query.execution_options(yield_per=2000)):
        if any(detection.class_id in new_ids for detection in label.kept):
            pairs = ((detection, new_ids.get(detection.class_id, detection.class_id)) for detection in label.kept)
            kept = tuple(replace(detection, class_id=class_id) for detection, class_id in pairs if class_id)
            rows.append({"row_id": image_id, "new_label": PseudoLabel(kept)})
    if rows:
        session.connection().execute(_UPDATE_LABEL, rows)
