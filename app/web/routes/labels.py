"""Routes that save an image's draft and label, and list its versions."""

import asyncio
from dataclasses import dataclass

from fastapi import APIRouter, HTTPException

from app.web.routes.dependencies import CurrentUser, OpenStore, PathId
from app.web.routes.permissions import can_edit, is_hidden_gold, read_task
from app.web.schemas import DraftBody, LabelBody, StrictBody, Task
from db.labelling import gold, labels, leases, versions
from db.store import Session
from db.users.accounts import User
from detector.data.labels import Evidence

router = APIRouter(tags=["labelling"])


def _require_edit_permission(session: Session, access: leases.ImageAccess, edit: labels.Edit, user: User) -> None:
    """Raise 403 unless `user` may edit the image. An edit of an outdated revision passes, and then fails with 409."""
    if not can_edit(access, user) and labels.get_base_revision(session, edit) == access.revision_id:
        raise HTTPException(403, f"{access.author} has submitted this image, and only a lead may change it")


@router.put("/images/{image_id}/draft")
async def save_draft(store: OpenStore, user: CurrentUser, image_id: PathId, body: DraftBody) -> None:
    """Save a draft. Fails with 409 if it would overwrite an edit that the caller has not seen."""

    def save_in_session(session: Session) -> None:
        edit = body.to_edit()
        access = leases.get_access(session, image_id)
        if is_hidden_gold(access, user):
            gold.save_answer(session, image_id, user.name, edit, is_final=False)
        else:
            _require_edit_permission(session, access, edit, user)
            labels.save_draft(session, image_id, edit, user.name)

    await asyncio.wrap_future(store.group_committer.submit(save_in_session))


@router.put("/images/{image_id}/label")
async def submit_label(store: OpenStore, user: CurrentUser, image_id: PathId, body: LabelBody) -> dict[str, int]:
    """Submit a label and return its revision. Idempotent per `token`. Fails with 409 as a draft does."""

    def submit_in_session(session: Session) -> int:
        edit = body.to_edit()
        access = leases.get_access(session, image_id)
        if is_hidden_gold(access, user):
            gold.save_answer(session, image_id, user.name, edit, is_final=True)
            return labels.get_latest_revision(session)
        _require_edit_permission(session, access, edit, user)
        return labels.submit_label(session, image_id, edit, body.covered, user.name)

    return {"revision": await asyncio.wrap_future(store.group_committer.submit(submit_in_session))}


@dataclass(frozen=True)
class VersionList:
    task: Task
    can_edit: bool
    versions: list[versions.Version]


@router.get("/images/{image_id}/versions")
def list_versions(store: OpenStore, user: CurrentUser, image_id: PathId) -> VersionList:
    """Return an image's draft and label, then its earlier labels and the edits that lost a conflict, newest first."""
    with store.read_transaction() as session:
        access = leases.get_access(session, image_id)
        task = read_task(session, image_id, user)
        if is_hidden_gold(access, user):
            return VersionList(task, can_edit=True, versions=[])
        return VersionList(task, can_edit(access, user), versions.list_versions(session, image_id))


class VersionBody(StrictBody):
    evidence: Evidence


@router.post("/images/{image_id}/versions")
def archive_version(store: OpenStore, user: CurrentUser, image_id: PathId, body: VersionBody) -> None:
    """Add a rejected edit to the image's versions. The label and the draft do not change."""
    with store.write_transaction() as session:
        versions.archive_version(session, image_id, body.evidence, user.name)
