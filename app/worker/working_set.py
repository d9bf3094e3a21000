"""The examples that the trainer keeps in memory: all of a small project, or the newest and a rotating sample."""

import random
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path

from db.catalog import images
from db.enums import ImageState
from db.predictions import change_feed
from db.store import Session
from detector.data.labels import FULLY_BOXED, Example

MAX_IMAGES = 4000  # labelled images; the feature cache holds two views of each
MAX_MARKS = 400_000
MAX_UNLABELLED_IMAGES = 2000
ROTATION_SIZE = 200
SAMPLES_PER_ROTATION = 4 * ROTATION_SIZE
LOAD_BATCH_SIZE = 50


class Group(Enum):
    BOXED = auto()
    WEAK = auto()
    UNLABELLED = auto()

    @classmethod
    def from_state(cls, state: str, kind: str | None) -> Group:
        if state == ImageState.UNLABELLED:
            return cls.UNLABELLED
        return cls.BOXED if kind in FULLY_BOXED else cls.WEAK


@dataclass
class ChangeSet:
    changed: dict[int, Example] = field(default_factory=dict)
    removed: list[int] = field(default_factory=list)
    new_label_counts: Counter[Group] = field(default_factory=Counter)  # in the whole project
    new_object_count: int = 0  # verdicts of object tasks, which `new_label_counts` excludes


class WorkingSet:
    def __init__(self, project: Path, max_unlabelled: int) -> None:
        self.examples: dict[int, Example] = {}
        self.mark_count = 0
        self._project = project
        self._max_unlabelled = max_unlabelled
        self._group_ids: dict[Group, dict[int, None]] = {group: {} for group in Group}  # ordered sets, oldest first
        self._change_sequence = 0
        # The last random key that rotation has reached, for labelled (False) and for unlabelled (True) images.
        self._rotation_cursors = dict.fromkeys((False, True), random.random())

    @property
    def labelled_count(self) -> int:
        return len(self.examples) - len(self._group_ids[Group.UNLABELLED])

    def has_localized_object(self, accepts_clicks: bool, requires_class: bool) -> bool:
        """Return whether any label has a box, or with `accepts_clicks` a click, that training can start from."""
        return any(
            (mark.is_box or accepts_clicks) and (mark.class_id or not requires_class)
            for example in self.examples.values()
            if example.covered
            for mark in example.evidence.marks
        )

    def apply_changes(self, session: Session, known_revision: int) -> ChangeSet:
        """Load the images that changed since the last call. Labels after `known_revision` count as new."""
        object_revision_ids = change_feed.get_object_revision_ids(session, known_revision)
        changes = ChangeSet(new_object_count=len(object_revision_ids))
        unlabelled_capacity = self._max_unlabelled - len(self._group_ids[Group.UNLABELLED])
        newest_ids = {
            group: deque[int](maxlen=unlabelled_capacity if group is Group.UNLABELLED else MAX_IMAGES)
            for group in Group
        }
        loaded_ids: list[int] = []
        for change in change_feed.iterate_changes(session, self._change_sequence):
            self._change_sequence = change.change_sequence
            if not change.is_usable:
                self.remove_image(change.image_id, changes)
                continue
            group = Group.from_state(change.state, change.kind)
            if change.image_id in self.examples:
                loaded_ids.append(change.image_id)
            else:
                newest_ids[group].append(change.image_id)
            if (change.revision_id or 0) > known_revision and change.revision_id not in object_revision_ids:
                changes.new_label_counts[group] += 1
        for record in images.get_records(session, loaded_ids):
            previous = self.examples[record.id]
            # A label that changes without a new revision was reverted, and the model must unlearn it.
            has_known_revision = (record.revision_id or 0) <= known_revision
            if has_known_revision and previous.covered and previous != record.to_example(self._project):
                changes.new_label_counts[Group.BOXED] += 1
            self._add_record(record, changes)
        self._load_images(session, sorted(image_id for group in Group for image_id in newest_ids[group]), changes)
        return changes

    def rotate_images(self, session: Session) -> ChangeSet:
        """Load the next ROTATION_SIZE images in random order, which evicts those that were loaded first."""
        changes = ChangeSet()
        rotates_unlabelled = self._max_unlabelled > ROTATION_SIZE
        for unlabelled in (False, True) if rotates_unlabelled else (False,):
            keys = change_feed.list_by_random_key(
                session, self._rotation_cursors[unlabelled], ROTATION_SIZE, unlabelled
            )
            self._rotation_cursors[unlabelled] = max(keys.values()) if len(keys) == ROTATION_SIZE else -1
            self._load_images(session, [image_id for image_id in keys if image_id not in self.examples], changes)
        return changes

    def remove_image(self, image_id: int, changes: ChangeSet) -> None:
        """Remove the image if it is loaded, and record that in `changes`."""
        if self._discard_example(image_id):
            changes.changed.pop(image_id, None)
            changes.removed.append(image_id)

    def _load_images(self, session: Session, image_ids: Sequence[int], changes: ChangeSet) -> None:
        for batch_ids in images.split_into_chunks(image_ids, LOAD_BATCH_SIZE):
            for record in images.get_records(session, batch_ids):
                self._add_record(record, changes)

    def _add_record(self, record: images.ImageRecord, changes: ChangeSet) -> None:
        self._discard_example(record.id)
        example = record.to_example(self._project)
        self.examples[record.id] = changes.changed[record.id] = example
        group = Group.from_state(record.state, record.label.kind if record.label else None)
        self._group_ids[group][record.id] = None
        self.mark_count += len(example.evidence.marks)

        unlabelled_ids = self._group_ids[Group.UNLABELLED]
        if len(unlabelled_ids) > self._max_unlabelled:
            self.remove_image(next(iter(unlabelled_ids)), changes)
        # Evict from the larger group, so that weakly labelled images never displace the few boxed ones.
        while self.labelled_count > MAX_IMAGES or (self.mark_count > MAX_MARKS and self.labelled_count > 1):
            larger_group_ids = max(self._group_ids[Group.BOXED], self._group_ids[Group.WEAK], key=len)
            self.remove_image(next(iter(larger_group_ids)), changes)

    def _discard_example(self, image_id: int) -> bool:
        """Return whether the image was loaded."""
        example = self.examples.pop(image_id, None)
        if example is None:
            return False
        self.mark_count -= len(example.evidence.marks)
        for image_ids in self._group_ids.values():
            image_ids.pop(image_id, None)
        return True
