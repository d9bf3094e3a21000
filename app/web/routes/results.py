"""Routes for a project's results: the dataset, the ONNX model, and the model's output on a single image."""

import base64
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Literal

from fastapi import APIRouter, Body, Query, Request
from fastapi.responses import FileResponse
from starlette.background import BackgroundTask
from starlette.concurrency import run_in_threadpool

from app.formats.base.items import ExportOptions, Format, LabelSelection
from app.formats.exporter.pipeline import includes_images
from app.operations.export import box_and_export
from app.processes.inference_client import InferenceClient, InferenceRequest, RequestType
from app.web.routes.assistance import clip_mark
from app.web.routes.dependencies import CurrentWorkspace, OpenStore, PathId
from app.web.workspace import DOWNLOAD_PREFIX
from db.catalog import classes, images
from db.predictions import masks as mask_store
from db.store import Store
from detector.data import images as image_io
from detector.data.errors import UserError
from detector.data.labels import BoxXYXY, Detection, Evidence, Example, Mark, ModelInspection

MAX_PREVIEW_SIDE = 2048
MIN_DETECTION_SCORE = 0.05

router = APIRouter(tags=["results"])


def _create_download(store: Store, name_suffix: str, write_file: Callable[[Path], Path]) -> FileResponse:
    """Call `write_file` with a path in a temporary directory, and send the file whose path it returns."""
    store.cache.mkdir(exist_ok=True)
    directory = Path(tempfile.mkdtemp(prefix=DOWNLOAD_PREFIX, dir=store.cache))
    try:
        path = write_file(directory / f"{store.directory.name}{name_suffix}")
    except BaseException:
        shutil.rmtree(directory)
        raise
    return FileResponse(path, filename=path.name, background=BackgroundTask(shutil.rmtree, directory))


@router.get("/export")
def download_dataset(
    workspace: CurrentWorkspace,
    store: OpenStore,
    labels: LabelSelection = LabelSelection.ALL,
    unlabelled: bool = False,
    suffix: Literal["zip", "json", "csv"] = "zip",
    format: Format = Format.COCO,
    min_score: Annotated[float, Query(ge=0, le=1)] = 0,
    first_category: Annotated[int, Query(ge=0, le=1)] = 1,
    masks: bool = False,
    keep_metadata: bool = False,
    min_expected_iou: Annotated[float, Query(ge=0, le=1)] = 0,
    partial: bool = False,
    allow_incomplete: bool = False,
) -> FileResponse:
    """Return the project as a dataset. A zip includes the images, without metadata unless `keep_metadata` is set.

    Submitted images without pseudo-labels are boxed first. The request fails if that does, or if an image file cannot
    be read, so that a script does not overwrite a complete export. With `allow_incomplete`, such images are excluded
    and the file name ends in `-incomplete`.
    """
    name_suffix = f"-{format}.{suffix}"
    options = ExportOptions(
        format=format,
        labels=labels,
        include_unlabelled=unlabelled,
        with_images=includes_images(Path(name_suffix), format),
        min_score=min_score,
        first_category=first_category,
        with_masks=masks,
        keep_metadata=keep_metadata,
        min_expected_iou=min_expected_iou,
        include_partial=partial,
    )

    def write_export(path: Path) -> Path:
        failure = workspace.jobs.run(box_and_export, store, options, path).describe_failure()
        if not failure:
            return path
        if not allow_incomplete:
            raise UserError(f"{failure}, or set allow_incomplete=true")
        return path.rename(path.with_stem(f"{path.stem}-incomplete"))

    return _create_download(store, name_suffix, write_export)


@router.get("/model")
def download_model(workspace: CurrentWorkspace, store: OpenStore) -> FileResponse:
    """Return the latest model as ONNX. The conversion takes up to a minute."""
    store.require_model()

    def write_model(path: Path) -> Path:
        workspace.jobs.run("app.operations.predict:export_model", store, path)
        return path

    return _create_download(store, ".onnx", write_model)


@dataclass(frozen=True)
class PredictionResponse:
    width: int
    height: int
    detections: list[Detection]
    image: str  # the upright image as a data URL


def _predict_upload(store: Store, client: InferenceClient, content: bytes) -> PredictionResponse:
    store.require_model()
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "image")
        path.write_bytes(content)
        try:
            info = image_io.inspect_image(path)
            preview_jpeg = image_io.encode_image(image_io.decode_image(path, MAX_PREVIEW_SIDE))
        except image_io.UnreadableImageError as error:
            raise UserError(f"the image cannot be used: {error}") from error
        example = Example(0, path, "", info.width, info.height)
        response = client.send_request(InferenceRequest(RequestType.DETECTIONS, [example]))
    with store.read_transaction() as session:
        class_names = classes.get_names(session)
    detections = [
        detection
        for detection in response.detections
        if detection.score >= MIN_DETECTION_SCORE and detection.class_id in class_names
    ]
    data_url = f"data:image/jpeg;base64,{base64.b64encode(preview_jpeg).decode()}"
    return PredictionResponse(info.width, info.height, detections, data_url)


@router.post("/detections")
async def detect_objects(request: Request, workspace: CurrentWorkspace, store: OpenStore) -> PredictionResponse:
    """Return the latest model's predictions for the image file in the request body. Nothing is stored."""
    return await run_in_threadpool(_predict_upload, store, workspace.inference_client, await request.body())


@router.post("/images/{image_id}/inspection")
def inspect_model(
    workspace: CurrentWorkspace,
    store: OpenStore,
    image_id: PathId,
    selected_box: Annotated[BoxXYXY | None, Body(embed=True)] = None,
) -> ModelInspection | None:
    """Return the model's feature heatmap for an image, and where it attends for `selected_box`."""
    with store.read_transaction() as session:
        record = images.get_record(session, image_id)
    store.require_model()
    boxes = Evidence(tuple(mask_store.get_boxes(record))).without_masks()
    example = replace(record.to_example(store.directory), evidence=boxes)
    selected_mark = clip_mark(Mark(selected_box), example) if selected_box else None
    request = InferenceRequest(RequestType.INSIGHT, [example], selected_mark)
    return workspace.inference_client.send_request(request).insight
