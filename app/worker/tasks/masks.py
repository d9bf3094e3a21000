"""Generates SAM 2 masks for the project's boxes, one image at a time."""

import torch

from app.worker.unreadable_images import UnreadableImageGuard
from db import settings
from db.predictions import masks as mask_store
from db.store import Store
from detector.data.labels import Mark
from detector.inference.mask_predictor import MaskPredictor


def generate_next_masks(store: Store, predictor: MaskPredictor) -> bool:
    """Generate the missing masks of one image. Return False if no image lacks masks."""
    with store.read_transaction() as session:
        stale_records = mask_store.list_stale(session, 1)
    if not stale_records:
        return False
    record = stale_records[0]
    example = record.to_example(store.directory)
    boxes = [box for box in mask_store.get_boxes(record) if not box.mask]
    boxes.sort(key=lambda box: repr(predictor.select_view(example, box)))  # so that each view is embedded once
    masked_boxes = [Mark(box.at, mask=predictor.predict_mask(example, box)) for box in boxes]
    with store.write_transaction() as session:
        mask_store.save_masks(session, record, masked_boxes)
    return True


class MaskTask:
    def __init__(self, store: Store, device: torch.device, skip_unreadable_images: UnreadableImageGuard) -> None:
        self._store = store
        self._predictor = MaskPredictor(device, store.cache)
        self._skip_unreadable_images = skip_unreadable_images

    def generate_masks(self) -> bool:
        """Process one image. Return False if masks are disabled for the project or none is missing."""
        with self._store.read_transaction() as session:
            if not settings.read_setting(session, settings.ModelSettings).makes_masks:
                return False
        with self._skip_unreadable_images():
            return generate_next_masks(self._store, self._predictor)
        return True  # the image was unreadable
