"""Label Studio's JSON export: a list of tasks, or one file per task."""

from collections import defaultdict
from collections.abc import Collection
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from pydantic import AliasChoices, Field

from app.formats.base.label_builder import LabelFileBuilder, PerImageReader
from app.formats.base.parsing import Record, UnknownFormatError, parse_record, prefix_errors
from app.formats.base.reader import SourceFile
from app.formats.base.records import FileLabel
from app.formats.readers.label_studio_regions import Result, add_results
from detector.data import images
from detector.data.errors import UserError

TASK_KEYS = frozenset({"annotations", "completions", "predictions"})
ImageKey = tuple[str, int]  # a key of a task's data, and the index in its list of images


class _Annotation(Record):
    result: list[Result] | None = None
    was_cancelled: bool = Field(False, validation_alias=AliasChoices("was_cancelled", "skipped"))
    ground_truth: bool = False
    updated_at: str | None = None


class _Task(Record):
    data: dict[str, Any]
    annotations: list[_Annotation] = Field([], validation_alias=AliasChoices("annotations", "completions"))
    predictions: list[Any] = []  # an export may list only their ids
    drafts: list[Any] = []
    file_upload: str | None = None


def _is_task(content: object) -> bool:
    return isinstance(content, dict) and isinstance(content.get("data"), dict) and not TASK_KEYS.isdisjoint(content)


class LabelStudioReader(PerImageReader):
    format_name = "Label Studio"
    suffixes = (".json",)

    def read_file(self, file: SourceFile) -> bool:
        match file.json:
            case dict() if _is_task(file.json):
                self._add_tasks(self.builder, {self.dataset.get_relative_name(file.path): file.json}, "")
            case [{"data": _}, *_] if any(map(_is_task, file.json)):
                builder = LabelFileBuilder(self.dataset, self.format_name, file.path)
                contents = {f"task {number}": content for number, content in enumerate(file.json, 1)}
                self._add_tasks(builder, contents, f"{file.path.name}, ")
                builder.finish()
            case [{"annotation_id": _}, *_]:
                reason = "it is Label Studio's JSON-MIN; export as JSON instead"
                raise UnknownFormatError(f"{file.path.name} cannot be used, because {reason}", reason)
            case _:
                return False
        return True

    def _add_tasks(self, builder: LabelFileBuilder, contents: dict[str, object], error_prefix: str) -> None:
        """Add the tasks in `contents`, which are keyed by their location."""
        tasks = {location: parse_record(_Task, task, error_prefix + location) for location, task in contents.items()}
        target_names = {
            result.to_name
            for task in tasks.values()
            for annotation in task.annotations
            for result in annotation.result or ()
            if result.value.has_geometry
        }
        for location, task in tasks.items():
            with prefix_errors(error_prefix + location):
                _add_task(builder, task, location, target_names)


def _add_task(builder: LabelFileBuilder, task: _Task, location: str, target_names: Collection[str]) -> None:
    """Add a label for each image of `task`. `target_names` are the to_names on which any task has a shape."""
    urls = _find_image_urls(task.data)
    submitted = [annotation for annotation in task.annotations if not annotation.was_cancelled]
    results = _select_results(task, submitted)
    relations = [result for result in results if result.type == "relation"]
    results_by_image = defaultdict(list)
    for result in results:
        if result.type != "relation":
            results_by_image[_find_image_key(result, urls)].append(result)
    if len(urls) == 1 and len({result.to_name for result in results if result.value.has_geometry}) > 1:
        raise UserError("its shapes have different values of to_name, but its data names one image")

    has_one_key = len({key for key, _ in urls}) == 1
    for image_key, url in urls.items():
        image_results = results_by_image[image_key]
        size = _get_image_size(image_results)
        name = _parse_image_path(url)
        shapes = builder.create_collector(name, size)
        if len(submitted) > 1:
            shapes.add_note("Of several annotations, imported the ground truth or else the latest")
        if task.drafts and not submitted:
            shapes.add_note("Skipped a draft that was never submitted")
        add_results(shapes, image_results, relations, is_prediction=not submitted)
        aliases = (url, task.file_upload) if task.file_upload and len(urls) == 1 else (url,)
        label = FileLabel(name, location, None, size, aliases=aliases, is_normalized=not all(size))
        is_target = has_one_key or image_key[0] in target_names  # or else the image may only be shown for reference
        builder.add_label(label, shapes, is_complete=bool(submitted) and is_target, detect_fractions=False)


def _select_results(task: _Task, submitted: list[_Annotation]) -> list[Result]:
    """Return the results of the ground truth, or else of the latest annotation, or else of the latest prediction."""
    if submitted:
        latest = max(submitted[::-1], key=lambda annotation: (annotation.ground_truth, annotation.updated_at or ""))
    elif predictions := [prediction for prediction in task.predictions if isinstance(prediction, dict)]:
        latest = parse_record(_Annotation, predictions[-1], "predictions")
    else:
        return []
    return latest.result or []


def _parse_image_path(url: str) -> str:
    try:
        url_parts = urlsplit(url)
    except ValueError as error:
        raise UserError(f"{url!r} is not a valid URL") from error
    return parse_qs(url_parts.query).get("d", [unquote(url_parts.path)])[0]  # local storage uses ?d=<path>


def _has_image_suffix(text: str) -> bool:
    return any(PurePosixPath(part).suffix.lower() in images.SUFFIXES for part in text.split("?", 1))


def _find_image_urls(data: dict[str, Any]) -> dict[ImageKey, str]:
    """Return the task's images. A value that only repeats another one's file name is metadata, and is left out."""
    texts = {
        (key, index): text
        for key, value in data.items()
        for index, text in enumerate(value if isinstance(value, list) else [value])
        if isinstance(text, str) and text
    }
    if not texts:
        raise UserError("its data names no image")
    urls = {key: text for key, text in texts.items() if key[0] == "image" or _has_image_suffix(text)}
    if len({key for key, _ in urls}) > 1 and (main_url := urls.get(("image", 0))):
        main_path = "/" + _parse_image_path(main_url)
        urls = {
            key: url for key, url in urls.items() if key[0] == "image" or not main_path.endswith(("/" + url, "-" + url))
        }
    return urls or dict([next(iter(texts.items()))])


def _find_image_key(result: Result, urls: dict[ImageKey, str]) -> ImageKey:
    """Return the image that `result` is on. The labelling configuration, which an export omits, maps to_name to it."""
    keys = list(dict.fromkeys(key for key, _ in urls))
    names = keys if len(keys) == 1 else [str(result.source).removeprefix("$"), result.to_name]
    for name in names:
        if (name, result.item_index) in urls:
            return name, result.item_index
    if not (result.value.has_geometry or result.value.labels):
        return "", 0  # a choice or a comment about the whole task
    raise UserError(
        f"a shape has to_name {result.to_name!r} and item_index {result.item_index}, which match none of the images"
        f" in its data ({', '.join(keys)}); rename the image's key to the to_name"
    )


def _get_image_size(results: list[Result]) -> tuple[int, int]:
    """Return the size that the results declare, or zeros."""
    sizes = {
        (result.original_width, result.original_height)
        for result in results
        if result.original_width and result.original_height
    }
    if len(sizes) > 1:
        raise UserError("its shapes declare different image sizes")
    return next(iter(sizes), (0, 0))
