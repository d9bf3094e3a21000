"""The recipes and training examples of the checkpoints in `0.1.0/models.tar.xz`, and the environment that loads them.

The archive has `checkpoints/`, the feature and SAM `cache/`, `images/`, and tiny random backbones in `weights/`.
"""

import json
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from torchvision.models._api import register_model
from torchvision.models.resnet import BasicBlock, ResNet

from detector.data.images import compute_digest
from detector.data.labels import Evidence, Example, Mark
from detector.device import get_compute_dtype
from detector.features.views import compute_tiles
from detector.recipe import Recipe

CPU = torch.device("cpu")
IMAGE_SIZE = (160, 120)
CLASS_COUNT = 3
RESUMED_STEP_COUNT = 3

# Every field differs from its default in at least one recipe, so a field that is dropped on load is detected.
LIGHT_RECIPE = Recipe(
    name="default",
    backbone="stored/dinov2",
    detail_layers=(1,),
    detail_channels=4,
    segmenter_side=256,
    box_prompt_start_step=25,
    adapts=False,
    image_side=84,
    pyramid=(1, 3),
    width=16,
    layers=2,
    heads=2,
    points=2,
    queries=10,
    positive_queries=4,
    batch_size=3,
    learning_rate=0.01,
    muon_lr_scale=0.3,
    weight_decay=0.02,
    clip_norm=0.5,
    burn_in_steps=10,
    step_multiplier=3,
    ema_max_window=3,
    target_ttl_steps=(5, 15),
    feature_dropout=0.1,
    boxed_views=8,
    threshold=0.4,
    class_balance=0.6,
    ignore_threshold=0.2,
    click_view_rounds=1,
    pseudo_box_weight=0.25,
)
DEFORMABLE_RECIPE = replace(
    LIGHT_RECIPE,
    name="omni-detr",
    network="deformable",
    backbone="stored/stored_resnet",
    backbone_rate=0.1,
    keeps_aspect=True,
    segmenter="",
    width=8,
    layers=1,
    encoder_layers=1,
    atss_head=False,
    positive_queries=0,
    gaussian=False,
    class_loss="focal",
    suppresses_duplicates=False,
    decays_lr=False,
    learns_from_untouched=True,
    augments=False,
    full_pseudo_label_weight=True,
    click_query=False,
)
STORED_RECIPES = {
    "light": LIGHT_RECIPE,
    "fine-tuned": replace(
        LIGHT_RECIPE,
        name="large",
        backbone_rate=0.05,
        segmenter="",
        zoom=1.5,
        layers=1,
        sigma_in_score=False,
        augments=False,
        filter="threshold",
        trains_clicks_on_pseudo_labels=False,
    ),
    "deformable": DEFORMABLE_RECIPE,
    "co-detr": replace(
        DEFORMABLE_RECIPE, name="co-detr+gaussian", atss_head=True, positive_queries=4, rcnn_samples=8, gaussian=True
    ),
    "anchor": replace(DEFORMABLE_RECIPE, name="anchor-detr", network="anchor", patterns=2),
    "anchor-grid": replace(
        DEFORMABLE_RECIPE, name="anchor-detr", network="anchor", queries=9, encoder_layers=0, learns_anchors=False
    ),
    "detr": replace(
        DEFORMABLE_RECIPE,
        name="detr+gaussian",
        network="detr",
        backbone="stored/detr",
        class_loss="softmax",
        gaussian=True,
        learning_rate=5e-4,
    ),
}


class NarrowResNet(ResNet):
    """A ResNet with 1/32 of the channels, whose optimizer state is small enough to store."""

    def __init__(self):
        super().__init__(BasicBlock, [1, 1, 1, 1], num_classes=1)
        self.fc = torch.nn.Linear(self.inplanes, 1)

    def _make_layer(self, block, planes, *args, **kwargs):
        return super()._make_layer(block, planes // 32, *args, **kwargs)


register_model("stored_resnet")(NarrowResNet)


@timm.models.register_model
def stored_detr_resnet(**kwargs):
    """The backbone that `weights/stored/detr/config.json` names."""
    return timm.models.resnet.test_resnet(stem_width=4, channels=(4, 4, 4, 8), **kwargs)


@contextmanager
def use_stored_backbones(models_directory):
    """Load backbones from `models_directory`, and compute in float32 so that results are the same on every CPU."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OMNILABEL_WEIGHTS", str(models_directory / "weights"))
        capabilities = {**torch.cpu.get_capabilities(), "avx512_bf16": False, "amx_tile": False}
        patch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)
        assert get_compute_dtype(CPU) == torch.float32
        yield


def read_examples(models_directory):
    """Return six boxed examples followed by two clicked ones."""
    examples = []
    for image_id, rows in enumerate(json.loads((models_directory / "labels.json").read_text()), 1):
        path = models_directory / "images" / f"{image_id}.jpg"
        evidence = Evidence(tuple(Mark(tuple(coordinates), class_id) for class_id, *coordinates in rows))
        examples.append(Example(image_id, path, compute_digest(path), *IMAGE_SIZE, evidence, frozenset({1, 2, 3})))
    return examples


def read_recorded_candidates(segmenter, example, clicks, box_prompts=None, box_prompt_id=""):
    """Replace `Segmenter.get_candidates`. The archive has one file for each list of clicks."""
    scale = compute_tiles(example, segmenter.recipe)[-1].scale
    key = segmenter._compute_cache_key(example, scale, clicks.tolist(), box_prompt_id)
    return torch.from_numpy(np.fromfile(segmenter.directory / f"{key}.offers", np.float32)).view(len(clicks), -1, 5)


def tabulate_detections(detections):
    """Return one row of class id, score and box per detection, with the box as a fraction of the image width."""
    return [[box.class_id, box.score, *(value / IMAGE_SIZE[0] for value in box.corners)] for box in detections]


def predict_detections(predictor, example):
    return tabulate_detections(predictor.detect([example])[0])


def compute_weight_norms(model):
    """Return the norm of each tensor, sorted so that the result depends on neither names nor attribute order."""
    return sorted(tensor.double().norm().item() for tensor in model.state_dict().values())


def resume_training(trainer, examples):
    """Return the losses of `RESUMED_STEP_COUNT` steps. All but the first depend on the optimizer state."""
    trainer.update_examples(examples)
    return [trainer.step().item() for _ in range(RESUMED_STEP_COUNT)]


def predict_mask_logits(mask_predictor, example):
    """Return an 8×8 sample of the mask logits of the first box of `example`."""
    (logits,) = mask_predictor.predict_logits(example, [example.evidence.marks[0].corners])
    return logits[8::16, 8::16].tolist()
