import random
from contextlib import suppress

import pytest

from app.formats.importer.pipeline import ImportOptions, import_path
from db.catalog import classes, images
from db.labelling import class_merge, validation
from db.predictions import pseudo_labels
from db.users import team
from detector.data.errors import UserError
from detector.data.labels import Detection, Evidence, Mark, Tag
from tests.db.operations import store_draft
from tests.helpers.support import (
    find_counter_mismatches,
    get_records,
    save_pseudo_label,
    store_label,
    write_small_images,
)

CLICK = Evidence((Mark((5, 5), 1),))
LABELS = [Evidence(), CLICK, Evidence((Mark((5, 5, 9, 9), 2),)), Evidence(tags=(Tag(2, 3),))]
OPERATIONS = ["label"] * 6 + ["pseudo-label"] * 3 + ["draft", "hold out", "revert"]


@pytest.mark.both_databases
def test_counters_and_pseudo_label_flags_stay_consistent_under_random_operations(project, tmp_path):
    rng = random.Random(0)
    write_small_images(tmp_path / "more", 8)
    import_path(project, tmp_path / "more", ImportOptions())
    for step in range(120):
        record = rng.choice(list(get_records(project).values()))
        author = rng.choice(["ann", "bob"])
        with suppress(UserError):
            match "retire" if step == 90 else rng.choice(OPERATIONS):
                case "label":
                    store_label(project, record.file.name, rng.choice(LABELS), seconds=rng.randrange(9), author=author)
                case "pseudo-label":
                    save_pseudo_label(project, record.file.name, Detection((1, 1, 9, 9), 1, 0.5))
                case "draft":
                    store_draft(project, record.file.name, CLICK, author)
                case "hold out":
                    with project.write_transaction() as session:
                        validation.hold_out_images(session, [record.id], is_test=step % 2 == 0)
                        classes.declare_classes(session, [f"class {step}"])
                case "revert":
                    rng.choice([team.revert_author, team.restore_author])(project, author)
                case "retire":
                    class_merge.retire_class(project, "dog", "cat", author)
        assert not find_counter_mismatches(project)
        with project.read_transaction() as session:
            flagged_ids = {record.id for record in images.iterate_records(session, pseudo_labels.HAS_PSEUDO_LABEL)}
            assert flagged_ids == {record.id for record in images.iterate_records(session) if record.pseudo_label}
