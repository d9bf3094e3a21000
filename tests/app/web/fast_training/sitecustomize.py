"""With this directory on PYTHONPATH, the app's worker runs its whole schedule in seconds, on a small network."""

import sys
from unittest.mock import patch  # it raises AttributeError if a patched name no longer exists

# At low priority, the app's child processes would be starved by tests that run in parallel.
patch("os.nice", return_value=0).start()

if "app.worker" in sys.orig_argv:
    from detector.recipe import RECIPES, Recipe

    RECIPES["default"] = Recipe(
        image_side=224,
        width=64,
        heads=4,
        layers=1,
        queries=20,
        burn_in_steps=16,
        boxed_views=16,
        segmenter_side=256,
        batch_size=4,
    )
    # Boxed labels add no steps, so a test can add a wrong one that the model does not memorise.
    patch.multiple(
        "app.worker.step_budget", INITIAL_STEPS=200, MIN_STEPS=150, STEPS_PER_BOXED_LABEL=0, STEPS_PER_WEAK_LABEL=1
    ).start()
    patch("app.worker.tasks.publisher.FIRST_INSPECTION_STEP", 200).start()
    patch("app.worker.tasks.ablation.STEP_LIMITS", (20, 20)).start()
elif "app.inference" in sys.orig_argv:
    patch("detector.inference.click_predictor.CPU_SEGMENTER_SIDE", 256).start()
