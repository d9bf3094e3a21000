"""COCO panoptic export: a JSON file, and one PNG of segment ids per image."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import IO

import numpy as np
from PIL import Image

from app.formats.base.items import MODEL_SOURCE, ExportItem, ItemWriter
from app.formats.base.segment_maps import RGB_WEIGHTS, compute_bitmap_box
from app.formats.base.sinks import Sink, open_coco_lists
from app.formats.base.writer import DatasetWriter, MaskSupport
from detector.data import images as decoder
from detector.data import masks
from detector.data.panoptic import PanopticMap, Segment, merge_masks


class PanopticWriter(DatasetWriter):
    mask_support = MaskSupport.REQUIRED
    identifies_images_by_stem = False
    supports_crowds = True
    supports_unchecked_classes = True

    def describe_unchecked_images(self) -> str:
        return "each lists those classes in unchecked_category_ids"

    @contextmanager
    def open_dataset(self, sink: Sink) -> Iterator[ItemWriter]:
        def write_png(name: str, content: bytes) -> None:
            sink.write_file(f"panoptic/{name}", content, compress=False)

        with (
            sink.open_file("panoptic.json") as file,
            open_writer(file, write_png, self.classes, self.stuff_ids) as write_map,
        ):

            def write_item(item: ExportItem) -> None:
                if not item.is_unlabelled:
                    write_map(item, _build_map(item, self.stuff_ids))

            yield write_item


def _build_map(item: ExportItem, stuff_ids: Collection[int]) -> PanopticMap:
    """Merge the item's masks. Where they overlap, things cover stuff and small masks cover large ones."""
    size = item.width, item.height
    masked_boxes = [(box, box.mask) for box in item.boxes if box.mask]
    masked_boxes.sort(key=lambda pair: (pair[0].class_id not in stuff_ids, -masks.compute_area(pair[1], *size)))
    scored_masks = (
        (Segment(box.class_id, box.is_crowd), masks.to_bitmap(mask, *size) * np.float32(rank))
        for rank, (box, mask) in enumerate(masked_boxes, 1)
    )
    return merge_masks(scored_masks, stuff_ids, size)


@contextmanager
def open_writer(
    file: IO[bytes], write_png: Callable[[str, bytes], None], classes: Mapping[int, str], stuff_ids: Collection[int]
) -> Iterator[Callable[[ExportItem, PanopticMap], None]]:
    """Stream a panoptic JSON file to `file`, and pass the name and content of each map to `write_png`."""
    categories = [
        {"id": class_id, "name": name, "isthing": int(class_id not in stuff_ids)} for class_id, name in classes.items()
    ]
    with open_coco_lists(file, {"categories": categories}) as (images, annotations):

        def write_map(item: ExportItem, panoptic_map: PanopticMap) -> None:
            image_id = images.count + 1
            png_name = f"{PurePosixPath(item.name).with_suffix('')}-{image_id}.png"
            rgb = (panoptic_map.ids[..., None] // RGB_WEIGHTS % 256).astype(np.uint8)
            write_png(png_name, decoder.encode_image(Image.fromarray(rgb), "PNG"))
            image: dict[str, object] = {
                "id": image_id,
                "file_name": item.name,
                "width": item.width,
                "height": item.height,
                "split": item.split,
                "confirmed_empty": item.is_confirmed_empty,
                "unchecked_category_ids": item.unchecked_class_ids,
            }
            images.extend([image])
            segments = list(_serialize_segments(item, panoptic_map))
            annotations.extend([{"image_id": image_id, "file_name": png_name, "segments_info": segments}])

        yield write_map


def _serialize_segments(item: ExportItem, panoptic_map: PanopticMap) -> Iterator[dict[str, object]]:
    has_predictions = any(box.model_attributes or box.is_mask_predicted for box in item.boxes)
    for segment_id, segment in panoptic_map.segments.items():
        bitmap = panoptic_map.ids == segment_id
        left, top, right, bottom = compute_bitmap_box(bitmap)
        yield {
            "id": segment_id,
            "category_id": segment.class_id,
            "iscrowd": int(segment.is_crowd),
            "bbox": [left, top, right - left, bottom - top],
            "area": int(bitmap.sum()),
            **({"source": MODEL_SOURCE} if has_predictions else {}),
        }
