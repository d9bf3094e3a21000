"""Recipe names, for code that selects a recipe without importing torch."""

from detector.data.errors import UserError

PRELABEL_MIN_SCORE = 0.7  # default score threshold for the boxes of an external model
DESCRIPTIONS = {
    "default": "trains within minutes on a CPU",
    "large": "the default, fine-tuned; for a GPU",
    "detr": "pretrained on COCO's classes",
    "omni-detr": "the paper's model; for a GPU",
    "anchor-detr": "row-column attention; for a GPU",
    "co-detr": "with auxiliary heads; for a GPU",
}
GAUSSIAN_SUFFIXES = {"": None, "gaussian": True, "plain": False}


def parse_recipe_name(name: str) -> tuple[str, bool | None]:
    """Split `name` into the base recipe and whether to predict Gaussian uncertainty (None: the recipe's default)."""
    base_name, _, suffix = name.partition("+")
    if base_name not in DESCRIPTIONS or suffix not in GAUSSIAN_SUFFIXES:
        raise UserError(f"there is no recipe {name!r}; choose from {', '.join(DESCRIPTIONS)}, with +gaussian or +plain")
    return base_name, GAUSSIAN_SUFFIXES[suffix]
