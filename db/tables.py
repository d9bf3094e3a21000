"""The ORM schema. Its classes are used only inside `db`, whose functions take ids and return immutable records.

A change here needs a migration in `migrations/versions`, which also defines the triggers of the counter tables.

Some queries add 0 or "" to a column. That stops SQLite from using the column's index where another plan is faster.
"""

import time
from typing import Any

from sqlalchemy import JSON, BigInteger, Double, ForeignKey, Index, Integer, MetaData, func, select, text
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from db.core.column_types import IdSet, JsonRecord
from db.enums import BoxStatus, ImageState, Purpose
from detector.data.labels import Detection, Evidence, Mark, PseudoLabel
from detector.data.matching import Disagreement

NO_PSEUDO_LABEL = -1  # `Image.pseudo_label_steps` of an image that needs a pseudo-label and has no current one


def _create_partial_index(table: str, non_null_column: str, key: str = "", name: str = "") -> Index:
    """Return an index of the rows in which `non_null_column` is set. `key` and `name` default to that column.

    The column is NULL in most rows, and SQLite would wrongly choose a full index to find those.
    """
    index_name = f"ix_{table}_{name or non_null_column}"
    return _create_filtered_index(index_name, f"{non_null_column} IS NOT NULL", key or non_null_column)


def _create_filtered_index(index_name: str, condition: str, *keys: str) -> Index:
    return Index(index_name, *keys, sqlite_where=text(condition), postgresql_where=text(condition))


class Base(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "pk": "pk_%(table_name)s",
        }
    )
    type_annotation_map = {
        float: Double,
        Evidence: JsonRecord(Evidence),
        Mark: JsonRecord(Mark),
        Detection: JsonRecord(Detection),
        PseudoLabel: JsonRecord(PseudoLabel),
        Disagreement: JsonRecord(Disagreement),
    }


class Setting(Base):
    __tablename__ = "settings"
    key: Mapped[str] = mapped_column(primary_key=True)
    value: Mapped[Any] = mapped_column(JSON)


class ObjectClass(Base):
    __tablename__ = "classes"
    id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    name: Mapped[str] = mapped_column(unique=True)
    is_retired: Mapped[bool] = mapped_column(default=False)
    merged_into: Mapped[int | None]
    is_stuff: Mapped[bool] = mapped_column(default=False)  # uncountable, like sky: one panoptic segment per image
    former_names: Mapped[list[str]] = mapped_column(JSON, default=list, server_default="[]")  # before renames


class Image(Base):
    __tablename__ = "images"
    __table_args__ = (
        Index(
            "ix_images_queue",
            "state",
            "is_validation",
            "skip_count",
            "priority",
            "random_key",
            "classes_covered",
            "kind",
        ),
        Index("ix_images_pseudo_labels", "pseudo_label_steps", "state", "change_sequence"),
        _create_partial_index("images", "lease_owner"),
        _create_partial_index("images", "requeue_reason"),
        _create_partial_index("images", "auditor"),
        _create_partial_index("images", "read_error"),
        _create_filtered_index("ix_images_accepted_boxes", "accepted_box_count > 0", "random_key"),
    )
    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(index=True)  # relative to the imported directory
    path: Mapped[str] = mapped_column(unique=True)  # absolute, or relative to the project directory for uploads
    digest: Mapped[str] = mapped_column(index=True)
    width: Mapped[int]
    height: Mapped[int]
    random_key: Mapped[float]  # uniform in [0, 1): orders the queue and selects the validation sample
    is_validation: Mapped[bool] = mapped_column(default=False)  # held out: boxed without the model, never trained on
    is_test: Mapped[bool] = mapped_column(default=False)  # held out, and also excluded from evaluation
    skip_count: Mapped[int] = mapped_column(default=0)
    # Increases, project-wide, whenever the image's training data changes. The worker polls it.
    change_sequence: Mapped[int] = mapped_column(index=True)
    first_label_change: Mapped[int | None]  # `change_sequence` when it first had a draft or label; never reset
    # The training step count of the model that made the current pseudo-label, or NO_PSEUDO_LABEL.
    # None if the image needs no pseudo-label, because it is held out or fully boxed.
    pseudo_label_steps: Mapped[int | None]
    read_error: Mapped[str | None]  # set if the worker cannot read the file

    # Copied from the current revision, so that lists and the queue need no join.
    state: Mapped[str] = mapped_column(default=ImageState.UNLABELLED)
    revision_id: Mapped[int | None]
    kind: Mapped[str | None]
    classes_covered: Mapped[int] = mapped_column(default=0)
    author: Mapped[str | None] = mapped_column(index=True)  # of the latest revision with Purpose.LABELLING
    manual_box_count: Mapped[int] = mapped_column(default=0, server_default="0")
    accepted_box_count: Mapped[int] = mapped_column(default=0, server_default="0")

    priority: Mapped[float] = mapped_column(default=0)  # the worker's ranking; the queue sorts by it, then `random_key`
    lease_owner: Mapped[str | None]
    lease_expires: Mapped[float] = mapped_column(default=0)  # Unix time
    task_type: Mapped[str | None]  # the TaskType assigned to `lease_owner`
    # With a `requeue_reason`, the image is back in the queue for `returned_to`, or for any user if that is None.
    requeue_reason: Mapped[str | None]
    returned_to: Mapped[str | None]
    note: Mapped[str | None]  # the lead's comment on an image that was sent back
    auditor: Mapped[str | None]  # set while the open audit has not scored this image
    is_gold: Mapped[bool] = mapped_column(default=False, index=True)

    # `change_sequence` and the model's step count when its detections were last compared with the label.
    inspected_change: Mapped[int] = mapped_column(default=0)
    inspected_steps: Mapped[int] = mapped_column(default=0)
    confirmed_revision: Mapped[int | None]  # the revision that a lead confirmed as correct


LAST_CHANGE_QUERY = select(func.max(Image.change_sequence))


class Import(Base):
    """An import that stored labels or predictions. Those rows have its `id` as their `import_id`."""

    __tablename__ = "imports"
    id: Mapped[str] = mapped_column(primary_key=True)
    title: Mapped[str]
    created: Mapped[float] = mapped_column(default=time.time)
    is_undone: Mapped[bool] = mapped_column(default=False)


class Revision(Base):
    """A submitted label. Rows are append-only: an undo or a revert sets `revert_id` instead of deleting them."""

    __tablename__ = "revisions"
    __table_args__ = (
        _create_partial_index("revisions", "batch"),
        _create_partial_index("revisions", "revert_id"),
        _create_partial_index("revisions", "import_id"),
        _create_partial_index("revisions", "active_seconds", key="id"),
        _create_partial_index("revisions", "batch", key="id", name="review"),
    )
    id: Mapped[int] = mapped_column(primary_key=True)
    image_id: Mapped[int] = mapped_column(ForeignKey(Image.id), index=True)
    token: Mapped[str | None] = mapped_column(unique=True)  # idempotency key of the submission
    author: Mapped[str] = mapped_column(index=True)
    purpose: Mapped[str] = mapped_column(default=Purpose.LABELLING)
    batch: Mapped[str | None]  # token of the review batch that created the revision
    replaced_pseudo_label: Mapped[PseudoLabel | None] = mapped_column(deferred=True)  # restored if `batch` is undone
    revert_id: Mapped[str | None]  # shared by all revisions that were reverted together
    import_id: Mapped[str | None]
    created: Mapped[float] = mapped_column(default=time.time)
    kind: Mapped[str]
    evidence: Mapped[Evidence]
    covered: Mapped[frozenset[int]] = mapped_column(IdSet)  # ids of the classes that the author checked for
    active_seconds: Mapped[float | None]
    # An imported label has no `active_seconds`. Its time is estimated from these counts: see `costs.Effort`.
    boxes: Mapped[int] = mapped_column(default=0)
    first_clicks: Mapped[int] = mapped_column(default=0)
    further_clicks: Mapped[int] = mapped_column(default=0)
    tag_answers: Mapped[int] = mapped_column(default=0)


class ImageCount(Base):
    """Row counts of `images` by group, maintained by triggers. An empty string represents NULL."""

    __tablename__ = "image_counts"
    state: Mapped[str] = mapped_column(primary_key=True)
    kind: Mapped[str] = mapped_column(primary_key=True)
    is_validation: Mapped[bool] = mapped_column(primary_key=True)
    is_test: Mapped[bool] = mapped_column(primary_key=True)
    classes_covered: Mapped[int] = mapped_column(primary_key=True)
    author: Mapped[str] = mapped_column(primary_key=True)
    images: Mapped[int]


class TimeTotals:
    """Mixin with the sums of the `Revision` columns of the same names."""

    active_seconds: Mapped[float] = mapped_column(default=0)
    boxes: Mapped[float] = mapped_column(default=0)
    first_clicks: Mapped[float] = mapped_column(default=0)
    further_clicks: Mapped[float] = mapped_column(default=0)
    tag_answers: Mapped[float] = mapped_column(default=0)


class TimeSpent(TimeTotals, Base):
    """Totals of `revisions` by group, including reverted revisions, maintained by triggers."""

    __tablename__ = "time_spent"
    author: Mapped[str] = mapped_column(primary_key=True)
    kind: Mapped[str] = mapped_column(primary_key=True)
    purpose: Mapped[str] = mapped_column(primary_key=True)
    is_timed: Mapped[bool] = mapped_column(primary_key=True)
    is_validation: Mapped[bool] = mapped_column(primary_key=True)
    labels: Mapped[int]  # number of revisions
    images: Mapped[int]  # number of distinct images


class Draft(Base):
    __tablename__ = "drafts"
    image_id: Mapped[int] = mapped_column(ForeignKey(Image.id), primary_key=True)
    evidence: Mapped[Evidence]
    active_seconds: Mapped[float]
    token: Mapped[str] = mapped_column(default="")  # of the edit session that wrote the draft last
    version: Mapped[int] = mapped_column(default=0)  # incremented when `evidence` changes
    author: Mapped[str | None]
    sequence: Mapped[int] = mapped_column(default=0, server_default="0")  # orders the writes of one token


class ConflictVersion(Base):
    """The version that was not chosen in an edit conflict. It is never trained on or exported."""

    __tablename__ = "conflict_versions"
    id: Mapped[int] = mapped_column(primary_key=True)
    image_id: Mapped[int] = mapped_column(ForeignKey(Image.id), index=True)
    author: Mapped[str | None]
    created: Mapped[float] = mapped_column(default=time.time)
    evidence: Mapped[Evidence]


class RevertSnapshot(Base):
    """The draft and the `Image` columns that reverting `author` cleared, stored until a restore."""

    __tablename__ = "revert_snapshots"
    author: Mapped[str] = mapped_column(primary_key=True)
    image_id: Mapped[int] = mapped_column(ForeignKey(Image.id), primary_key=True)
    last_revision_id: Mapped[int]  # of the project at the revert; a later label supersedes the snapshot
    draft: Mapped[Evidence | None]
    draft_seconds: Mapped[float] = mapped_column(default=0)
    draft_version: Mapped[int] = mapped_column(default=0)
    requeue_reason: Mapped[str | None]
    note: Mapped[str | None]
    returned_to: Mapped[str | None]
    is_gold: Mapped[bool] = mapped_column(default=False)


class ImageClass(Base):
    """A class that an image's current label references, with its number of marks."""

    __tablename__ = "image_classes"
    image_id: Mapped[int] = mapped_column(ForeignKey(Image.id), primary_key=True)
    class_id: Mapped[int] = mapped_column(ForeignKey(ObjectClass.id), primary_key=True, index=True)
    marks: Mapped[int]


class PseudoLabelRow(Base):
    """An image's latest pseudo-label. It is current only while `change_sequence` equals the image's."""

    __tablename__ = "pseudo_labels"
    __table_args__ = (_create_partial_index("pseudo_labels", "import_id"),)
    image_id: Mapped[int] = mapped_column(ForeignKey(Image.id), primary_key=True)
    change_sequence: Mapped[int]
    steps: Mapped[int]
    label: Mapped[PseudoLabel]
    import_id: Mapped[str | None]  # set for imported predictions


class SuggestionCandidates(Base):
    """What each source predicted for a click task before it was labelled. `kept` was suggested, and `dropped` not."""

    __tablename__ = "suggestion_candidates"
    image_id: Mapped[int] = mapped_column(ForeignKey(Image.id), primary_key=True)
    after_revision: Mapped[int]  # the project's latest revision id when the row was written
    probe: Mapped[PseudoLabel | None]
    detector: Mapped[PseudoLabel | None]


class MaskRow(Base):
    """The SAM 2 masks of an image, each with the box that prompted it."""

    __tablename__ = "masks"
    image_id: Mapped[int] = mapped_column(ForeignKey(Image.id), primary_key=True)
    revision_id: Mapped[int]
    steps: Mapped[int]  # of the model, if the boxes came from a pseudo-label
    marks: Mapped[Evidence]


class CurvePoint(TimeTotals, Base):
    """A saved model, its accuracy, and the labelling time of its training labels. See `CurvePointRecord`."""

    __tablename__ = "curve_points"
    id: Mapped[int] = mapped_column(primary_key=True)
    label_revision: Mapped[int]
    steps: Mapped[int]
    recipe: Mapped[str]
    seed: Mapped[int] = mapped_column(BigInteger().with_variant(Integer, "sqlite"))
    model_file: Mapped[str]
    validation_set: Mapped[str | None]
    validation_images: Mapped[int] = mapped_column(default=0)
    ap: Mapped[float | None]
    ap_low: Mapped[float | None]
    ap_high: Mapped[float | None]
    ap50: Mapped[float | None]
    class_ap: Mapped[dict[str, float]] = mapped_column(JSON, default=dict)
    # The project's when the model was saved. None if the model may have been trained on unlabelled images.
    change_sequence: Mapped[int | None]
    validation_ap: Mapped[float | None]
    new_images: Mapped[int | None]


class ImageScore(Base):
    """A saved model's result on an image that it was not trained on. See `db.metrics.image_scores`."""

    __tablename__ = "image_scores"
    point_id: Mapped[int] = mapped_column(primary_key=True)  # of the curve point
    image_id: Mapped[int] = mapped_column(ForeignKey(Image.id), primary_key=True)
    revision_id: Mapped[int]
    proxy: Mapped[dict[str, list[float]]] = mapped_column(JSON)
    jackknife_ap: Mapped[float | None]  # the mAP without this validation image; None for a training image


class QualityPoint(TimeTotals, Base):
    """The estimated label quality after some labelling time."""

    __tablename__ = "quality_points"
    id: Mapped[int] = mapped_column(primary_key=True)
    label_revision: Mapped[int]
    quality: Mapped[dict[str, Any]] = mapped_column(JSON)


class Proposal(Base):
    """A box of a current pseudo-label that awaits review. The table lets such boxes be sorted across images."""

    __tablename__ = "proposals"
    __table_args__ = (
        Index("ix_proposals_grid", "class_id", "expected_iou", "image_id", "box_index"),
        Index("ix_proposals_refine", "status", "expected_iou", "image_id", "box_index"),
    )
    image_id: Mapped[int] = mapped_column(ForeignKey(Image.id), primary_key=True)
    box_index: Mapped[int] = mapped_column(primary_key=True)  # into `PseudoLabel.kept`
    class_id: Mapped[int]
    expected_iou: Mapped[float]
    status: Mapped[str] = mapped_column(server_default=BoxStatus.PENDING.value)


class BoxCount(Base):
    """The number of boxes of submitted images by BoxStatus and expected IoU, maintained by `proposals.py`."""

    __tablename__ = "box_counts"
    status: Mapped[str] = mapped_column(primary_key=True)
    iou_bin: Mapped[int] = mapped_column(primary_key=True)
    box_count: Mapped[int]
    expected_iou_sum: Mapped[float]


class ObjectTaskRow(Base):
    """An object as it was served to a user for refining or checking."""

    __tablename__ = "object_tasks"
    __table_args__ = (_create_partial_index("object_tasks", "lease_expires"),)
    id: Mapped[int] = mapped_column(primary_key=True)
    image_id: Mapped[int] = mapped_column(ForeignKey(Image.id), index=True)
    kind: Mapped[str]  # an ObjectTaskKind
    lease_owner: Mapped[str]
    lease_expires: Mapped[float | None]  # Unix time; None once the task is closed
    mark: Mapped[Mark | None]  # None for an object that a count or tag implies
    detection: Mapped[Detection]
    steps: Mapped[int]  # of the image's pseudo-label


class ObjectVerdictRow(Base):
    """The outcome of an object task."""

    __tablename__ = "object_verdicts"
    __table_args__ = (
        Index(None, "author", "id"),
        Index(None, "kind", "id"),
        _create_filtered_index("ix_object_verdicts_skips", "revision_id IS NULL", "kind", "active_seconds"),
    )
    id: Mapped[int] = mapped_column(primary_key=True)
    task_id: Mapped[int] = mapped_column(ForeignKey(ObjectTaskRow.id), index=True)
    token: Mapped[str] = mapped_column(unique=True)  # idempotency key
    author: Mapped[str]
    kind: Mapped[str]
    verdict: Mapped[str]
    created: Mapped[float] = mapped_column(default=time.time)
    active_seconds: Mapped[float]
    expected_iou: Mapped[float]  # of the model's box when it was served; ACCEPTED_IOU for an accepted box
    iou: Mapped[float | None]  # of that box with the result: 0 for a deletion or a check's wrong class, None for a skip
    mark: Mapped[Mark | None]  # the result; None for a deletion or a skip
    revision_id: Mapped[int | None] = mapped_column(ForeignKey(Revision.id))  # None for a skip
    is_undone: Mapped[bool] = mapped_column(default=False)


class DisagreementRow(Base):
    """A disagreement of the model with a label, current while `Image.inspected_change == Image.change_sequence`."""

    __tablename__ = "disagreements"
    image_id: Mapped[int] = mapped_column(ForeignKey(Image.id), primary_key=True)
    box_index: Mapped[int] = mapped_column(primary_key=True)
    class_id: Mapped[int]
    score: Mapped[float] = mapped_column(index=True)
    disagreement: Mapped[Disagreement]


class AuditedImage(Base):
    """The pseudo-label of a randomly sampled image. The counts are None until a user has corrected it."""

    __tablename__ = "audited_images"
    audit_id: Mapped[int] = mapped_column(primary_key=True)
    image_id: Mapped[int] = mapped_column(ForeignKey(Image.id), primary_key=True, index=True)
    steps: Mapped[int]
    label: Mapped[PseudoLabel]
    true_positive_count: Mapped[int | None]
    prediction_count: Mapped[int | None]
    object_count: Mapped[int | None]


class ImageEmbedding(Base):
    __tablename__ = "image_embeddings"
    image_id: Mapped[int] = mapped_column(ForeignKey(Image.id), primary_key=True)
    vector: Mapped[bytes]  # float16


class Account(Base):
    """A user's account. It is never deleted or renamed, because revisions reference their authors by name."""

    __tablename__ = "accounts"
    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(unique=True)
    role: Mapped[str]
    password_hash: Mapped[str]
    is_active: Mapped[bool] = mapped_column(default=True)


class Credential(Base):
    """A login, which has `expires`, or an API token, which has a `name`. Only the hash of the secret is stored."""

    __tablename__ = "credentials"
    id: Mapped[int] = mapped_column(primary_key=True)
    account_id: Mapped[int] = mapped_column(ForeignKey(Account.id))
    digest: Mapped[str] = mapped_column(unique=True)
    name: Mapped[str | None]
    expires: Mapped[float | None]


class GoldAnswer(Base):
    """An annotator's label of a gold image. It is compared with the reference label, and never trained on."""

    __tablename__ = "gold_answers"
    author: Mapped[str] = mapped_column(primary_key=True)
    image_id: Mapped[int] = mapped_column(ForeignKey(Image.id), primary_key=True)
    evidence: Mapped[Evidence]
    active_seconds: Mapped[float]
    after_revision: Mapped[int]  # the project's latest revision id when the row was last written
    is_closed: Mapped[bool]  # submitted or skipped
    agreement: Mapped[float | None]  # F1 score against the reference label; None until submitted
