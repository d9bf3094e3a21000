"""Pending edits: submitted images whose draft differs from their label. Neither exports nor training use them."""

from sqlalchemy import func, select
from sqlalchemy.orm import Session, aliased

from db.tables import Draft, Image, Revision

# A correlated subquery makes both databases scan `drafts`, which is small. It is NULL without a submitted label.
_image = aliased(Image)
_LABEL = select(Revision.evidence).join(_image, _image.revision_id == Revision.id).where(_image.id == Draft.image_id)
_IS_PENDING = Draft.evidence != _LABEL.scalar_subquery()

COUNT_QUERY = select(func.count()).select_from(Draft).where(_IS_PENDING)
IMAGE_IDS = select(Draft.image_id).where(_IS_PENDING)


def count_pending_edits(session: Session) -> int:
    return session.connection().scalar(COUNT_QUERY) or 0
