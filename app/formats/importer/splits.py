"""Selection of the validation and test images to hold out."""

from collections.abc import Mapping

from app.common.report import Report
from db.catalog.images import ImageFile
from db.enums import Split
from db.labelling import validation
from db.store import Session


def select_held_out(
    session: Session, splits: Mapping[int, Split], files: Mapping[int, ImageFile], report: Report
) -> dict[str, bool]:
    """Return the digests among `files` that are or will be held out, each with whether it is in the test split."""
    candidates = [
        (files[image_id], split == Split.TEST)
        for held_out_split in (Split.TEST, Split.VAL)  # validation takes precedence for duplicates
        for image_id, split in splits.items()
        if split == held_out_split
    ]
    trained_digests = validation.find_trained_digests(session, [file.digest for file, _ in candidates])
    is_test_by_digest = {}
    for file, is_test in candidates:
        if file.digest in trained_digests:
            report.notes["Not held out, because the model has trained on it"].append(file.name)
        else:
            is_test_by_digest[file.digest] = is_test
    return is_test_by_digest | validation.find_held_out_digests(session, [file.digest for file in files.values()])
