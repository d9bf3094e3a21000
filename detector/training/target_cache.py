"""The student's targets per image: the user's boxes for a boxed image, and otherwise the teacher's pseudo-label."""

from collections.abc import Iterable, Sequence

from detector.data.labels import Example
from detector.inference.evidence import EvidenceTensors
from detector.inference.selector import BoxSelector
from detector.inference.tiled import TiledPredictor
from detector.model.base import Detector
from detector.training.sampler import BatchSampler
from detector.training.targets import Targets


class TargetCache:
    """The teacher changes slowly, so a pseudo-label is reused for `recipe.target_ttl_steps`."""

    def __init__(self, sampler: BatchSampler, teacher: Detector, selector: BoxSelector) -> None:
        self.sampler = sampler
        self.teacher = teacher
        self.selector = selector
        self._predictor = TiledPredictor(teacher, sampler.source)
        self._targets: dict[int, Targets] = {}
        self._refresh_steps: dict[int, int] = {}

    def __getitem__(self, example: Example) -> Targets:
        """Return the targets of `example`, which must be boxed or have been refreshed."""
        if example.id not in self._targets:
            evidence = EvidenceTensors.from_example(example, self.teacher.class_count)
            self._targets[example.id] = Targets.from_boxes(evidence)
        return self._targets[example.id]

    def invalidate(self, image_ids: Iterable[int]) -> None:
        for image_id in image_ids:
            self._targets.pop(image_id, None)
            self._refresh_steps.pop(image_id, None)

    def find_stale(self, examples: Iterable[Example], min_step: float) -> list[Example]:
        """Return the distinct weakly labelled `examples` whose pseudo-label is missing or older than `min_step`."""
        weak_examples = {example.id: example for example in examples if not self.sampler.is_boxed(example)}
        min_step = max(0, min_step)
        return [example for example in weak_examples.values() if self._refresh_steps.get(example.id, -1) < min_step]

    def refresh(self, examples: Sequence[Example], step: int, query_count: int) -> None:
        """Pseudo-label `examples` with the teacher as of `step`."""
        recipe = self.sampler.recipe
        predictions = self._predictor(examples, query_count)
        for example, prediction in zip(examples, predictions, strict=True):
            selection = self.selector.select_boxes(example, prediction)
            # The click query may train on boxes that SAM 2 refined. On its own predictions alone it would drift.
            trains_on_clicks = recipe.trains_clicks_on_pseudo_labels and selection.sam_candidates.shape[1] > 0
            self._targets[example.id] = Targets.from_filter_result(
                prediction.evidence,
                selection.result,
                prediction.detections,
                selection.expected_iou,
                recipe,
                trains_on_clicks,
            )
            self._refresh_steps[example.id] = step
