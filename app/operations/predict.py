"""Predicts on new images, pre-labels a project with a Hugging Face detector, and exports the model as ONNX."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from app.common.files import refuse_lossy_overwrite, require_empty_directory
from app.common.progress import ProgressCallback
from app.common.report import Report, format_count
from app.formats.base.items import MODEL_SOURCE, ExportBox, ExportItem
from app.formats.base.sinks import DirectorySink
from app.formats.importer import discovery
from app.formats.writers import coco, panoptic
from db.catalog import classes, images
from db.catalog.images import ImageFile
from db.predictions import pseudo_labels
from db.store import Store
from detector import checkpoint
from detector.data import masks
from detector.data.errors import UserError
from detector.data.files import atomic_write
from detector.data.images import SUFFIXES, UnreadableImageError, decode_verified
from detector.data.labels import Detection, Example, Mask, PseudoLabel
from detector.data.panoptic import PanopticMap, Segment, merge_masks
from detector.device import disable_malloc_trim, select_device
from detector.features.views import compute_tiles

BATCH_SIZE = 16
MIN_SEGMENT_PIXELS = 5


def predict_directory(
    store: Store,
    image_directory: Path,
    output_path: Path,
    min_score: float,
    is_panoptic: bool,
    progress: ProgressCallback,
) -> Report:
    """Write the predictions for `image_directory` as COCO. With `is_panoptic`, PNG maps go in a directory beside it."""
    store.require_model()
    if is_panoptic and not store.mask_model.exists():
        raise UserError("panoptic segments need a mask head", "run `omnilabel train-masks` first")
    report = Report()
    output_path = output_path.resolve()
    paths = discovery.list_images(image_directory, report)
    skipped_paths = [Path(name) for names in report.notes.values() for name in names]  # such as broken links
    files = list(discovery.inspect_images(paths, image_directory, report, progress))
    if not files:
        raise UserError(f"found no readable images in {image_directory}")
    unreadable_count = sum(path.suffix.lower() in SUFFIXES for path in (*paths, *skipped_paths)) - len(files)
    refuse_lossy_overwrite(output_path, unreadable_count)
    disable_malloc_trim()
    with store.read_transaction() as session:
        class_names = classes.get_names(session)
        stuff_ids = classes.get_stuff_ids(session)

    box_count = 0
    with ExitStack() as stack:
        output_file = stack.enter_context(stack.enter_context(atomic_write(output_path)).open("wb"))
        if is_panoptic:
            map_directory = output_path.with_suffix("")
            require_empty_directory(map_directory)
            sink = DirectorySink(stack.enter_context(atomic_write(map_directory)))
            write_map = stack.enter_context(panoptic.open_writer(output_file, sink.write_file, class_names, stuff_ids))
        else:
            write_item = stack.enter_context(
                coco.open_writer(output_file, class_names, description="Model-labelled by omnilabel")
            )
        for completed, (item, mask_logits) in enumerate(_predict_items(store, files, class_names, min_score), 1):
            if is_panoptic:
                write_map(item, _build_panoptic_map(item, mask_logits, stuff_ids))
            else:
                write_item(item)
            box_count += len(item.boxes)
            progress("Predicting", completed, len(files))
    report.messages.append(
        f"Wrote {format_count(box_count, 'box', 'boxes')} on {format_count(len(files), 'image')} to {output_path}."
    )
    return report


def _predict_items(
    store: Store, files: list[ImageFile], class_names: Mapping[int, str], min_score: float
) -> Iterator[tuple[ExportItem, list[Tensor]]]:
    """Yield each image's predictions, with the mask logits of each box if the project has a mask head."""
    device = select_device()
    predictor = checkpoint.load_predictor(store.require_model(), device, store.cache, False)
    mask_predictor = None
    if store.mask_model.exists():
        from detector.inference.mask_head_predictor import MaskHeadPredictor  # transformers is slow to import

        mask_detector, head_weights = checkpoint.load_mask_model(store.mask_model, device, store.cache)
        mask_predictor = MaskHeadPredictor(mask_detector)
        mask_predictor.head.load_state_dict(head_weights)

    for batch in images.split_into_chunks(files, BATCH_SIZE):
        examples = [Example(0, Path(file.path), file.digest, file.width, file.height) for file in batch]
        for file, example, detections in zip(batch, examples, predictor.detect(examples), strict=True):
            boxes = [
                ExportBox(
                    detection.corners,
                    detection.class_id,
                    MODEL_SOURCE,
                    model_attributes={"score": round(detection.score, 5)},
                )
                for detection in detections
                if detection.score >= min_score and detection.class_id in class_names
            ]
            mask_logits = []
            if mask_predictor:
                mask_logits = list(mask_predictor.predict_logits(example, [box.corners for box in boxes]))
            for index, logits in enumerate(mask_logits):
                polygons = masks.trace_polygons(logits.numpy(), (0, 0, file.width, file.height))
                boxes[index] = boxes[index]._replace(mask=Mask(polygons) if polygons else None)
            yield ExportItem(file.name, example.path, file.width, file.height, boxes), mask_logits


def _build_panoptic_map(item: ExportItem, mask_logits: list[Tensor], stuff_ids: set[int]) -> PanopticMap:
    upsampled_logits = (
        F.interpolate(logits[None, None], (item.height, item.width), mode="bilinear")[0, 0].numpy()
        for logits in mask_logits
    )
    segments = zip((Segment(box.class_id) for box in item.boxes), upsampled_logits, strict=True)
    return merge_masks(segments, stuff_ids, (item.width, item.height), MIN_SEGMENT_PIXELS)


def prelabel_images(store: Store, model_name: str, min_score: float, progress: ProgressCallback) -> Report:
    """Pseudo-label the unlabelled images with the detector `model_name`. Its classes are matched by name."""
    pipeline = _load_detection_pipeline(model_name)
    model_labels = list((pipeline.model.config.id2label or {}).values())
    with store.read_transaction() as session:
        ids_by_name = {classes.normalize_name(name): class_id for class_id, name in classes.get_names(session).items()}
        image_ids = pseudo_labels.list_prelabel_candidates(session)
    ids_by_label = {
        label: ids_by_name[classes.normalize_name(label)]
        for label in model_labels
        if classes.normalize_name(label) in ids_by_name
    }
    if not ids_by_label:
        raise UserError(
            f"{model_name} has none of the project's classes; its first classes are {', '.join(model_labels[:8])}"
        )

    report = Report()
    box_count = image_count = 0
    for completed, image_id in enumerate(image_ids, 1):
        with store.read_transaction() as session:
            record = images.get_record(session, image_id)
        try:
            image = decode_verified(store.directory / record.file.path, record.file.digest)
        except UnreadableImageError as error:
            report.notes[f"Skipped, because {error}"].append(record.file.name)
            continue
        detections = tuple(_convert_detections(pipeline(image, threshold=min_score), ids_by_label, record.file))
        with store.write_transaction() as session:
            pseudo_labels.save_pseudo_labels(session, 0, [(record, PseudoLabel(detections))])
        box_count += len(detections)
        image_count += 1
        progress("Pre-labelling", completed, len(image_ids))
    class_count = len(set(ids_by_label.values()))
    report.messages.append(
        f"Stored {format_count(box_count, 'pseudo-label')} of {format_count(class_count, 'class', 'classes')}"
        f" on {format_count(image_count, 'image')}."
    )
    return report


def _load_detection_pipeline(model_name: str) -> Any:
    import transformers  # slow to import

    transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call]
    # No remote code and no pickles, so that loading a model cannot execute anything.
    safe_options: dict[str, Any] = {"trust_remote_code": False, "model_kwargs": {"use_safetensors": True}}
    try:
        return transformers.pipeline("object-detection", model_name, device=select_device(), **safe_options)
    except Exception as error:  # the type depends on the model and on how the connection failed
        raise UserError(f"{model_name} cannot be loaded as a detector: {str(error).splitlines()[0][:200]}") from error


def _convert_detections(
    outputs: list[dict[str, Any]], ids_by_label: Mapping[str, int], file: ImageFile
) -> Iterator[Detection]:
    """Yield the pipeline's `outputs` whose label is in `ids_by_label`, clipped to the image."""
    for output in outputs:
        if output["label"] not in ids_by_label:
            continue
        left, right = (min(max(output["box"][edge], 0), file.width) for edge in ("xmin", "xmax"))
        top, bottom = (min(max(output["box"][edge], 0), file.height) for edge in ("ymin", "ymax"))
        if left < right and top < bottom:
            yield Detection((left, top, right, bottom), ids_by_label[output["label"]], round(output["score"], 3))


def export_model(store: Store, output_path: Path) -> list[str]:
    """Write the latest model as ONNX, tiled for the project's most common image size. Return the lines to report."""
    from detector.inference import onnx_export  # slow to import

    predictor = checkpoint.load_predictor(store.require_model(), torch.device("cpu"), store.cache, False)
    with store.read_transaction() as session:
        class_names = classes.get_names(session)
        width, height = images.get_most_common_size(session)
    typical_example = Example(0, Path(), "", width, height)
    with atomic_write(output_path.resolve()) as temporary_path:
        onnx_export.export_onnx(predictor, typical_example, class_names, temporary_path)
    lines = [f"Wrote {output_path}, {output_path.stat().st_size / 1e6:.0f} MB."]
    view_count = len(compute_tiles(typical_example, predictor.source.recipe))
    if view_count > 1:
        lines.append(f"The model splits every image into {view_count} views, chosen for {width}×{height} pixels.")
    return lines
