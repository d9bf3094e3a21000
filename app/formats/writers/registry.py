"""The formats that can be exported."""

from app.formats.base.items import Format
from app.formats.base.writer import DatasetWriter
from app.formats.writers import coco, csv_table, huggingface, panoptic, rfdetr, voc, yolo

WRITERS: dict[Format, type[DatasetWriter]] = {
    Format.COCO: coco.CocoWriter,
    Format.YOLO: yolo.YoloWriter,
    Format.VOC: voc.VocWriter,
    Format.PANOPTIC: panoptic.PanopticWriter,
    Format.CSV: csv_table.CsvWriter,
    Format.RFDETR: rfdetr.RfDetrWriter,
    Format.HUGGINGFACE: huggingface.HuggingFaceWriter,
}
