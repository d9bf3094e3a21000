"""Co-DETR's losses on a deformable encoder: each auxiliary head's own loss, and that of its positive queries."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.rpn import concat_box_prediction_layers

from detector.box_ops import (
    apply_box_deltas,
    box_area,
    box_cxcywh_to_xyxy,
    box_xyxy_to_cxcywh,
    compute_cell_centres,
    compute_iou_and_giou,
)
from detector.device import mixed_precision
from detector.model.auxiliary_heads import ANCHOR_CELLS, FasterRcnn, PositiveQueries
from detector.model.base import gather_rows
from detector.model.deformable_detr import DeformableDetr
from detector.training.losses.assigners import Assignment, Positives
from detector.training.losses.detection import compute_positive_loss
from detector.training.targets import Targets

HEAD_WEIGHT_PER_DECODER_LAYER = 2
ROI_POSITIVE_IOU = 0.5
ROI_POSITIVE_FRACTION = 0.25
ROI_GIOU_WEIGHT = 10
ROI_DELTA_SCALE = 0.1

type ImageSize = tuple[int, int]  # height and width in pixels


class _HeadResult(NamedTuple):
    loss: Tensor
    query_encoder: PositiveQueries
    positives: Positives
    boxes_cxcywh: Tensor  # [N, 4] or [B, N, 4]: the anchors or RoIs that `positives.cells` index
    features: Tensor  # [B, N, channels]


def compute_co_detr_loss(
    model: DeformableDetr, levels: list[Tensor], targets: Targets, image_size: ImageSize
) -> Tensor | float:
    """Return the loss of the auxiliary heads on the encoder's `levels`, or 0 if `model` has none."""
    heads = model.auxiliary_heads
    if not heads:
        return 0.0
    recipe, device = model.recipe, levels[0].device
    pyramid = heads.build_pyramid(levels)
    results = []
    if heads.atss_head:
        level_anchors = [_build_anchors(level.shape[2], level.shape[3], device) for level in pyramid]
        anchors = torch.cat(level_anchors)
        features = torch.cat([level.flatten(2).mT for level in pyramid], 1)
        assignment = Assignment.from_atss(level_anchors, targets)
        atss_loss = assignment.compute_loss(heads.atss_head(features, anchors), anchors[:, :2], targets)
        positives = Positives.from_assignments([assignment], recipe.positive_queries)
        results.append(_HeadResult(atss_loss, heads.atss_queries, positives, anchors, features))
    if heads.rcnn:
        rpn_loss, proposals = _run_rpn(heads.rcnn, pyramid, targets, image_size)
        roi_loss, assignment, rois, features = _run_roi_head(
            heads.rcnn, pyramid, proposals, targets, image_size, recipe.rcnn_samples
        )
        positives = Positives.from_assignments([assignment], recipe.positive_queries)
        results.append(_HeadResult(rpn_loss + roi_loss, heads.rcnn.queries, positives, rois, features))

    total_loss: Tensor | float = 0.0
    with mixed_precision(device):
        values = model.project_values(levels)
    for result in results:
        total_loss = total_loss + HEAD_WEIGHT_PER_DECODER_LAYER * recipe.layers * result.loss
        positive_count = int(result.positives.is_valid.sum(1).max())
        if not positive_count:
            continue
        positives = result.positives.truncate(positive_count)
        boxes = result.boxes_cxcywh.expand(len(result.features), -1, -1)
        reference_boxes = gather_rows(boxes, positives.cells).clamp(max=0.99)
        with mixed_precision(device):
            states, pos_embed = result.query_encoder(reference_boxes, gather_rows(result.features, positives.cells))
            predictions, _ = model.decode(states, pos_embed, reference_boxes, levels, values)
        total_loss = total_loss + compute_positive_loss(predictions, positives, targets)
    return total_loss


def _build_anchors(height: int, width: int, device: torch.device) -> Tensor:
    """Return one normalized cxcywh anchor per cell of a feature level, [height * width, 4]."""
    centres = compute_cell_centres(height, width, device)
    sizes = centres.new_tensor([ANCHOR_CELLS / width, ANCHOR_CELLS / height]).expand_as(centres)
    return torch.cat([centres, sizes], 1)


def _run_rpn(head: FasterRcnn, pyramid: list[Tensor], targets: Targets, image_size: ImageSize) -> tuple[Tensor, Tensor]:
    """Return the region proposal network's loss, and its normalized proposals [B, N, 4].

    Anchors are negative only where every class is known to be background.
    """
    rpn = head.rpn
    batch_size = len(pyramid[0])
    image_sizes = [image_size] * batch_size
    pixel_scale = targets.boxes_xyxy.new_tensor(image_size[::-1] * 2)
    anchors = rpn.anchor_generator(ImageList(pixel_scale.new_empty(batch_size, 0, *image_size), image_sizes), pyramid)
    level_objectness, level_deltas = rpn.head(pyramid)
    objectness, deltas = concat_box_prediction_layers(level_objectness, level_deltas)
    decoded_boxes = rpn.box_coder.decode(deltas.detach(), anchors).view(batch_size, -1, 4)
    anchor_counts = [level[0].numel() for level in level_objectness]
    proposals, _ = rpn.filter_proposals(decoded_boxes, objectness, image_sizes, anchor_counts)

    rpn_targets = [
        {"boxes": boxes[weights > 0] * pixel_scale}
        for boxes, weights in zip(targets.boxes_xyxy, targets.weights, strict=True)
    ]
    labels, matched_boxes = rpn.assign_targets_to_anchors(anchors, rpn_targets)
    is_background = targets.is_background(box_xyxy_to_cxcywh(torch.stack(anchors) / pixel_scale)[..., :2]).all(-1)
    labels = [
        image_labels.masked_fill((image_labels == 0) & ~is_image_background, -1)  # torchvision ignores label -1
        for image_labels, is_image_background in zip(labels, is_background, strict=True)
    ]
    objectness_loss, box_loss = rpn.compute_loss(
        objectness, deltas, labels, rpn.box_coder.encode(matched_boxes, anchors)
    )
    has_samples = any((image_labels >= 0).any() for image_labels in labels)
    loss = objectness_loss + box_loss if has_samples else pixel_scale.new_zeros(())
    return loss, pad_sequence(proposals, batch_first=True) / pixel_scale


def _sample_rois(proposals: Tensor, targets: Targets, sample_count: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Sample RoIs from `proposals` and the target boxes. Return their boxes, target indices, and two masks.

    The masks mark the positives and the negatives. An RoI with neither is padding.
    """
    boxes = torch.cat([proposals, targets.boxes_xyxy], 1)
    iou, _ = compute_iou_and_giou(boxes[:, :, None], targets.boxes_xyxy[:, None])
    best_iou, target_index = (iou * (targets.weights[:, None] > 0)).max(-1)
    is_positive = best_iou >= ROI_POSITIVE_IOU
    is_background = targets.is_background(box_xyxy_to_cxcywh(boxes)[..., :2]).all(-1)
    is_negative = ~is_positive & (box_area(boxes) > 0) & is_background
    random_keys = torch.rand_like(best_iou)
    positive_ranks = (random_keys * is_positive).argsort(descending=True).argsort()
    is_positive &= positive_ranks < ROI_POSITIVE_FRACTION * sample_count
    priorities = random_keys + 4 * is_positive + 2 * is_negative  # positives first, then negatives
    indices = priorities.topk(min(sample_count, boxes.shape[1])).indices
    return (
        gather_rows(boxes, indices),
        target_index.gather(1, indices),
        is_positive.gather(1, indices),
        is_negative.gather(1, indices),
    )


def _run_roi_head(
    head: FasterRcnn,
    pyramid: list[Tensor],
    proposals: Tensor,
    targets: Targets,
    image_size: ImageSize,
    sample_count: int,
) -> tuple[Tensor, Assignment, Tensor, Tensor]:
    """Return the second stage's loss on a sample of RoIs, and the sample's assignment, cxcywh boxes and features."""
    rois, target_index, is_positive, is_negative = _sample_rois(proposals, targets, sample_count)
    pixel_rois = list(rois * rois.new_tensor(image_size[::-1] * 2))
    pooled = head.pool({str(i): level for i, level in enumerate(pyramid)}, pixel_rois, [image_size] * len(rois))
    with mixed_precision(rois.device):
        features = head.box_head(pooled).unflatten(0, target_index.shape)
        logits = head.class_embed(features).float()
        deltas = head.bbox_embed(features)

    labels = (targets.classes.gather(1, target_index) + 1) * is_positive  # 0 is background, whose logit is 0
    is_sampled = is_positive | is_negative
    classification_loss = F.cross_entropy(F.pad(logits, (1, 0)).mT, labels, reduction="none") * is_sampled
    rois_cxcywh = box_xyxy_to_cxcywh(rois).clamp(min=1e-3)
    boxes = box_cxcywh_to_xyxy(apply_box_deltas(rois_cxcywh, ROI_DELTA_SCALE * deltas))
    _, giou = compute_iou_and_giou(boxes, gather_rows(targets.boxes_xyxy, target_index))
    box_loss = ROI_GIOU_WEIGHT * (1 - giou) * is_positive * targets.box_weights.gather(1, target_index)
    loss = (classification_loss + box_loss).sum() / is_sampled.sum().clamp(min=1)
    scores = is_positive.float()
    return loss, Assignment(target_index, scores, scores), rois_cxcywh, features
