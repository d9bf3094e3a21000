"""The formats that can be imported."""

from app.formats.base.reader import DatasetReader
from app.formats.readers import (
    cell_counter,
    coco,
    createml,
    csv_table,
    cvat,
    dota,
    label_studio,
    labelme,
    panoptic,
    provenance,
    split_lists,
    via,
    voc,
    yolo,
)

# A file goes to the first reader that recognises it, so more specific formats come first.
READERS: tuple[type[DatasetReader], ...] = (
    yolo.YoloReader,
    panoptic.PanopticReader,
    coco.CocoReader,
    voc.VocReader,
    cvat.CvatReader,
    label_studio.LabelStudioReader,
    labelme.LabelmeReader,
    via.ViaReader,
    createml.CreateMlReader,
    cell_counter.CellCounterReader,
    dota.DotaReader,
    csv_table.CsvReader,
    split_lists.SplitListReader,  # after YOLO, whose configuration declares lists
    provenance.ProvenanceReader,  # last, because it updates the others' labels
)
