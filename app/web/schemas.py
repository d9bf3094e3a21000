"""Request and response bodies that several routes share. Their field names are public JSON keys."""

from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, model_validator

from db.catalog.images import ImageRecord
from db.enums import ImageState, Split
from db.labelling.labels import Edit
from detector.data.labels import Evidence, LabelKind, PseudoLabel

MAX_SESSION_SECONDS = 86_400
# A page that was opened before an upgrade still sends these with each body.
_LEGACY_OUTBOX_KEYS = {"image", "name", "at"}


class StrictBody(BaseModel):
    """Rejects unknown keys at any depth: an ignored one could turn a label into a confirmed empty image."""

    model_config = ConfigDict(extra="forbid")


class DraftBody(StrictBody):
    token: str = Field(min_length=8, max_length=64)
    base_revision: int | None = Field(description="The task's `revision` when the edit began.")
    base_draft: int = Field(0, description="The task's `draft_version` when the edit began.")
    evidence: Evidence
    active_seconds: float = Field(ge=0, le=MAX_SESSION_SECONDS)
    sequence: int = Field(0, ge=0, lt=2**31, description="A draft never replaces a later draft with the same `token`.")
    base_token: str | None = Field(
        None,
        max_length=64,
        description="The submission that the edit began from. If stored, it overrides `base_revision`.",
    )
    base_evidence: Evidence | None = Field(None, description="The undelivered draft that the edit began from.")
    resolves_conflict: bool = Field(False, description="Keep the replaced draft among the image's versions.")

    @model_validator(mode="before")
    @classmethod
    def _drop_legacy_keys(cls, body: Any) -> Any:
        if isinstance(body, dict) and body.keys() >= _LEGACY_OUTBOX_KEYS:
            return {key: value for key, value in body.items() if key not in _LEGACY_OUTBOX_KEYS}
        return body

    def to_edit(self) -> Edit:
        return Edit(**{name: getattr(self, name) for name in DraftBody.model_fields})


class LabelBody(DraftBody):
    covered: frozenset[int] = Field(description="The ids of the classes that the user looked for.")


@dataclass(frozen=True)
class Task:
    """An image with its label, draft and pseudo-label."""

    id: int
    name: str
    url: str
    width: int
    height: int
    is_validation: bool  # held out, for validation or testing
    split: Split
    state: ImageState
    kind: LabelKind | None
    revision: int | None
    label: Evidence | None
    covered: list[int] | None  # the class ids that the label is exhaustive for
    draft: Evidence | None
    draft_seconds: float
    pseudo: PseudoLabel | None
    pseudo_steps: int | None  # training steps of the model that produced `pseudo`
    draft_version: int
    author: str | None
    note: str | None
    requeue_reason: str | None  # a RequeueReason
    auditor: str | None
    ask: str | None  # a TaskType

    @classmethod
    def from_record(cls, record: ImageRecord, task_type: str | None = None) -> Task:
        file = record.file
        return cls(
            id=record.id,
            name=file.name,
            url=f"api/images/{record.id}/file?digest={file.digest}",
            width=file.width,
            height=file.height,
            is_validation=record.is_validation,
            split=record.split,
            state=ImageState(record.state),
            kind=record.label.kind if record.label else None,
            revision=record.revision_id,
            label=record.label,
            covered=None if record.covered is None else sorted(record.covered),
            draft=record.draft,
            draft_seconds=record.draft_seconds,
            pseudo=record.pseudo_label,
            pseudo_steps=record.pseudo_label_steps,
            draft_version=record.draft_version,
            author=record.author,
            note=record.note,
            requeue_reason=record.requeue_reason,
            auditor=record.auditor,
            ask=task_type,
        )


@dataclass(frozen=True)
class TaskPage:
    tasks: list[Task]
    total: int

    @classmethod
    def from_records(cls, records: list[ImageRecord], total: int) -> TaskPage:
        return cls([Task.from_record(record) for record in records], total)
