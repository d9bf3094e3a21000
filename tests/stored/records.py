"""The values in `0.1.0/database.sql`. Every field that has a default differs from it at least once."""

from db import settings
from db.enums import TaskType
from detector.data.labels import (
    Crowd,
    Detection,
    DropReason,
    Evidence,
    Mark,
    Mask,
    Origin,
    PseudoLabel,
    PseudoLabelSource,
    Rejection,
    Tag,
)
from detector.data.matching import Disagreement, DisagreementKind

# Class 3 is stuff, class 4 was merged into class 1, and class 5 was retired. All images are 100×80.
CAT, DOG, SKY = 1, 2, 3

POLYGON_MASK = Mask(
    rings=((10, 10, 40, 10, 25, 40), (30, 30, 40, 30, 40, 40.5)), clicks=((20, 15, True), (12, 38, False))
)
RLE_MASK = Mask(runs=(4020, 30, 50, 30, 3870))
CAT_BOX = Mark(at=(10, 10, 40, 40), class_id=CAT)
DOG_BOX = Mark(at=(50, 20, 70, 60), class_id=DOG)
CAT_CLICK = Mark(at=(20, 20), class_id=CAT)
BOXES = Evidence(marks=(CAT_BOX, DOG_BOX))
CLICKS = Evidence(marks=(CAT_CLICK,))

FULL_EVIDENCE = Evidence(
    marks=(
        Mark(at=(10, 10, 40, 41), class_id=CAT, origin=Origin.DRAWN, mask=POLYGON_MASK),
        Mark(at=(50, 20, 52, 50), class_id=DOG, origin=Origin.EXTREME, mask=RLE_MASK),
        Mark(at=(5, 50, 25, 70), class_id=CAT, origin=Origin.ACCEPTED),
        Mark(at=(30, 50, 45, 70.25), class_id=DOG, origin=Origin.CORRECTED),
        Mark(at=(55, 65)),
    ),
    tags=(Tag(class_id=CAT, count=4), Tag(class_id=SKY)),
    crowds=(Crowd(class_id=DOG, corners=(60, 5, 90, 30), mask=Mask(rings=((60, 5, 90, 5, 75, 30),))),),
    rejections=(Rejection(class_id=CAT, corners=(1, 2, 9, 8)),),
)
AUDITED_NAMES = [f"audited-{index}.jpg" for index in range(5)]
LABELS = {
    "full.jpg": FULL_EVIDENCE,
    "classless.jpg": Evidence(marks=(Mark(at=(10, 10, 40, 40)),)),
    "counts.jpg": Evidence(tags=(Tag(class_id=CAT, count=2),)),
    "empty.jpg": Evidence(),
    "gold.jpg": BOXES,
    "gold-draft.jpg": BOXES,
    "validation.jpg": BOXES,
    "test.jpg": BOXES,
    "sam-masks.jpg": BOXES,
    "disputed.jpg": BOXES,
    "confirmed.jpg": BOXES,
    "merged.jpg": Evidence(marks=(CAT_BOX,)),
    "sent-back.jpg": CLICKS,
    "pseudo-labelled.jpg": Evidence(
        marks=(CAT_BOX, Mark(at=(60, 40), class_id=DOG)), tags=(Tag(class_id=CAT, count=3), Tag(class_id=SKY))
    ),
    "rejected.jpg": Evidence(marks=(CAT_CLICK,), rejections=(Rejection(class_id=CAT, corners=(10, 10, 40, 40)),)),
    "audit-open.jpg": CLICKS,
    **dict.fromkeys(
        AUDITED_NAMES, Evidence(marks=(Mark(at=(10, 10, 40, 40), class_id=CAT, origin=Origin.ACCEPTED), DOG_BOX))
    ),
    "outbox-correction.jpg": Evidence(marks=(CAT_BOX,)),
    **dict.fromkeys(["draft.jpg", "reverted.jpg", "unreadable.jpg", "leased.jpg", "skipped.jpg", "outbox-draft.jpg"]),
}

CLICK_PSEUDO_LABEL = PseudoLabel(
    kept=(Detection(corners=(10, 10, 40, 40), class_id=CAT, score=0.8, source=PseudoLabelSource.POINT),)
)
FULL_PSEUDO_LABEL = PseudoLabel(
    kept=(
        Detection(corners=(10, 10, 40, 40), class_id=CAT, score=1, source=PseudoLabelSource.BOX),
        Detection(corners=(50, 20, 70, 60), class_id=DOG, score=0.9, source=PseudoLabelSource.POINT),
        Detection(corners=(5, 50, 25, 70), class_id=CAT, score=0.7, source=PseudoLabelSource.COUNT),
        Detection(corners=(0, 0, 100, 9), class_id=SKY, score=0.6, source=PseudoLabelSource.TAG),
        Detection(corners=(75, 50, 95, 70), class_id=DOG, score=0.55, source=PseudoLabelSource.SCORE),
    ),
    dropped=(
        Detection(corners=(1, 1, 9, 9), class_id=CAT, score=0.41, dropped=DropReason.DUPLICATE),
        Detection(corners=(2, 2, 9, 9), class_id=CAT, score=0.42, dropped=DropReason.CLASS_ABSENT),
        Detection(corners=(3, 3, 9, 9), class_id=CAT, score=0.43, dropped=DropReason.ALL_FOUND),
        Detection(corners=(4, 4, 9, 9), class_id=DOG, score=0.44, dropped=DropReason.LOW_SCORE),
        Detection(corners=(5, 5, 9, 9), class_id=DOG, score=0.45, dropped=DropReason.UNMARKED),
        Detection(corners=(6, 6, 9, 9), class_id=DOG, score=0.46, dropped=DropReason.REJECTED),
    ),
    satisfied=False,
)
DETECTION = Detection(corners=(12, 12, 44, 44), class_id=DOG, score=0.75)
DISAGREEMENTS = [
    Disagreement(fault=DisagreementKind.UNMARKED, score=0.9, mark=None, detection=DETECTION),
    Disagreement(fault=DisagreementKind.CLASS, score=0.8, mark=CAT_BOX, detection=DETECTION),
    Disagreement(fault=DisagreementKind.EXTENT, score=0.7, mark=DOG_BOX, detection=DETECTION),
    Disagreement(fault=DisagreementKind.UNSEEN, score=0.55, mark=CAT_BOX, detection=None),
]

SMALL_REFIT = settings.Refit(images={TaskType.BOXES: 4}, seconds=60, ap=[20, 22], resampled=[19, 21, 24])
BOXES_REFIT = settings.Refit(images={TaskType.BOXES: 8}, seconds=120, ap=[30, 31], resampled=[28, 31, 32])
FULL_REFIT = settings.Refit(
    images={TaskType.BOXES: 8, TaskType.POINTS: 20}, seconds=200, ap=[36, 38], resampled=[35, 36, 40]
)
SETTINGS = [
    settings.Identity(uid="5eed0000000000000000000000000001", is_sample=True),
    settings.Costs(
        box_seconds=8,
        first_click_seconds=3,
        further_click_seconds=1.5,
        tag_seconds=2,
        check_seconds=2.5,
        hourly_wage=21,
        currency="€",
    ),
    settings.TrainingSettings(is_paused=True),
    settings.ModelSettings(recipe="co-detr+gaussian", makes_masks=True),
    settings.Instructions(text="Box every animal.\nIgnore toys."),
    settings.QueuePolicy(
        budget_hours=2.5,
        mixture={TaskType.BOXES: 1, TaskType.POINTS: 2, TaskType.COUNTS: 3, TaskType.TAGS: 4, TaskType.CHECK: 5},
        images_before={TaskType.BOXES: 6},
    ),
    settings.Ablation(
        label_revision=12,
        labelled={TaskType.BOXES: 9, TaskType.POINTS: 25},
        validation_images=8,
        steps=600,
        boxes_alone=[SMALL_REFIT, BOXES_REFIT],
        everything=FULL_REFIT,
        without={TaskType.POINTS: BOXES_REFIT},
    ),
    settings.LabelValues(by_task_type={TaskType.POINTS: 0.45, TaskType.TAGS: 0.05}),
    settings.SourceCheckpoint(class_names={1: "dog", 3: "fox"}),
    settings.Notice(text="An import was finished.", until=4_000_000_000),
    settings.ValidationSettings(target_size=1),
    settings.WorkerState(
        phase=settings.Phase.IDLE,
        message="A message.",
        warning="A warning.",
        device="A device.",
        kernel="A kernel.",
        clicks="A calibration.",
        study="A study.",
        steps=40,
        published=1_700_000_000,
        heartbeat=1_700_000_001,
    ),
]

# The settings rows and fields that `0006.sql` adds.
SCHEMA_0006_SETTINGS = [
    settings.QueuePolicy(target_ap=55),
    settings.Retirements(
        stack=[
            settings.Retirement(
                uid="retirement",
                class_id=4,
                class_name="kitten",
                target_id=1,
                last_revision_id=5,
                redirected_class_ids=[3],
                drafts={7: CLICKS},
            )
        ]
    ),
    settings.UndoProgress(uid="retirement", last_revision_id=6, last_image_id=2),
]
