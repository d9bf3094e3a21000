"""Conversion of CVAT's video tracks to the shapes of each frame."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from xml.etree.ElementTree import Element

from app.formats.base.parsing import parse_number
from detector.data.errors import UserError

BOX_ATTRIBUTES = ("xtl", "ytl", "xbr", "ybr")
MAX_INTERPOLATED_SHAPES = 1_000_000


def group_shapes_by_frame(root: Element) -> dict[int, list[Element]]:
    """Return the visible shapes of each frame, as CVAT for images would write them."""
    if len(root.findall("meta/project/tasks/task")) > 1:
        raise UserError(
            "its video tracks number the frames of several tasks together; export each task, or use CVAT for images"
        )
    step_text = (root.findtext("meta//frame_filter") or "").removeprefix("step=").strip()
    step = max(1, round(parse_number(step_text or "1", "frame_filter")))
    shapes_by_frame: dict[int, list[Element]] = defaultdict(list)
    for tag in root.iterfind("tag"):
        shapes_by_frame[_get_frame(tag)].append(tag)
    interpolated_count = 0
    for track in root.iterfind("track"):
        shapes = sorted((shape for shape in track if shape.tag != "attribute"), key=_get_frame)
        for shape in shapes:
            shape.attrib = track.attrib | shape.attrib  # the track has the label, source and group
            if _is_visible(shape):
                shapes_by_frame[_get_frame(shape)].append(shape)
        if any(shape.get("keyframe") == "0" for shape in shapes):
            continue  # CVAT has interpolated the track, so a gap is a deleted frame
        for first, last in pairwise(shapes):
            frames = range(_get_frame(first) + step, _get_frame(last), step) if _is_visible(first) else range(0)
            interpolated_count += len(frames)
            if interpolated_count > MAX_INTERPOLATED_SHAPES:
                raise UserError(f"its tracks need more than {MAX_INTERPOLATED_SHAPES:,} interpolated shapes")
            for frame, shape in zip(frames, _interpolate_shapes(first, last, frames), strict=True):
                shapes_by_frame[frame].append(shape)
    return shapes_by_frame


def _get_frame(shape: Element) -> int:
    frame = parse_number(shape.get("frame"), "frame")
    if not 0 <= frame < 1e9:
        raise UserError(f"frame is {frame:g}, not a frame number")
    return round(frame)


def _is_visible(shape: Element) -> bool:
    """Return whether the object is in the frame. A skeleton states that on each of its points."""
    return any(element.get("outside") != "1" for element in shape.findall("points") or [shape])


def _interpolate_shapes(first: Element, last: Element, frames: range) -> Iterator[Element]:
    """Yield a shape for each of `frames`. Any shape but an upright box gets a type that is imported as a tag."""
    is_upright_box = all(
        shape.tag == "box" and not parse_number(shape.get("rotation", "0"), "rotation") for shape in (first, last)
    )
    for frame in frames:
        shape = Element("box" if is_upright_box else f"interpolated {first.tag}", first.attrib, keyframe="0")
        shape.extend(first)
        fraction = (frame - _get_frame(first)) / (_get_frame(last) - _get_frame(first))
        for name in BOX_ATTRIBUTES if is_upright_box else ():
            start, end = (parse_number(keyframe.get(name), name) for keyframe in (first, last))
            shape.set(name, str(start + (end - start) * fraction))
        yield shape
