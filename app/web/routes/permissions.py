"""What a user may see of an image's label, and whether the user may change it."""

from app.web.schemas import Task
from db.catalog import images
from db.labelling import gold, leases
from db.labelling.leases import ImageAccess
from db.store import Session
from db.users.accounts import User


def is_hidden_gold(access: ImageAccess, user: User) -> bool:
    """Return whether the image is a gold image that must appear unlabelled to `user`."""
    return access.is_gold and not user.is_lead


def can_edit(access: ImageAccess, user: User) -> bool:
    """Annotators may change another user's submitted label only while the queue has leased the image to them."""
    return user.is_lead or access.author is None or user.name in (access.author, access.lease_owner)


def read_task(session: Session, image_id: int, user: User) -> Task:
    """Return the image as `user` may see it. It has a task type only while `user` holds its lease."""
    record = images.get_record(session, image_id)
    access = leases.get_access(session, image_id)
    if is_hidden_gold(access, user):
        return Task.from_record(gold.as_unlabelled(session, record, user.name))
    return Task.from_record(record, access.task_type if access.lease_owner == user.name else None)
