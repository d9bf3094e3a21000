"""Create ML: a JSON list of images, with each box as its centre and size. labelImg writes one list per image."""

from pathlib import PureWindowsPath

from pydantic import AliasChoices, Field

from app.formats.base.attributes import DRAWN
from app.formats.base.geometry import convert_centre_box
from app.formats.base.label_builder import LabelFileBuilder, PerImageReader
from app.formats.base.parsing import Record, parse_record, prefix_errors
from app.formats.base.reader import SourceFile
from app.formats.base.records import FileLabel

IMAGE_KEYS = ("image", "imagefilename", "imageFilename", "imageFileName", "imageURL", "filename", "path")
ANNOTATION_KEYS = ("annotations", "annotation")


class _Coordinates(Record):
    x: float
    y: float
    width: float
    height: float


class _Annotation(Record):
    label: str
    coordinates: _Coordinates
    confidence: float | None = Field(None, validation_alias=AliasChoices("confidence", "score"))


class _Image(Record):
    name: str = Field(validation_alias=AliasChoices(*IMAGE_KEYS))
    annotations: list[_Annotation] = Field(validation_alias=AliasChoices(*ANNOTATION_KEYS))
    verified: bool = False  # labelImg's Verify Image


def _is_createml(content: object) -> bool:
    """Decide by the first image that has annotations."""
    if not (content and isinstance(content, list)):
        return False
    for entry in content:
        if not isinstance(entry, dict) or entry.keys().isdisjoint(IMAGE_KEYS):
            return False
        match next((entry[key] for key in ANNOTATION_KEYS if key in entry), None):
            case [{"coordinates": {}}, *_]:
                return True
            case []:
                continue
        return False
    return True


class CreateMlReader(PerImageReader):
    format_name = "Create ML"
    suffixes = (".json",)

    def read_file(self, file: SourceFile) -> bool:
        if not _is_createml(file.json):
            return False
        file_name = self.dataset.get_relative_name(file.path)
        images = [
            parse_record(_Image, entry, f"{file_name}, image {number}") for number, entry in enumerate(file.json, 1)
        ]
        if len(images) == 1 and PureWindowsPath(images[0].name).stem == file.path.stem:
            with prefix_errors(file_name):
                _add_image(self.builder, images[0], FileLabel(images[0].name, file_name, None, file=file.path))
            return True
        builder = LabelFileBuilder(self.dataset, self.format_name, file.path)
        for number, image in enumerate(images, 1):
            with prefix_errors(f"{file_name}, image {number}"):
                _add_image(builder, image, FileLabel(image.name, f"image {number}", None))
        builder.finish()
        return True


def _add_image(builder: LabelFileBuilder, image: _Image, label: FileLabel) -> None:
    shapes = builder.create_collector(image.name)
    for annotation in image.annotations:
        box = annotation.coordinates
        attributes = DRAWN if annotation.confidence is None else DRAWN.with_score(annotation.confidence)
        shapes.add_box(annotation.label, convert_centre_box(box.x, box.y, box.width, box.height), attributes)
    builder.add_label(label, shapes, is_complete=image.verified)
