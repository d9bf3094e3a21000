"""The interval of a model's mAP: a jackknife over the validation images, narrowed by newly labelled images.

New images have no boxes, so their mAP is unknown. They give a proxy of it, which is computed in the same way on the
validation images and serves as a control variate (prediction-powered inference). See docs/quality.md.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from db.metrics.intervals import Estimate, compute_proportion_interval
from detector.data.labels import Detection

Vector = NDArray[np.float64]
type Proxy = Mapping[str, Sequence[float]]  # (matched, total) by class id as a string

MIN_VALIDATION_IMAGES = 3  # for an interval
MIN_REGRESSION_IMAGES = 5  # validation images, to estimate the control variate's coefficient
MIN_NEW_IMAGES = 10
MAX_SHIFT = 3.0  # in standard errors of the difference between the proxies of new and validation images
# mAP is graded, so it varies less than a proportion of as many objects. This sets the minimum width of its interval.
TRIALS_PER_OBJECT = 2


class ProxyBlock(NamedTuple):
    """One saved model's proxies, on every validation image and on the new images that were assigned to it."""

    validation: Sequence[Proxy]
    new: Sequence[Proxy]


class ControlVariate(NamedTuple):
    validation_values: Vector  # by image, centred
    shift: float  # the mean of the new images minus that of the validation images
    new_variance: float  # of the new images' mean
    new_image_count: int


class AccuracyEstimate(NamedTuple):
    ap: Estimate  # in percent
    new_image_count: int  # 0 if the estimate rests on the validation images alone


def compute_proxy(object_counts: Mapping[int, int], detections: Sequence[Detection]) -> dict[str, list[float]]:
    """Return a soft Jaccard index of `detections` for each class of `object_counts`, as numerator and denominator.

    Of a class with n objects, the n best detections count as hits by their scores, and the rest as false positives.
    Positions are not used: a suggested point or an accepted box is where a model put it, and would favour that model.
    """
    scores_by_class = defaultdict(list)
    for detection in detections:
        scores_by_class[detection.class_id].append(detection.score)
    proxy = {}
    for class_id, count in object_counts.items():
        scores = sorted(scores_by_class[class_id], reverse=True)
        total = round(count + sum(score**2 for score in scores[count:]), 3)
        if total:
            proxy[str(class_id)] = [round(sum(scores[:count]), 3), total]
    return proxy


def build_control_variate(blocks: Sequence[ProxyBlock]) -> ControlVariate | None:
    """Combine `blocks`, weighted by their sizes. Return None if there are too few images or the samples disagree.

    The new images of all blocks must together be a random sample from the validation images' distribution.
    """
    new_count = sum(len(block.new) for block in blocks)
    if new_count < MIN_NEW_IMAGES or (validation_count := len(blocks[0].validation)) < MIN_REGRESSION_IMAGES:
        return None
    values = np.zeros(validation_count)
    new_mean = new_variance = 0.0
    for block in blocks:
        block_values = _linearize_proxies([*block.validation, *block.new])
        values += block_values[:validation_count] * len(block.new) / new_count
        new_mean += float(block_values[validation_count:].sum()) / new_count
        new_variance += float(block_values.var(ddof=1)) * len(block.new) / new_count**2
    shift = new_mean - float(values.mean())
    if shift**2 >= MAX_SHIFT**2 * (values.var(ddof=1) / validation_count + new_variance):
        return None
    return ControlVariate(values - values.mean(), shift, new_variance, new_count)


def estimate_accuracy(
    ap: float, jackknife_ap: Sequence[float], object_counts: Iterable[int], control: ControlVariate | None = None
) -> AccuracyEstimate:
    """Estimate the mAP from its value `ap` on the validation images, which hold `object_counts` objects by class.

    `jackknife_ap` has the mAP without each validation image, in the order of `control.validation_values`.
    """
    image_count = len(jackknife_ap)
    inverse_counts = [1 / count for count in object_counts if count]
    if image_count < MIN_VALIDATION_IMAGES or not inverse_counts:
        return AccuracyEstimate(Estimate(ap), 0)
    influences = (image_count - 1) * (np.mean(jackknife_ap) - np.array(jackknife_ap)) / 100
    # Interpolated precision makes the mAP of a small sample too high, so the interval extends down by that bias.
    bias = max(0.0, (image_count - 1) * (float(np.mean(jackknife_ap)) - ap))
    # Classes have equal weights in mAP, so the rare ones limit its precision.
    trial_count = TRIALS_PER_OBJECT * len(inverse_counts) ** 2 / sum(inverse_counts)

    def build_estimate(correction: float, variance: float, degrees_of_freedom: int) -> Estimate:
        low, high = compute_proportion_interval(ap / 100 + correction, variance, degrees_of_freedom, trial_count)
        return Estimate(min(100, max(0, ap + 100 * correction)), max(0, 100 * low - bias), 100 * high)

    validation_only = build_estimate(0, float(influences.var(ddof=1)) / image_count, image_count - 1)
    if control and influences @ control.validation_values > 0:
        narrowed = build_estimate(*_regress_on_proxy(influences, control), image_count - 2)
        if narrowed.width < validation_only.width:
            return AccuracyEstimate(narrowed, control.new_image_count)
    return AccuracyEstimate(validation_only, 0)


def _regress_on_proxy(influences: Vector, control: ControlVariate) -> tuple[float, float]:
    """Return the correction of the validation mAP, and the variance of the corrected value."""
    values, image_count = control.validation_values, len(influences)
    square_sum = float(values @ values)
    slope = float(influences @ values) / square_sum
    validation_variance = square_sum / (image_count - 1) / image_count
    shrinkage = validation_variance / (validation_variance + control.new_variance)  # minimises the variance
    # The sandwich variance (HC2) of the regression's prediction: images with many objects have larger residuals.
    residuals = influences - slope * values
    leverages = 1 / image_count + values**2 / square_sum
    weights = 1 / image_count + shrinkage * control.shift * values / square_sum
    residual_variance = float((weights**2 * residuals**2 / (1 - leverages).clip(min=1e-6)).sum())
    return slope * shrinkage * control.shift, residual_variance + slope**2 * shrinkage * control.new_variance


def _linearize_proxies(proxies: Sequence[Proxy]) -> Vector:
    """Return each image's influence on the proxy's mean over classes.

    This treats all images alike, so random samples of validation images and new images have equal expectations.
    """
    class_ids = sorted({class_id for proxy in proxies for class_id in proxy})
    pairs = np.array([[proxy.get(class_id, (0, 0)) for class_id in class_ids] for proxy in proxies], float)
    matched, totals = pairs.reshape(len(proxies), len(class_ids), 2).transpose(2, 0, 1)
    ratios = matched.sum(0) / totals.sum(0)
    # The added object keeps a class that has only false positives from dominating.
    values: Vector = ((matched - ratios * totals) / (totals.sum(0) + 1)).sum(1) * len(proxies)
    return values
