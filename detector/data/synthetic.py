"""Synthetic images of toy shapes on a table, with exact boxes."""

import colorsys
import math
import random

from PIL import Image, ImageDraw, ImageFilter

from detector.data.labels import Mark

CLASSES = ("ball", "block", "star")
CLASS_IDS = frozenset(range(1, len(CLASSES) + 1))
SIZE = (640, 480)
# For each class, the relative radii of its polygon's vertices at equally spaced angles.
_VERTEX_RADII = ([1.0] * 48, [1.15] * 4, [1.2, 0.55] * 5)
_SUPERSAMPLING = 2


def generate_scene(seed: int) -> tuple[Image.Image, tuple[Mark, ...]]:
    """Return an image of up to nine separate shapes, and their boxes. The result depends only on `seed`."""
    rng = random.Random(seed)
    image = _draw_background(rng)
    draw = ImageDraw.Draw(image, "RGBA")
    circles: list[tuple[float, float, float]] = []  # x, y and radius of each shape so far
    marks = []
    for _ in range(rng.randint(4, 9)):
        radius = rng.uniform(26, 56)
        x, y = (rng.uniform(1.25 * radius, side - 1.25 * radius) for side in SIZE)
        if any(math.dist((x, y), circle[:2]) < 1.1 * (radius + circle[2]) for circle in circles):
            continue
        circles.append((x, y, radius))
        class_index = rng.randrange(len(CLASSES))
        vertices = _compute_vertices(class_index, radius, rotation=rng.uniform(0, math.tau))
        hue = rng.random()
        # Each layer is a scale, a diagonal offset and a colour: the shadow, then ever smaller and lighter copies.
        shadow = (1.0, 3.0, (0, 0, 0, 50))
        shading = [(1 - i / 14, -i * radius / 60, _hls_to_rgb(hue, 0.4 + i / 45, 0.7)) for i in range(12)]
        for scale, offset, colour in [shadow, *shading]:
            polygon = [
                ((x + offset + dx * scale) * _SUPERSAMPLING, (y + offset + dy * scale) * _SUPERSAMPLING)
                for dx, dy in vertices
            ]
            draw.polygon(polygon, colour)
        xs = [round(x + dx, 1) for dx, _ in vertices]
        ys = [round(y + dy, 1) for _, dy in vertices]
        marks.append(Mark((min(xs), min(ys), max(xs), max(ys)), class_index + 1))
    return image.reduce(_SUPERSAMPLING), tuple(marks)


def _draw_background(rng: random.Random) -> Image.Image:
    """Return a wood texture at the supersampled size."""
    width, height = SIZE
    image = Image.new("RGB", SIZE)
    hue = rng.uniform(0.06, 0.12)
    lightness = rng.uniform(0.62, 0.8)
    for top in range(0, height, 4):
        grain = -0.12 if top % 120 == 0 else rng.uniform(-0.025, 0.025)
        image.paste(_hls_to_rgb(hue, lightness + grain, 0.35), (0, top, width, top + 4))
    return image.filter(ImageFilter.GaussianBlur(1.2)).resize((width * _SUPERSAMPLING, height * _SUPERSAMPLING))


def _compute_vertices(class_index: int, radius: float, rotation: float) -> list[tuple[float, float]]:
    """Return a shape's vertices relative to its centre. `rotation` is in radians."""
    relative_radii = _VERTEX_RADII[class_index]
    vertices = []
    for index, relative_radius in enumerate(relative_radii):
        angle = rotation + math.tau * index / len(relative_radii)
        vertices.append((radius * relative_radius * math.cos(angle), radius * relative_radius * math.sin(angle)))
    return vertices


def _hls_to_rgb(hue: float, lightness: float, saturation: float) -> tuple[int, ...]:
    return tuple(round(255 * channel) for channel in colorsys.hls_to_rgb(hue, lightness, saturation))
