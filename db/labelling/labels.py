"""Saving users' labels: drafts, which are overwritten, and revisions, which are append-only."""

import time
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from sqlalchemy import bindparam, delete, func, insert, select, update
from sqlalchemy.orm import Session

from db.catalog import classes, images
from db.enums import ImageState, Purpose
from db.labelling import audit
from db.metrics.costs import Effort
from db.predictions import proposals
from db.tables import NO_PSEUDO_LABEL, ConflictVersion, Draft, Image, ImageClass, Revision
from detector.data.errors import UserError
from detector.data.labels import FULLY_BOXED, Evidence, LabelKind

LEASE_SECONDS = 600

# Every save executes these statements, and building one takes longer than executing it.
_DRAFT_QUERY = select(Draft).where(Draft.image_id == bindparam("image_id"))
_REVISION_BY_TOKEN_QUERY = select(Revision.id).where(Revision.token == bindparam("token"))
_DELETE_IMAGE_CLASSES = delete(ImageClass).where(ImageClass.image_id.in_(bindparam("image_ids", expanding=True)))
_INSERT_IMAGE_CLASSES = insert(ImageClass)


class EditConflictError(UserError):
    def __init__(self, other_author: str | None = None) -> None:
        origin = f"by {other_author}" if other_author else "in another window"
        super().__init__(f"this image's label was changed {origin} meanwhile")


@dataclass(frozen=True)
class Edit:
    """The current state of one edit session on an image."""

    token: str  # identifies the edit session: the same for its drafts and its submission
    base_revision: int | None  # the revision that the session started from
    evidence: Evidence
    active_seconds: float
    base_draft: int = 0  # the draft version that the session started from
    sequence: int = 0  # increases with each write of `token`
    # The session's starting point, if that had not reached the server when the session started.
    base_token: str | None = None  # a submission
    base_evidence: Evidence | None = None  # a draft
    resolves_conflict: bool = False  # store the replaced draft as a ConflictVersion


@dataclass(frozen=True)
class ImportedLabel:
    """A label from an imported dataset, already clipped to its image and validated."""

    image_id: int
    evidence: Evidence
    covered: frozenset[int]
    effort: Effort


def get_latest_revision(session: Session) -> int:
    """Return the project's highest revision id, or 0."""
    return session.scalar(select(func.max(Revision.id))) or 0


def get_histories(session: Session, image_ids: Sequence[int]) -> dict[int, list[Evidence]]:
    """Return the evidence of each image's revisions, excluding reverted ones."""
    histories: dict[int, list[Evidence]] = {image_id: [] for image_id in image_ids}
    query = select(Revision.image_id, Revision.evidence).where(Revision.image_id.in_(image_ids))
    for image_id, evidence in session.execute(query.where(Revision.revert_id.is_(None))):
        histories[image_id].append(evidence)
    return histories


def list_revision_rows(session: Session, image_id: int) -> Sequence[Revision]:
    """Return the ORM rows of all revisions of an image, oldest first, for modification inside `db`."""
    return session.scalars(select(Revision).where(Revision.image_id == image_id).order_by(Revision.id)).all()


def find_revision_by_token(session: Session, token: str) -> int | None:
    return session.connection().scalar(_REVISION_BY_TOKEN_QUERY, {"token": token})


def get_base_revision(session: Session, edit: Edit) -> int | None:
    """Return the id of the revision that `edit` started from. `base_token` takes precedence if it is stored."""
    return (find_revision_by_token(session, edit.base_token) if edit.base_token else None) or edit.base_revision


def normalize_evidence(session: Session, image: Image, evidence: Evidence, covered: Collection[int] = ()) -> Evidence:
    """Check the limits and class ids of `evidence`, and return it clipped to `image` and without retired classes."""
    evidence.check_limits()
    class_ids = {*evidence.class_ids, *covered}
    class_ids.update(crowd.class_id for crowd in evidence.crowds)
    class_ids.update(rejection.class_id for rejection in evidence.rejections)
    if class_ids:
        valid_ids = range(1, classes.get_max_id(session) + 1)
        if unknown_ids := [class_id for class_id in class_ids if class_id not in valid_ids]:
            raise UserError(f"the label references class id {min(unknown_ids)}, which this project does not have")
    if len({tag.class_id for tag in evidence.tags}) < len(evidence.tags):
        raise UserError("a class is tagged twice")
    # An open page may still use a class that has just been retired.
    return evidence.remap_classes(classes.get_retired(session)).clip_to_image(image.width, image.height)


def _get_label(session: Session, image: Image) -> Evidence:
    """Return the submitted label of `image`, or empty evidence."""
    return session.get_one(Revision, image.revision_id).evidence if image.revision_id else Evidence()


def _claim_draft(session: Session, image: Image, edit: Edit, author: str) -> Draft | None:
    """Return the draft that `edit` replaces. Raise EditConflictError if `edit` is not based on the stored state."""
    if get_base_revision(session, edit) != image.revision_id:
        last_author = session.scalar(select(Revision.author).where(Revision.id == image.revision_id))
        raise EditConflictError(None if last_author == author else last_author)
    draft: Draft | None = session.scalar(_DRAFT_QUERY, {"image_id": image.id})
    if not draft or draft.token == edit.token or draft.evidence in (edit.evidence, _get_label(session, image)):
        return draft
    if draft.version != edit.base_draft and draft.evidence != edit.base_evidence:
        raise EditConflictError(None if draft.author == author else draft.author)
    if edit.resolves_conflict:
        session.add(ConflictVersion(image_id=image.id, author=draft.author, evidence=draft.evidence))
    return draft


def save_draft(session: Session, image_id: int, edit: Edit, author: str) -> None:
    """Store `edit` as the image's draft, and renew the leases of `author`."""
    image = images.get_row(session, image_id)
    if find_revision_by_token(session, edit.token) is not None:
        return  # the submission of this edit session arrived first
    previous = _claim_draft(session, image, edit, author)
    evidence = normalize_evidence(session, image, edit.evidence)
    has_changed = evidence != (previous.evidence if previous else _get_label(session, image))
    if previous and previous.token == edit.token and edit.sequence < previous.sequence:
        return  # a delayed request
    if previous and previous.token != edit.token and not has_changed:
        return  # a copy of another edit session's draft
    version = previous.version if previous else 0
    draft = Draft(
        image_id=image.id,
        evidence=evidence,
        version=version + 1 if has_changed else version,
        token=edit.token,
        sequence=edit.sequence,
        author=author,
        active_seconds=edit.active_seconds,
    )
    session.merge(draft)
    if image.revision_id is None and (has_changed or image.lease_expires < time.time()):
        image.lease_owner = author
    session.execute(update(Image).where(Image.lease_owner == author).values(lease_expires=time.time() + LEASE_SECONDS))
    if has_changed and image.revision_id is None:
        _set_current_revisions(session, [(image, None)])
    elif has_changed:
        image.skip_count = 0  # so that the queue returns the pending edit


def submit_label(session: Session, image_id: int, edit: Edit, covered: frozenset[int], author: str) -> int:
    """Store `edit` as a revision that covers the classes `covered`, and return its id. Idempotent per token."""
    image = images.get_row(session, image_id)
    if (revision_id := find_revision_by_token(session, edit.token)) is not None:
        return revision_id
    draft = _claim_draft(session, image, edit, author)
    if not covered:
        raise UserError("add at least one class before submitting an image")
    evidence = normalize_evidence(session, image, edit.evidence, covered)
    evidence.validate()
    if image.is_validation and evidence.kind not in (LabelKind.BOXES, LabelKind.EMPTY):
        raise UserError("a validation image needs a drawn box and a class for every object")
    if draft:
        session.delete(draft)
    audit.score_image(session, image, evidence, author)
    revision = Revision(token=edit.token, author=author, active_seconds=edit.active_seconds)
    covered = covered.union(classes.get_retired(session))
    return append_revision(session, image, revision, evidence, covered, is_labelling=True)


def add_imported_labels(
    session: Session, imported_labels: Sequence[ImportedLabel], author: str, import_id: str | None = None
) -> None:
    query = select(Image).where(Image.id.in_([label.image_id for label in imported_labels]))
    images_by_id = {image.id: image for image in session.scalars(query)}
    retired = classes.get_retired(session)
    updates = []
    for label in imported_labels:
        image = images_by_id[label.image_id]
        revision = Revision(author=author, import_id=import_id, **label.effort._asdict())
        _set_content(revision, image, label.evidence, label.covered.union(retired) if retired else label.covered)
        updates.append((image, revision))
    # An empty draft of an unlabelled image would otherwise become a pending edit that deletes the new label.
    unlabelled_ids = [image.id for image, _ in updates if image.revision_id is None]
    session.execute(delete(Draft).where(Draft.image_id.in_(unlabelled_ids), Draft.evidence == Evidence()))
    session.add_all(revision for _, revision in updates)
    _set_current_revisions(session, updates, is_labelling=True)


def skip_image(session: Session, image_id: int, author: str) -> None:
    """Move an image towards the end of the queue, and release it if `author` has its lease."""
    image = images.get_row(session, image_id)
    image.skip_count += 1
    if image.lease_owner == author:
        image.lease_owner = image.task_type = None
    session.flush()


def _set_content(revision: Revision, image: Image, evidence: Evidence, covered: frozenset[int]) -> None:
    revision.image_id = image.id
    revision.evidence = evidence
    revision.covered = covered
    revision.kind = evidence.kind


def append_revision(
    session: Session,
    image: Image,
    revision: Revision,
    evidence: Evidence,
    covered: frozenset[int],
    is_labelling: bool = False,
) -> int:
    """Store `revision` with `evidence` and `covered` as the current revision of `image`, and return its id."""
    _set_content(revision, image, evidence, covered)
    session.add(revision)
    _set_current_revisions(session, [(image, revision)], is_labelling)
    return revision.id


def remap_retired_classes(
    session: Session, image_rows: Sequence[Image], retired: Mapping[int, int | None], author: str
) -> int:
    """Apply `retired` (class id to merge target or None) to the submitted labels. Return the number that changed."""
    images_by_id = {image.id: image for image in image_rows}
    query = select(Revision).where(Revision.id.in_([image.revision_id for image in image_rows]))
    updates = []
    for revision in session.scalars(query):
        # A merge target is covered only if every class that was merged into it was covered.
        uncovered_ids = {target_id for class_id, target_id in retired.items() if class_id not in revision.covered}
        evidence = revision.evidence.remap_classes(retired)
        covered = revision.covered.union(retired) - uncovered_ids
        if (evidence, covered) != (revision.evidence, revision.covered):
            image = images_by_id[revision.image_id]
            new_revision = Revision(author=author, purpose=Purpose.MAINTENANCE)
            _set_content(new_revision, image, evidence, covered)
            updates.append((image, new_revision))
    session.add_all(revision for _, revision in updates)
    _set_current_revisions(session, updates)
    return len(updates)


def refresh_current_revision(session: Session, image: Image) -> None:
    """Set the current revision of `image` to its latest one that is not reverted, or to None."""
    query = select(Revision).where(Revision.image_id == image.id, Revision.revert_id.is_(None))
    revisions = session.scalars(query.order_by(Revision.id.desc())).all()
    image.author = next((revision.author for revision in revisions if revision.purpose == Purpose.LABELLING), None)
    _set_current_revisions(session, [(image, revisions[0] if revisions else None)])
    if revisions and (retired := classes.get_retired(session)):
        remap_retired_classes(session, [image], retired, revisions[0].author)


def _set_current_revisions(
    session: Session, updates: Sequence[tuple[Image, Revision | None]], is_labelling: bool = False
) -> None:
    """Make each revision current for its image, update the derived columns and tables, and invalidate pseudo-labels.

    With `is_labelling`, the revision completes a task: it sets the image's author and clears its queue state.
    """
    session.flush()
    connection = session.connection()
    change_sequence = images.get_last_change(session) + 1
    labelled_ids = [image.id for image, _ in updates if image.state != ImageState.UNLABELLED]
    if labelled_ids:
        connection.execute(_DELETE_IMAGE_CLASSES, {"image_ids": labelled_ids})
    reviewable_ids = [
        image.id for image, _ in updates if image.kind and image.pseudo_label_steps not in (None, NO_PSEUDO_LABEL)
    ]
    proposals.delete_proposals(session, reviewable_ids)
    proposals.update_label_counts(
        session, ((image, revision.evidence if revision else Evidence()) for image, revision in updates)
    )

    class_rows = []
    for image, revision in updates:
        if revision:
            evidence = revision.evidence
            image.state = ImageState.FINISHED
            image.revision_id = revision.id
            image.kind = revision.kind
        else:
            draft = session.get(Draft, image.id)
            evidence = draft.evidence if draft else Evidence()
            image.state = ImageState.UNFINISHED if evidence.marks or evidence.tags else ImageState.UNLABELLED
            image.revision_id = image.kind = None
        if revision and is_labelling:
            image.author = revision.author
            image.skip_count = image.priority = 0
            image.lease_owner = image.task_type = image.note = image.returned_to = image.requeue_reason = None
        image.classes_covered = len(revision.covered) if revision else 0
        image.is_gold = image.is_gold and image.kind == LabelKind.BOXES
        image.change_sequence = change_sequence
        if image.first_label_change is None and image.state != ImageState.UNLABELLED:
            image.first_label_change = change_sequence
        image.pseudo_label_steps = None if image.is_validation or image.kind in FULLY_BOXED else NO_PSEUDO_LABEL
        mark_counts = Counter(mark.class_id for mark in evidence.marks)
        class_rows += [
            {"image_id": image.id, "class_id": class_id, "marks": mark_counts[class_id]}
            for class_id in evidence.class_ids
        ]
    if class_rows:
        connection.execute(_INSERT_IMAGE_CLASSES, class_rows)
    session.flush()
