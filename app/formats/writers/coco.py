"""COCO detection export."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache
from typing import IO

from app.formats.base.items import MODEL_SOURCE, ExportBox, ExportItem, ItemWriter
from app.formats.base.sinks import Sink, open_coco_lists
from app.formats.base.weak_label import serialize_weak_label
from app.formats.base.writer import DatasetWriter, MaskSupport
from db.enums import Split
from detector.data import masks

ANNOTATIONS_FILE = "annotations.json"


class CocoWriter(DatasetWriter):
    """Writes `annotations.json` with all images, and `annotations/instances_<split>.json` for each split."""

    labels_only_suffix = ".json"
    mask_support = MaskSupport.OPTIONAL
    reserved_directories = tuple(Split)  # if images/<split> exists, Datumaro resolves the split's names in it
    supports_crowds = True
    supports_unchecked_classes = True

    def describe_unchecked_images(self) -> str:
        is_in_no_split = self.options.with_images and not self.options.include_partial
        location = f", and is only in {ANNOTATIONS_FILE}, not in the splits' files" if is_in_no_split else ""
        return f"each lists those classes in unchecked_category_ids{location}"

    def open_label_file(self, file: IO[bytes], **info: str) -> AbstractContextManager[ItemWriter]:
        return open_writer(file, self.classes, self.options.first_category, description=self.description, **info)

    @contextmanager
    def open_dataset(self, sink: Sink) -> Iterator[ItemWriter]:
        with self.open_files(sink) as get_writer:

            def write_item(item: ExportItem) -> None:
                get_writer(ANNOTATIONS_FILE)(item)
                # Trainers read the splits, and do not know `unchecked_category_ids`.
                if not item.is_unlabelled and (self.options.include_partial or not item.unchecked_class_ids):
                    get_writer(f"annotations/instances_{item.split}.json")(item)

            yield write_item

    @contextmanager
    def open_files(self, sink: Sink) -> Iterator[Callable[[str], ItemWriter]]:
        """Yield a function that returns the writer of the COCO file with a given name, opening it on first use."""
        with ExitStack() as stack:

            @cache
            def get_writer(name: str) -> ItemWriter:
                info = {} if name == ANNOTATIONS_FILE else {"part_of": ANNOTATIONS_FILE}
                return stack.enter_context(self.open_label_file(stack.enter_context(sink.open_file(name)), **info))

            yield get_writer


@contextmanager
def open_writer(
    file: IO[bytes], classes: Mapping[int, str], first_category: int = 1, **info: str
) -> Iterator[ItemWriter]:
    """Stream a COCO file to `file`. Ids start at 1, because COCOeval treats annotation id 0 as no match."""
    id_offset = first_category - 1
    categories = [{"id": class_id + id_offset, "name": name, "supercategory": ""} for class_id, name in classes.items()]
    with open_coco_lists(file, {"info": info, "licenses": [], "categories": categories}) as (images, annotations):

        def write_item(item: ExportItem) -> None:
            image_id = images.count + 1
            images.extend([_serialize_image(item, image_id, id_offset, classes)])
            annotations.extend(
                [
                    _serialize_annotation(item, box, annotation_id, image_id, id_offset)
                    for annotation_id, box in enumerate(item.boxes, annotations.count + 1)
                ]
            )

        yield write_item


def _serialize_image(
    item: ExportItem, image_id: int, category_id_offset: int, classes: Mapping[int, str]
) -> dict[str, object]:
    extensions = {
        "split": item.split,
        "confirmed_empty": item.is_confirmed_empty,
        "unlabelled": item.split and item.label is None,
        "unchecked_category_ids": [class_id + category_id_offset for class_id in item.unchecked_class_ids],
        "weak_label": item.has_pseudo_labels and serialize_weak_label(item.label, classes),
    }
    image: dict[str, object] = {"id": image_id, "file_name": item.name, "width": item.width, "height": item.height}
    return image | {key: value for key, value in extensions.items() if value}


def _serialize_annotation(
    item: ExportItem, box: ExportBox, annotation_id: int, image_id: int, category_id_offset: int
) -> dict[str, object]:
    left, top, right, bottom = box.corners
    # Four decimals. This is several times as fast as round(value, 4) or a helper function.
    width, height = round((right - left) * 1e4) / 1e4, round((bottom - top) * 1e4) / 1e4
    annotation: dict[str, object] = {
        "id": annotation_id,
        "image_id": image_id,
        "category_id": box.class_id + category_id_offset,
        "bbox": (round(left * 1e4) / 1e4, round(top * 1e4) / 1e4, width, height),
        "area": round(width * height * 1e4) / 1e4,
        "iscrowd": 0,
        "segmentation": (),  # Datumaro expects the field
        "source": box.source,
    }
    for flag in box.flags:
        annotation[flag] = 1
    if box.mask:
        annotation["segmentation"] = masks.to_coco(box.mask, item.width, item.height)
        annotation["area"] = masks.compute_area(box.mask, item.width, item.height)
        if box.is_mask_predicted:
            annotation["mask_source"] = MODEL_SOURCE
    return annotation | box.model_attributes if box.model_attributes else annotation
