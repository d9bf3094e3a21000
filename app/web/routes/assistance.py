"""Routes through which the model assists the canvas: suggestions, boxes for a click, and masks.

They store no label and no draft.
"""

from typing import Annotated

from fastapi import APIRouter, Body
from pydantic import FiniteFloat

from app.planning.suggestions import ProbeResult, Suggestion, SuggestionList, suggest_objects
from app.processes.inference_client import (
    BUSY_MESSAGE,
    InferenceClient,
    InferenceRequest,
    InferenceResponse,
    RequestType,
)
from app.web.routes.dependencies import CurrentUser, CurrentWorkspace, Id, OpenStore, PathId
from db.catalog.images import ImageRecord, get_record
from db.enums import TaskType
from db.labelling import leases
from db.store import Session, Store
from db.users.accounts import User
from detector.data.errors import UserError
from detector.data.labels import BoxXYXY, Evidence, Example, Mark, Mask

router = APIRouter(tags=["labelling"])


def clip_mark(mark: Mark, example: Example) -> Mark:
    """Return `mark` with its coordinates clipped to the image of `example`."""
    (clipped_mark,) = Evidence((mark,)).clip_to_image(example.width, example.height).marks
    return clipped_mark


def _load_training_examples(store: Store, image_ids: list[int]) -> list[Example]:
    """Return these images without labels. Omit validation images, which are labelled without the model's help."""
    with store.read_transaction() as session:
        records = [get_record(session, image_id) for image_id in image_ids]
    return [record.to_example(store.directory).without_labels() for record in records if not record.is_validation]


def _allows_suggestions(record: ImageRecord, access: leases.ImageAccess) -> bool:
    """Return False for images that measure the model or the user, and for box tasks, whose boxes must be blind."""
    return not (record.is_validation or record.is_gold or record.auditor or access.task_type == TaskType.BOXES)


def _is_suggestion_task(session: Session, image_id: int, user: User) -> bool:
    """Return whether `user` has the image as a click task that gets suggestions without asking."""
    record, access = get_record(session, image_id), leases.get_access(session, image_id)
    is_click_task = (access.lease_owner, access.task_type) == (user.name, TaskType.POINTS)
    return is_click_task and record.label is None and _allows_suggestions(record, access)


def _poll_probe(client: InferenceClient | None, example: Example, mark: Mark | None = None) -> InferenceResponse:
    if client is None:
        return InferenceResponse(error="the app was started without its models")
    if client.is_loading:
        return InferenceResponse(is_pending=True)
    response = client.try_request(InferenceRequest(RequestType.PROBE, [example], mark))
    return InferenceResponse(is_pending=True) if response.error == BUSY_MESSAGE else response


@router.post("/upcoming")
def prepare_images(
    workspace: CurrentWorkspace,
    store: OpenStore,
    user: CurrentUser,
    images: Annotated[list[Id], Body(embed=True, max_length=4)],
) -> None:
    """Precompute the features of these images, so that the first click on each is fast."""
    examples = _load_training_examples(store, images)
    client = workspace.click_client
    if client and examples:
        with store.read_transaction() as session:
            probed_ids = frozenset(image_id for image_id in images if _is_suggestion_task(session, image_id, user))
        client.try_request(InferenceRequest(RequestType.PREPARATION, examples, probed_ids=probed_ids))


@router.post("/images/{image_id}/suggestions")
def list_suggestions(
    workspace: CurrentWorkspace, store: OpenStore, user: CurrentUser, image_id: PathId
) -> SuggestionList:
    """Return the objects that the model expects in the caller's click task. Any other image gets none."""

    def poll_probe(example: Example) -> ProbeResult:
        response = _poll_probe(workspace.click_client, example)
        return ProbeResult(None if response.error or response.is_pending else response.detections, response.is_pending)

    with store.read_transaction() as session:
        is_suggestion_task = _is_suggestion_task(session, image_id, user)
    return suggest_objects(store, image_id, poll_probe) if is_suggestion_task else SuggestionList([])


@router.post("/images/{image_id}/similar")
def find_similar_objects(
    workspace: CurrentWorkspace,
    store: OpenStore,
    image_id: PathId,
    at: Annotated[tuple[float, ...], Body()],
    class_id: Annotated[Id | None, Body()] = None,
) -> SuggestionList:
    """Return the objects that resemble the one at the box or point `at`.

    Validation, gold and audit images and box tasks get none.
    """
    with store.read_transaction() as session:
        record, access = get_record(session, image_id), leases.get_access(session, image_id)
    example = record.to_example(store.directory).without_labels()
    mark = clip_mark(Mark(at, class_id), example)
    if not _allows_suggestions(record, access):
        return SuggestionList([])
    response = _poll_probe(workspace.click_client, example, mark)
    if response.error:
        raise UserError(response.error)
    return SuggestionList(list(map(Suggestion.from_detection, response.detections)), response.is_pending)


@router.post("/images/{image_id}/boxes")
def predict_click_boxes(
    workspace: CurrentWorkspace,
    store: OpenStore,
    image_id: PathId,
    point: Annotated[tuple[float, float], Body()],
    class_id: Annotated[Id | None, Body()] = None,
) -> list[BoxXYXY]:
    """Return candidate boxes for a click, most likely first. A validation image gets none."""
    click = Mark(point, class_id)
    examples = _load_training_examples(store, [image_id])
    if not examples:
        return []
    request = InferenceRequest(RequestType.BOXES, examples, clip_mark(click, examples[0]))
    client = workspace.click_client
    return client.try_request(request).boxes if client else []


@router.post("/images/{image_id}/mask")
def predict_mask(
    workspace: CurrentWorkspace,
    store: OpenStore,
    image_id: PathId,
    at: Annotated[tuple[float, ...], Body()],
    clicks: Annotated[tuple[tuple[FiniteFloat, FiniteFloat, bool], ...], Body(max_length=100)] = (),
) -> Mask | None:
    """Return SAM 2's mask for the box or point `at`, refined by `clicks`, each of which is (x, y, is_inside)."""
    with store.read_transaction() as session:
        record = get_record(session, image_id)
    example = record.to_example(store.directory).without_labels()
    mark = clip_mark(Mark(at), example)
    if record.is_validation and not mark.is_box:
        raise UserError("on a validation image, only a drawn box gets a mask")
    prompt = Mark(mark.at, mask=Mask(clicks=clicks))
    return workspace.inference_client.send_request(InferenceRequest(RequestType.MASK, [example], prompt)).mask
