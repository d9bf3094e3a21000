"""Ranks unlabelled images by their expected information per unit of labelling time."""

from collections.abc import Mapping, Sequence
from itertools import chain

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.float32]

IMAGE_OVERHEAD_OBJECTS = 4  # opening an image takes as long as marking this many objects
INVERSE_TEMPERATURE = 12  # of the softmax over cosine similarity that weights neighbours
BASE_INFORMATION = 0.15  # of an image without objects
MIN_EXPECTED_OBJECTS = 0.5  # over all candidates, for a class to count as present among them
RANDOM_ORDER_INTERVAL = 3  # every third image ignores the ranking


def _compute_similarities(candidates: Matrix, labelled: Matrix) -> Matrix:
    """Return the cosine similarities of mean-centred embeddings, shape [candidates, candidates + labelled]."""
    embeddings = np.concatenate([candidates, labelled])
    embeddings = embeddings - embeddings.mean(0)
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True).clip(min=1e-6)
    similarities: Matrix = embeddings[: len(candidates)] @ embeddings.T
    return similarities


def _estimate_object_counts(similarities: Matrix, known_counts: Mapping[int, Matrix], class_count: int) -> Matrix:
    """Return expected object counts, shape [candidates, classes]: known, or else a weighted mean of neighbours."""
    candidate_count = len(similarities)
    if not known_counts:
        return np.zeros((candidate_count, class_count), np.float32)
    weights = np.exp(INVERSE_TEMPERATURE * similarities[:, list(known_counts)])
    expected_counts: Matrix = weights / weights.sum(1, keepdims=True) @ np.stack(list(known_counts.values()))
    for row, counts in known_counts.items():
        if row < candidate_count:
            expected_counts[row] = counts
    return expected_counts


def rank_candidates(
    candidates: Matrix, labelled: Matrix, object_counts: Mapping[int, Matrix], images_per_class: Matrix, count: int
) -> list[int]:
    """Return the indices of the best `count` rows of `candidates`, selected greedily.

    `candidates` and `labelled` hold one embedding per row. `object_counts` maps some rows of their concatenation to
    the expected number of objects per class. `images_per_class` counts the labelled images that show each class.
    """
    similarities = _compute_similarities(candidates, labelled)
    to_candidates = similarities[:, : len(candidates)]
    expected_counts = _estimate_object_counts(similarities, object_counts, len(images_per_class))
    # Objects of one class in one image are similar, so each adds less information than the previous one.
    information = np.log1p(expected_counts)
    cost = IMAGE_OVERHEAD_OBJECTS + expected_counts.sum(1)
    is_present = expected_counts.sum(0) > MIN_EXPECTED_OBJECTS
    class_frequency = images_per_class + 1.0
    coverage = similarities[:, len(candidates) :].max(1, initial=0)  # similarity to the nearest labelled image

    ranking: list[int] = []
    for _ in range(min(count, len(candidates))):
        min_frequency = class_frequency[is_present].min(initial=class_frequency.max(initial=1))
        rarity = (min_frequency / class_frequency).clip(max=1) ** 0.5
        coverage_gain = (to_candidates - coverage).clip(min=0).sum(1)
        scores = np.sqrt(coverage_gain) * (BASE_INFORMATION + information @ rarity) / cost
        scores[ranking] = -1
        best_index = int(scores.argmax())
        ranking.append(best_index)
        coverage = np.maximum(coverage, to_candidates[best_index])
        class_frequency = class_frequency + expected_counts[best_index].clip(max=1)
    return ranking


def interleave_random_order(ranked_ids: Sequence[int], random_ids: Sequence[int], start_position: int) -> list[int]:
    """Return as many ids as `ranked_ids` has, with the next of `random_ids` at every RANDOM_ORDER_INTERVAL.

    Those images are an unbiased sample for the accuracy curve. `start_position` is the number of submitted images, so
    that frequent re-ranking does not postpone them.
    """
    ranked, random = iter(ranked_ids), iter(random_ids)
    order: dict[int, None] = {}
    for position in range(start_position, start_position + len(ranked_ids)):
        source = ranked if position % RANDOM_ORDER_INTERVAL else chain(random, ranked)
        order[next(image_id for image_id in source if image_id not in order)] = None
    return list(order)
