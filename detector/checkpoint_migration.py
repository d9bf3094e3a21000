"""Converts checkpoints of earlier formats. Formats 1 and 2 have the same key names, which format 3 changed."""

import re
from collections.abc import Mapping
from typing import Any

import torch

RECIPE_FIELDS = {
    "patience": "step_multiplier",
    "longest_memory": "ema_max_window",
    "answer_life": "target_ttl_steps",
    "hints_from_step": "box_prompt_start_step",
    "spread_in_score": "sigma_in_score",
    "marks_duplicates": "suppresses_duplicates",
    "cools_down": "decays_lr",
    "trusts_filter": "full_pseudo_label_weight",
    "doubt_threshold": "ignore_threshold",
    "click_rounds": "click_view_rounds",
    "practises_on_clicks": "trains_clicks_on_pseudo_labels",
    "click_extent_weight": "pseudo_box_weight",
    "muon_gain": "muon_lr_scale",
}
TOP_LEVEL_KEYS = {
    "classes": "class_count",
    "queries": "query_count",
    "second": "sam_refiner",
    "boxed_before": "seen_boxed_ids",
}
NOTES_KEYS = {"owed_steps": "step_budget", "sized_on": "sizing_mark_count"}
OPTIMIZER_KEYS = {"momenta": "muon_momentum_buffers"}
SAM_REFINER_KEYS = {"tests": "calibration_samples", "trust": "calibration", "hinter": "box_prompt_id"}
SAM_CALIBRATION_FIELDS = {"share": "blend_weight", "tested_boxes": "sample_count"}

# Top-level attributes of the mask head.
MASK_HEAD_ATTRIBUTES = {
    "narrow": "input_proj",
    "query": "query_proj",
    "fine": "fine_stem",
    "coarse": "coarse_stem",
    "attention": "bbox_attention",
    "network": "conv_head",
    "box_weight": "box_prior_weight",
}
# Top-level attributes of a detector that hold a pretrained model. The names inside them are unchanged.
PRETRAINED_ATTRIBUTES = {"backbone": "backbone", "network": "pretrained"}
# Changes that depend on the parent module. They are applied before DETECTOR_ATTRIBUTES.
DETECTOR_PATTERNS = (
    (r"^(layers\.\d+)\.(query_key|value|mix)\.", r"\1.self_attn.\2."),
    (r"(confer(?:\.\d+)?)\.(query_key|value|mix)\.", r"\1.attention.\2."),
    (r"^neck\.spread\.", "neck.conv."),
    (r"\.rcnn\.think\.", ".rcnn.box_head."),
)
# Attributes at any depth of a detector.
DETECTOR_ATTRIBUTES = {
    "adjust": "bbox_embed",
    "after": "output_norm",
    "answers": "prediction_heads",
    "atss": "atss_head",
    "axis_code": "axis_pos_embed",
    "before": "attention_norm",
    "box_code": "box_pos_embed",
    "by_box": "box_proj",
    "by_feature": "feature_proj",
    "by_x": "x_query_proj",
    "by_y": "y_query_proj",
    "classify": "class_embed",
    "click_class": "click_class_embed",
    "coarsest": "extra_level_proj",
    "codes": "query_pos_embed",
    "collaborators": "auxiliary_heads",
    "columns": "column_key_proj",
    "confer": "self_attn",
    "contents": "query_embed",
    "dense": "dense_head",
    "further": "extra_level_proj",
    "known_as": "pretrained_indices",
    "level_codes": "level_embed",
    "look": "cross_attn",
    "merge": "out_proj",
    "mix": "out_proj",
    "narrow": "input_proj",
    "network": "mlp",
    "offsets": "sampling_offsets",
    "output": "out_proj",
    "point_code": "point_pos_embed",
    "positive_mark": "positive_embed",
    "project": "mlp",
    "query_key": "query_key_proj",
    "reference": "reference_points",
    "rows": "row_key_proj",
    "spread": "sigma_embed",
    "start": "query_proj",
    "think": "ffn",
    "value": "value_proj",
    "values": "value_proj",
    "weights": "attention_weights",
}


def _rename_keys(mapping: Mapping[str, Any], new_names: Mapping[str, str]) -> dict[str, Any]:
    return {new_names.get(key, key): value for key, value in mapping.items()}


def _rename_top_attribute(weight_name: str, new_names: Mapping[str, str]) -> str:
    attribute, separator, remainder = weight_name.partition(".")
    return new_names.get(attribute, attribute) + separator + remainder


def _rename_detector_weight(weight_name: str) -> str:
    if weight_name.partition(".")[0] in PRETRAINED_ATTRIBUTES:
        return _rename_top_attribute(weight_name, PRETRAINED_ATTRIBUTES)
    for pattern, replacement in DETECTOR_PATTERNS:
        weight_name = re.sub(pattern, replacement, weight_name)
    return ".".join(DETECTOR_ATTRIBUTES.get(attribute, attribute) for attribute in weight_name.split("."))


def _migrate_to_format_3(content: Mapping[str, Any]) -> dict[str, Any]:
    """Return the content of a checkpoint, saved model or mask model under the names of format 3."""
    migrated = _rename_keys(content, TOP_LEVEL_KEYS)
    migrated["format"] = 3
    for key, new_names in (
        ("recipe", RECIPE_FIELDS),
        ("notes", NOTES_KEYS),
        ("optimizer", OPTIMIZER_KEYS),
        ("sam_refiner", SAM_REFINER_KEYS),
    ):
        if key in migrated:
            migrated[key] = _rename_keys(migrated[key], new_names)
    if sam_refiner := migrated.get("sam_refiner"):
        sam_refiner["calibration"] = _rename_keys(sam_refiner["calibration"], SAM_CALIBRATION_FIELDS)
    for key in ("teacher", "student"):
        if key in migrated:
            migrated[key] = {_rename_detector_weight(name): tensor for name, tensor in migrated[key].items()}
    if "mask_head" in migrated:
        migrated["mask_head"] = {
            _rename_top_attribute(name, MASK_HEAD_ATTRIBUTES): tensor for name, tensor in migrated["mask_head"].items()
        }
    return migrated


def _migrate_to_format_4(content: Mapping[str, Any]) -> dict[str, Any]:
    """Add an empty calibration of the expected IoU to a checkpoint. A saved model has no training state."""
    migrated = {**content, "format": 4}
    if "student" in content:
        migrated["iou_calibration"] = {"clicks": torch.zeros(0, 4), "detections": torch.zeros(0, 4)}
        migrated["seen_boxes"] = None
    return migrated


def migrate_content(content: dict[str, Any]) -> dict[str, Any]:
    """Return the content of a checkpoint, saved model or mask model in the current format."""
    if content["format"] < 3:
        content = _migrate_to_format_3(content)
    return _migrate_to_format_4(content) if content["format"] < 4 else content
