"""Project settings: typed records that are each stored as one JSON row of the `settings` table.

Field names are the stored JSON keys. A renamed field needs an alias, or its stored value is silently ignored.
"""

import time
from enum import StrEnum
from typing import Annotated, ClassVar

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, field_validator
from sqlalchemy import bindparam, select
from sqlalchemy.orm import Session

from db.enums import TaskType
from db.tables import Setting
from detector.data.labels import Evidence

HEARTBEAT_TIMEOUT_SECONDS = 20


class SettingRecord(BaseModel):
    model_config = ConfigDict(validate_by_name=True)
    key: ClassVar[str]  # primary key of the row; stored, so it never changes


class Identity(SettingRecord):
    key = "Identity"
    uid: str = ""
    is_sample: bool = False


class Costs(SettingRecord):
    """Seconds per action, to estimate the time of labels that were not timed, and the wage that prices all time."""

    key = "Costs"
    model_config = ConfigDict(allow_inf_nan=False)
    box_seconds: NonNegativeFloat = 7.0
    first_click_seconds: NonNegativeFloat = 2.4
    further_click_seconds: NonNegativeFloat = 0.9
    tag_seconds: NonNegativeFloat = 1.0
    check_seconds: NonNegativeFloat = 1.6
    hourly_wage: NonNegativeFloat = 15.0
    currency: str = "$"


class TrainingSettings(SettingRecord):
    key = "Training"
    is_paused: bool = False


class ModelSettings(SettingRecord):
    key = "Model"
    recipe: str = "default"
    makes_masks: bool = False


class Instructions(SettingRecord):
    key = "Instructions"
    text: str = Field("", max_length=20_000)


class QueuePolicy(SettingRecord):
    """The goal and the mixture from which the queue chooses task types."""

    key = "Policy"
    model_config = ConfigDict(allow_inf_nan=False)
    budget_hours: float | None = Field(None, gt=0, le=1e6)
    target_ap: float | None = Field(default=None, gt=0, le=100)
    target_iou: float | None = Field(default=None, gt=0, le=1)  # the mean IoU of all exported boxes
    target_good_fraction: float | None = Field(default=None, gt=0, le=1)  # of those boxes, with IoU >= 0.5
    # The fraction of the model's boxes to refine, lowest expected IoU first. If None, the planner chooses.
    refine_fraction: float | None = Field(default=None, ge=0, le=1)
    # Relative weights of the task types for future images. If empty, the planner maximises the expected gain.
    mixture: dict[TaskType, Annotated[float, Field(gt=0, le=1e6)]] = {}
    images_before: dict[TaskType, int] = {}  # image counts when `mixture` was set; it does not compensate for them

    @field_validator("mixture")
    @classmethod
    def _require_image_tasks(cls, mixture: dict[TaskType, float]) -> dict[TaskType, float]:
        if TaskType.REFINE in mixture:
            raise ValueError("the weights are for images; set refine_fraction to refine objects")
        return mixture

    @property
    def has_quality_target(self) -> bool:
        return bool(self.target_iou or self.target_good_fraction)


class Refit(BaseModel):
    """The result of an ablation run: models trained from scratch, one per seed, on one subset of the labels."""

    images: dict[TaskType, int]
    seconds: float  # labelling time of the subset
    ap: list[float]  # mAP per seed
    resampled: list[float]  # mean mAP of the seeds per bootstrap sample of the validation images


class Ablation(SettingRecord):
    """Ablation runs with equal step counts, all evaluated on the same validation images."""

    key = "Study"
    label_revision: int = 0
    labelled: dict[TaskType, int] = {}  # image counts of the whole project, of which the runs may use only a sample
    validation_images: int = 0
    steps: int = 0
    boxes_alone: list[Refit] = []  # runs on increasing fractions of the boxed images, without weak labels
    everything: Refit | None = None  # the run on all labels
    without: dict[TaskType, Refit] = {}  # runs on all labels except those of one task type


class LabelValues(SettingRecord):
    """The value of one weakly labelled image in units of boxed images, as the latest ablation estimated it."""

    key = "Worths"
    by_task_type: Annotated[dict[TaskType, float], Field(alias="by_ask")] = {}


class SourceCheckpoint(SettingRecord):
    """The classes of another project's model, from which this project's model is initialised."""

    key = "Inheritance"
    class_names: dict[int, str] = {}


class Retirement(BaseModel):
    """The state that is needed to undo the merge or retirement of a class."""

    uid: str
    class_id: int
    class_name: str
    target_id: int | None  # None: retired, not merged
    last_revision_id: int  # of the project when the job started
    redirected_class_ids: list[int] = []  # classes that had been merged into `class_id`
    drafts: dict[int, Evidence] = {}  # by image id, before they were rewritten


class Retirements(SettingRecord):
    key = "Retirements"
    stack: list[Retirement] = []  # the latest is last, and is undone first


class UndoProgress(SettingRecord):
    """The progress of undoing the retirement with this `uid`, so that an interrupted undo can resume."""

    key = "UndoProgress"
    uid: str = ""
    last_revision_id: int = 0  # of the project when the class was reinstated
    last_image_id: int = 0


class Notice(SettingRecord):
    """A message about a background event, shown until the Unix time `until`."""

    key = "Notice"
    text: str = ""
    until: float = 0


class ValidationSettings(SettingRecord):
    key = "Validation"
    target_size: Annotated[int | None, Field(alias="wanted_images")] = None  # None: derived from the project's size


class Phase(StrEnum):
    STOPPED = "stopped"
    STARTING = "starting"
    WAITING = "waiting"
    TRAINING = "training"
    IDLE = "resting"  # the value is stored and public
    PAUSED = "paused"
    FAILED = "failed"


class WorkerState(SettingRecord):
    """The worker's status. The field names are public keys of `status --json`."""

    key = "WorkerState"
    phase: Phase = Phase.STOPPED
    message: str = "Not training: no worker is running."
    warning: str = ""
    device: str = ""
    kernel: str = ""
    clicks: str = ""  # describes how clicks are converted to boxes
    study: str = ""  # progress of the running ablation
    steps: int = 0
    published: float = 0  # Unix time at which pseudo-labels or scores last changed
    heartbeat: float = 0

    def with_liveness(self) -> WorkerState:
        """Return this state, marked as stopped if the heartbeat has timed out: a killed worker cannot update it."""
        if time.time() - self.heartbeat < HEARTBEAT_TIMEOUT_SECONDS:
            return self
        return self.model_copy(update=WorkerState().model_dump(include={"phase", "message"}))


_VALUE_QUERY = select(Setting.value).where(Setting.key == bindparam("key"))


def read_setting[Record: SettingRecord](session: Session, record_type: type[Record]) -> Record:
    """Return the stored record of `record_type`, or its defaults if none is stored."""
    return record_type.model_validate(session.connection().scalar(_VALUE_QUERY, {"key": record_type.key}) or {})


def write_setting(session: Session, record: SettingRecord) -> None:
    session.merge(Setting(key=record.key, value=record.model_dump(mode="json", by_alias=True)))
    session.flush()
