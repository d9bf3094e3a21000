"""Recipe names, validation, `--set` overrides and their documentation."""

import re
from dataclasses import replace
from pathlib import Path

import pytest

from detector.data.errors import UserError
from detector.data.recipes import DESCRIPTIONS
from detector.recipe import RECIPES, Recipe, get_recipe

DOCS_PATH = Path(__file__).parents[2] / "docs" / "recipes.md"


def test_every_recipe_has_description():
    assert DESCRIPTIONS.keys() == RECIPES.keys()


def test_name_suffix_sets_gaussian():
    assert get_recipe("default+gaussian") == Recipe()
    assert not get_recipe("large+plain").gaussian


@pytest.mark.parametrize(
    ("assignment", "expected_message"),
    [
        ("width=1.9", r"width: .*integer.*got 1\.9"),
        ("width=wide", r"width: .*integer.*got 'wide'"),
        ("width=", r"width: .*integer.*got ''"),
        ("threshold=5", r"threshold: .*less than or equal to 1, got 5"),
        ("batch_size=0", r"batch_size: .*greater than or equal to 1, got 0"),
        ("learning_rate=nan", r"learning_rate: .*finite.*got 'nan'"),
        ("gaussian=2", r"gaussian: .*boolean.*got 2"),
        ("pyramid=(1,0)", r"pyramid: .*greater than 0, got 0"),
        ("filter=best", r"filter: .*'unified' or 'threshold', got 'best'"),
        ("heads=7", r"width: .*multiple of heads \(7\), got 128"),
        ("image_side=42", r"image_side: .*at least 56.*got 42"),
        ("patterns=101", r"patterns: .*at most queries \(100\), got 101"),
        ("target_ttl_steps=(9,1)", r"target_ttl_steps: .*got \(9, 1\)"),
        ("network=anchor", r"backbone_rate: .*greater than 0.*got 0"),
        ("depth=3", r"no setting 'depth'; choose from: .*width"),
    ],
)
def test_invalid_override_names_field_constraint_and_value(assignment, expected_message):
    with pytest.raises(UserError, match=expected_message):
        Recipe().with_overrides([assignment])


def test_replace_validates_fields():
    with pytest.raises(UserError, match=r"width: .*multiple of 32.*got 144"):
        replace(get_recipe("omni-detr"), width=144)


def test_overrides_are_validated_together():
    assert Recipe().with_overrides(["heads=3", "width=48"]) == Recipe(width=48, heads=3)


def test_overrides_are_converted_to_field_types():
    """The repr of these fields is part of the feature cache's keys."""
    recipe = Recipe().with_overrides(["zoom=2", "detail_layers=[1,3]"])
    assert repr((recipe.zoom, recipe.detail_layers)) == "(2.0, (1, 3))"


def test_every_setting_is_described_and_documented_with_its_default():
    fields = Recipe.__pydantic_fields__
    assert all(field.description for field in fields.values())
    settings_section = DOCS_PATH.read_text(encoding="utf-8").partition("\n## Settings\n")[2].partition("\n## ")[0]
    documented_defaults = dict(re.findall(r"^\| `(\w+)` \| `(.*?)` \|", settings_section, re.MULTILINE))
    assert documented_defaults.keys() == fields.keys() - {"name"}
    assert Recipe().with_overrides(map("=".join, documented_defaults.items())) == Recipe()
