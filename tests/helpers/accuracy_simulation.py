"""A Monte Carlo model of a detector that is evaluated while a biased queue serves the images."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.special import expit

from db.metrics.accuracy_estimator import ProxyBlock, build_control_variate, compute_proxy, estimate_accuracy
from detector.data.labels import Detection
from detector.evaluation import compute_weighted_ap

POPULATION_SIZE = 1200
POOL_SIZE = 400
STARTER_COUNT = 6  # images that are labelled before the first model
RANDOM_INTERVAL = 3  # every third image of the queue follows the random order
OBJECTS_PER_IMAGE = {1: 5.0, 2: 2.0, 3: 0.7}  # by class id
MODEL_SKILLS = (-0.7, 0.0, 0.4)  # the last model is evaluated, and the others score the new images
IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)


@dataclass(frozen=True)
class AccuracyScenario:
    validation_count: int
    labelled_count: int = 150
    score_reliability: float = 0.8  # the correlation of a detection's score with its quality, on the logit scale
    uses_ranked_images: bool = False  # as if the queue's order were random


ACCURACY_SCENARIOS = {
    "3 validation images": AccuracyScenario(3),
    "5 validation images": AccuracyScenario(5),
    "8 validation images": AccuracyScenario(8),
    "20 validation images": AccuracyScenario(20),
    "40 validation images": AccuracyScenario(40, labelled_count=300),
    "uninformative scores": AccuracyScenario(20, score_reliability=0),
}


@dataclass(frozen=True)
class Population:
    ease: np.ndarray  # by image
    object_counts: np.ndarray  # [images, classes]
    proxies: list  # by model, then by image
    results: list  # of the last model, by class, then by image, in the form of `COCOeval.evalImgs`

    def compute_ap(self, image_ids, weights):
        """Return the mAP for each row of `weights` [samples, images]."""
        results = [class_results[image_id] for class_results in self.results for image_id in image_ids]
        return compute_weighted_ap(results, dict(zip(image_ids, weights.T, strict=True)))


@cache
def create_population(score_reliability):
    """Return a Population, and the true mAP of its last model."""
    generator = np.random.default_rng(0)
    ease = generator.normal(size=POPULATION_SIZE)
    density = generator.gamma(3, 1 / 3, (POPULATION_SIZE, 1))
    object_counts = generator.poisson(density * list(OBJECTS_PER_IMAGE.values()))
    proxies = [[] for _ in MODEL_SKILLS]
    results = [[] for _ in OBJECTS_PER_IMAGE]
    for image_id, counts in enumerate(object_counts.tolist()):
        detections = [[] for _ in MODEL_SKILLS]
        for class_id, count in enumerate(counts, 1):
            object_ease = 0.7 * ease[image_id] + 0.7 * generator.normal(size=count)
            for model_detections, skill in zip(detections, MODEL_SKILLS, strict=True):
                quality = object_ease + 0.5 * generator.normal(size=count)
                logits = score_reliability * quality + (1 - score_reliability**2) ** 0.5 * generator.normal(size=count)
                false_scores = expit(generator.normal(-1.5, 0.8, generator.poisson(1.5)))
                scores = np.append(expit(logits + skill), false_scores)
                iou = np.append(expit(0.9 + 0.8 * (quality + skill)), 0 * false_scores)
                model_detections += [Detection((0, 0, 1, 1), class_id, score) for score in scores.tolist()]
            matches = iou >= IOU_THRESHOLDS[:, None]
            result = {"image_id": image_id, "category_id": class_id, "gtIgnore": np.zeros(count), "dtScores": scores}
            results[class_id - 1].append({**result, "dtMatches": matches, "dtIgnore": np.zeros_like(matches)})
        for model_proxies, model_detections in zip(proxies, detections[:-1], strict=False):
            model_proxies.append(compute_proxy(dict(enumerate(counts, 1)), model_detections))
    population = Population(ease, object_counts, proxies[:-1], results)
    return population, population.compute_ap(range(POPULATION_SIZE), np.ones((1, POPULATION_SIZE), int))[0]


def simulate_queue(population, pool_ids, labelled_count, generator):
    """Return the positions in `pool_ids`, which is in random order, as a queue that prefers easy images serves them."""
    priorities = population.ease[pool_ids] + generator.normal(size=len(pool_ids))
    ranked_order, random_order = iter(np.argsort(-priorities).tolist()), iter(range(len(pool_ids)))
    served = {}
    while len(served) < labelled_count:
        order = ranked_order if len(served) % RANDOM_INTERVAL else random_order
        served[next(position for position in order if position not in served)] = None
    return list(served)


def simulate_accuracy_run(scenario, generator):
    """Return the estimate with the new images, the estimate without them, and the true mAP."""
    population, true_ap = create_population(scenario.score_reliability)
    image_count = scenario.validation_count
    image_ids = generator.choice(POPULATION_SIZE, image_count + POOL_SIZE, replace=False)
    validation_ids, pool_ids = image_ids[:image_count].tolist(), image_ids[image_count:]
    positions = simulate_queue(population, pool_ids, scenario.labelled_count, generator)
    prefix_length = POOL_SIZE if scenario.uses_ranked_images else min(set(range(POOL_SIZE)).difference(positions))
    blocks = []
    model_positions = np.array_split(positions[STARTER_COUNT:], len(population.proxies))
    for proxies, block_positions in zip(population.proxies, model_positions, strict=True):
        new_ids = pool_ids[block_positions[block_positions < prefix_length]]
        blocks.append(ProxyBlock([proxies[index] for index in validation_ids], [proxies[index] for index in new_ids]))

    weights = 1 - np.eye(image_count + 1, image_count, -1, dtype=int)
    ap, *jackknife_ap = population.compute_ap(validation_ids, weights)
    arguments = np.nan_to_num(ap), np.nan_to_num(jackknife_ap, nan=ap), population.object_counts[validation_ids].sum(0)
    return estimate_accuracy(*arguments, build_control_variate(blocks)).ap, estimate_accuracy(*arguments).ap, true_ap


def measure_accuracy_coverage(scenario, run_count, seed=0):
    """Return the coverage, mean width and root mean squared error, each with the new images and without them."""
    generator = np.random.default_rng(seed)
    rows = []
    for _ in range(run_count):
        *estimates, true_ap = simulate_accuracy_run(scenario, generator)
        rows.append([(ap.low <= true_ap <= ap.high, ap.width, (ap.value - true_ap) ** 2) for ap in estimates])
    coverage, width, squared_error = np.mean(rows, 0).T
    return coverage, width, np.sqrt(squared_error)
