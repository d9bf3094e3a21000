from pathlib import Path

from detector.data.labels import Detection, Evidence, Example, Mark, Origin, PseudoLabel
from detector.data.suggestions import Source, Trial, judge_candidates, select_suggestions

DETECTOR, PROBE = Source.DETECTOR, Source.PROBE


def build_detection(x, score=0.8, class_id=1):
    return Detection((x - 10, 0, x + 10, 20), class_id, score)


def build_trial(candidates, covered=(1, 2)):
    """Return a trial with hidden `candidates`, whose label has class 1 at x = 50, 100 and 150, and class 2 at 200."""
    marks = (*(Mark((x, 10), 1) for x in (50, 100, 150)), Mark((190, 0, 210, 20), 2))
    example = Example(1, Path("a.jpg"), "", 1000, 20, Evidence(marks), frozenset(covered))
    return Trial(example, {source: PseudoLabel((), tuple(boxes)) for source, boxes in candidates.items()})


def list_suggested(trials, candidates):
    selection = select_suggestions(trials, candidates)
    return [(source, box.class_id, box.score) for source, label in selection.items() for box in label.kept]


def test_mark_matches_only_the_best_candidate_of_its_class():
    candidates = build_detection(48, 0.5), build_detection(52, 0.6), build_detection(50, 0.9, class_id=2)
    results = judge_candidates(PseudoLabel((), candidates), [Mark((50, 10), 1)])
    assert [(box.score, is_correct) for box, is_correct in results] == [(0.9, False), (0.6, True), (0.5, False)]


def test_removed_suggestion_is_wrong_despite_a_nearby_click():
    marks = [Mark((50, 10), 1, Origin.SUGGESTED), Mark((104, 10), 1)]
    results = judge_candidates(PseudoLabel((build_detection(50), build_detection(100))), marks)
    assert [is_correct for _, is_correct in results] == [True, False]


def test_threshold_starts_at_the_default_and_follows_the_measurements():
    candidates = {PROBE: [build_detection(0, score) for score in (0.7, 0.45, 0.2)]}
    assert [score for *_, score in list_suggested([], candidates)] == [0.7, 0.45]
    wrong_below = [build_detection(50), *(build_detection(x, 0.5) for x in (300, 400, 500))]
    assert [score for *_, score in list_suggested([build_trial({PROBE: wrong_below})] * 2, candidates)] == [0.7]
    correct_below = [build_detection(x, 0.2) for x in (50, 100, 150)]
    assert len(list_suggested([build_trial({PROBE: correct_below})], candidates)) == 3


def test_only_the_class_that_costs_clicks_is_hidden():
    boxes = [build_detection(300), build_detection(200, class_id=2)]
    assert list_suggested([build_trial({PROBE: boxes})], {PROBE: boxes}) == [(PROBE, 2, 0.8)]
    # A label that did not look for class 1 is no evidence against it.
    assert len(list_suggested([build_trial({PROBE: boxes}, covered=[2])], {PROBE: boxes})) == 2


def test_detector_replaces_the_probe_once_it_saves_more_on_the_same_images():
    one, two, three = ([build_detection(x) for x in (50, 100, 150)[:count]] for count in (1, 2, 3))
    candidates = {DETECTOR: one, PROBE: one}
    earlier_trials = [build_trial({PROBE: two})] * 5
    for new_trials, expected_source in (
        ([], PROBE),
        ([build_trial({PROBE: two, DETECTOR: one})], PROBE),
        ([build_trial({PROBE: two, DETECTOR: three})], DETECTOR),
    ):
        assert list_suggested([*new_trials, *earlier_trials], candidates) == [(expected_source, 1, 0.8)]
