"""The suggestions for a click task: collects each source's candidates, selects among them, and records the choice."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from db.catalog import classes, images
from db.labelling import suggestions
from db.store import Store
from detector.data.labels import BoxXYXY, Detection, DropReason, Example, PseudoLabel
from detector.data.suggestions import THRESHOLDS, Source, get_centre, select_suggestions

MAX_DETECTOR_CANDIDATES = 1000


class ProbeResult(NamedTuple):
    detections: Sequence[Detection] | None = None  # None while pending, and if the probe is unavailable
    is_pending: bool = False


@dataclass(frozen=True)
class Suggestion:
    at: tuple[float, float]
    class_id: int | None
    corners: BoxXYXY
    has_box: bool  # otherwise `corners` is only the object's approximate extent

    @classmethod
    def from_detection(cls, detection: Detection, has_box: bool = False) -> Suggestion:
        return cls(get_centre(detection.corners), detection.class_id or None, detection.corners, has_box)


@dataclass(frozen=True)
class SuggestionList:
    suggestions: list[Suggestion]
    is_pending: bool = False  # repeat the request for the rest


def _get_detector_candidates(record: images.ImageRecord) -> list[Detection] | None:
    """Return the detections of the image's pseudo-label, unless it was computed from a draft's marks."""
    if record.pseudo_label is None or record.draft:
        return None
    detections = [
        Detection(detection.corners, detection.class_id, detection.score)
        for detection in (*record.pseudo_label.kept, *record.pseudo_label.dropped)
        if detection.dropped in (None, DropReason.LOW_SCORE) and detection.score >= THRESHOLDS[0]
    ]
    return sorted(detections, key=lambda detection: -detection.score)[:MAX_DETECTOR_CANDIDATES]


def _update_candidates(
    store: Store, record: images.ImageRecord, stored: Mapping[Source, PseudoLabel], probe_result: ProbeResult
) -> Mapping[Source, PseudoLabel]:
    candidates: dict[Source, Sequence[Detection]] = {}
    if (detections := _get_detector_candidates(record)) is not None:
        candidates[Source.DETECTOR] = detections
    elif earlier := stored.get(Source.DETECTOR):  # a draft has invalidated the pseudo-label since
        candidates[Source.DETECTOR] = (*earlier.kept, *earlier.dropped)
    if probe_result.detections is not None:
        candidates[Source.PROBE] = probe_result.detections
    if not candidates:
        return {}
    if probe_result.is_pending:
        candidates[Source.PROBE] = ()  # so that the detector does not take the classes in which the probe is better

    with store.read_transaction() as session:
        trials = suggestions.list_trials(session, store.directory)
    selection = select_suggestions(trials, candidates)
    if probe_result.is_pending:
        del selection[Source.PROBE]
    store.group_committer.submit(lambda session: suggestions.save_candidates(session, record.id, selection)).result()
    return selection


def suggest_objects(store: Store, image_id: int, poll_probe: Callable[[Example], ProbeResult]) -> SuggestionList:
    """Return the suggestions for an unlabelled image. They stay the same once it has a draft."""
    with store.read_transaction() as session:
        record = images.get_record(session, image_id)
        selection: Mapping[Source, PseudoLabel]
        selection, is_current = suggestions.get_candidates(session, image_id)
        class_ids = classes.get_names(session).keys()
    probe_result = ProbeResult()
    if not (Source.PROBE in selection and (is_current or record.draft)):
        probe_result = poll_probe(record.to_example(store.directory).without_labels())
        if not (probe_result.is_pending and is_current):
            selection = _update_candidates(store, record, selection, probe_result)
    suggested_objects = [
        Suggestion.from_detection(detection, has_box=source == Source.DETECTOR)
        for source, candidates in selection.items()
        for detection in candidates.kept
        if detection.class_id in class_ids
    ]
    return SuggestionList(suggested_objects, probe_result.is_pending)
