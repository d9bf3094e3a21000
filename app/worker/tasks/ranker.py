"""Ranks the labelling queue by image embeddings and by the objects that the model expects in each image."""

import time

import numpy as np
import torch

from app.planning.ranking import Matrix, interleave_random_order, rank_candidates
from db.catalog import classes, images
from db.catalog.counters import ImageCounts
from db.catalog.images import ImageRecord
from db.metrics import planning
from db.store import Store
from detector.data.labels import DropReason
from detector.features.backbone import load_backbone
from detector.features.source import render_view
from detector.features.views import View
from detector.recipe import DINO, Recipe

EMBEDDING_SIDE = 168
MAX_RANKED_IMAGES = 100


def _estimate_object_counts(record: ImageRecord, class_count: int) -> Matrix | None:
    """Return the expected number of objects of each class, shape (class_count,), or None if nothing is known."""
    if record.label and not record.label.open_tags:
        class_ids = [mark.class_id for mark in record.label.marks if mark.class_id]
    elif record.pseudo_label:
        class_ids = [box.class_id for box in record.pseudo_label.kept]
    else:
        return None
    counts = np.bincount(np.array(class_ids, int), minlength=class_count + 1)[1:].astype(np.float32)
    if record.pseudo_label and not record.label:
        for box in record.pseudo_label.dropped:
            if box.dropped == DropReason.LOW_SCORE:
                counts[box.class_id - 1] += box.score
    return counts


class Ranker:
    def __init__(self, store: Store, recipe: Recipe, device: torch.device) -> None:
        self._store = store
        self._backbone_name = recipe.backbone if recipe.capabilities.uses_dinov2 else DINO
        self._device = device
        self._ranked_version: tuple[int, int] | None = None  # the change sequence and the model's steps

    def update_ranking(self, seconds: float, steps: int) -> bool:
        """Compute missing embeddings for about `seconds`, then rank the queue.

        Return False if the ranking was already current for the labels and for the model at `steps`.
        """
        with self._store.read_transaction() as session:
            version = (images.get_last_change(session), steps)
            if version == self._ranked_version:
                return False
            labelled_ids = planning.list_recently_labelled(session)
            candidate_ids = planning.list_ranking_candidates(session)
            random_ids = planning.list_in_random_order(session, MAX_RANKED_IMAGES)
            position = ImageCounts.from_session(session).finished
            image_ids = labelled_ids + candidate_ids
            embeddings = planning.get_embeddings(session, image_ids)
            records = [record for record in images.get_records(session, image_ids) if not record.read_error]

        deadline = time.monotonic() + seconds
        pending = [record for record in records if record.id not in embeddings] if len(candidate_ids) > 1 else []
        new_embeddings = {}
        for record in pending:
            new_embeddings[record.id] = self._embed_image(record)
            if time.monotonic() > deadline:
                break

        embeddings = {**embeddings, **new_embeddings}
        ranked_ids = self._rank_records([record for record in records if record.id in embeddings], embeddings)
        with self._store.write_transaction() as session:
            planning.save_embeddings(session, new_embeddings)
            planning.set_priorities(session, interleave_random_order(ranked_ids, random_ids, position))
        self._ranked_version = version if len(new_embeddings) == len(pending) else None
        return True

    def _embed_image(self, record: ImageRecord) -> bytes:
        """Return the image's embedding as float16 bytes."""
        pixels = render_view(record.to_example(self._store.directory), View(), EMBEDDING_SIDE)
        return load_backbone(self._backbone_name, self._device).embed_image(pixels).half().numpy().tobytes()

    def _rank_records(self, records: list[ImageRecord], embeddings: dict[int, bytes]) -> list[int]:
        """Return the ids of the unlabelled `records`, most valuable first."""
        records = sorted(records, key=lambda record: record.label is not None)
        candidate_count = sum(record.label is None for record in records)
        if not candidate_count:
            return []
        with self._store.read_transaction() as session:
            class_count = classes.get_max_id(session)
            image_counts = planning.count_images_by_class(session)
        vectors = np.stack([np.frombuffer(embeddings[record.id], np.float16) for record in records]).astype(np.float32)
        object_counts = {}
        for row, record in enumerate(records):
            counts = _estimate_object_counts(record, class_count)
            if counts is not None:
                object_counts[row] = counts
        images_per_class = np.array(
            [image_counts.get(class_id, 0) for class_id in range(1, class_count + 1)], np.float32
        )
        ranked_rows = rank_candidates(
            vectors[:candidate_count], vectors[candidate_count:], object_counts, images_per_class, MAX_RANKED_IMAGES
        )
        return [records[row].id for row in ranked_rows]
