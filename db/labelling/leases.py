"""Reading and renewing the lease of an image that the queue assigned earlier."""

import time
from dataclasses import dataclass

from sqlalchemy import bindparam, select
from sqlalchemy.orm import Session

from db.catalog import images
from db.labelling.labels import LEASE_SECONDS
from db.tables import Image


@dataclass(frozen=True, slots=True)
class ImageAccess:
    """The state of an image that determines who may edit it."""

    revision_id: int | None
    author: str | None
    is_gold: bool
    lease_owner: str | None
    task_type: str | None  # the TaskType assigned to `lease_owner`


_ACCESS_QUERY = select(Image.revision_id, Image.author, Image.is_gold, Image.lease_owner, Image.task_type).where(
    Image.id == bindparam("image_id")
)


def get_access(session: Session, image_id: int) -> ImageAccess:
    row = session.execute(_ACCESS_QUERY, {"image_id": image_id}).first()
    if row is None:
        raise images.ImageNotFoundError(image_id)
    return ImageAccess(*row)


def renew_lease(session: Session, image_id: int, revision_id: int | None, author: str, can_edit: bool) -> bool:
    """Lease an image to `author`.

    Return False if its current revision is no longer `revision_id`, or if it is reserved for another user.
    """
    image = images.get_row(session, image_id)
    now = time.time()
    assignees = {image.returned_to, image.auditor} - {None}
    if image.revision_id != revision_id or (assignees and author not in assignees):
        return False
    if image.lease_owner != author:
        # A lease on a submitted image grants the right to edit it, which only the queue may give.
        if not can_edit or (image.lease_owner is not None and image.lease_expires >= now):
            return False
        image.lease_owner = author
        image.task_type = None
    image.lease_expires = now + LEASE_SECONDS
    session.flush()
    return True
