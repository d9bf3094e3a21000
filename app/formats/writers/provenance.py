"""`omnilabel.json`: a sidecar file with what YOLO, VOC and CSV cannot express, such as each box's source."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from app.formats.base.items import ExportBox, ExportItem, ItemWriter
from app.formats.base.sinks import Sink, open_json_members
from app.formats.base.weak_label import serialize_weak_label

FILE_NAME = "omnilabel.json"
USER_MASK_SOURCE = "person"  # a public export value


@contextmanager
def open_writer(sink: Sink, classes: Mapping[int, str], get_key: Callable[[ExportItem], str]) -> Iterator[ItemWriter]:
    """Stream the sidecar to `sink`. `get_key` returns an item's key in `labels`."""
    header = {"omnilabel": 1, "classes": list(classes.values())}
    with sink.open_file(FILE_NAME) as file, open_json_members(file, header, "labels", b"{}") as labels:

        def write_item(item: ExportItem) -> None:
            if item.is_unlabelled:
                return
            fields: dict[str, object] = {
                "confirmed_empty": item.is_confirmed_empty,
                "unchecked_classes": [classes[class_id] for class_id in item.unchecked_class_ids],
                "boxes": [_serialize_box(box) for box in item.objects],
                "crowds": [(classes[box.class_id], box.corners) for box in item.boxes if box.is_crowd],
            }
            if fields["crowds"]:
                fields["crowd_flags"] = [box.flags for box in item.boxes if box.is_crowd]
            if item.has_pseudo_labels:
                fields |= {"weak_label": serialize_weak_label(item.label, classes), "size": (item.width, item.height)}
            labels.extend({get_key(item): {name: value for name, value in fields.items() if value}})

        yield write_item


def _serialize_box(box: ExportBox) -> dict[str, object]:
    fields = {"source": box.source, **(box.model_attributes or {})}
    if box.flags:
        fields["flags"] = box.flags
    if box.mask and not box.is_mask_predicted:
        fields["mask_source"] = USER_MASK_SOURCE
    return fields
