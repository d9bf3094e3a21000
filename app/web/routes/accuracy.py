"""Routes for the accuracy curve and the labelling plan."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response

from app.planning import forecast
from app.project import curve_export
from app.project import status as project_status
from app.web.routes.dependencies import OpenStore
from db import settings
from db.catalog.counters import ImageCounts

router = APIRouter(tags=["accuracy and plan"])


@router.get("/accuracy")
def get_accuracy(store: OpenStore) -> project_status.AccuracyReport:
    """Return the mAP and label quality curves, the time per label kind, AP per class, and the latest ablation."""
    with store.read_transaction() as session:
        return project_status.get_accuracy(session)


@router.get("/curves")
def download_curves(store: OpenStore, suffix: Literal["csv", "png"] = "csv") -> Response:
    """Return the mAP and label quality curves as a CSV table or a PNG plot."""
    report = get_accuracy(store)
    headers = {"content-disposition": f"attachment; filename=curves.{suffix}"}
    if suffix == "csv":
        return Response(curve_export.render_csv(report), media_type="text/csv", headers=headers)
    return Response(curve_export.render_png(report), media_type="image/png", headers=headers)


@router.get("/plan")
def get_plan(store: OpenStore, target_ap: Annotated[float | None, Query(gt=0, le=100)] = None) -> forecast.Plan:
    """Return the fixed or optimal mixture, its forecast, and the cost of `target_ap` (default: the stored target)."""
    with store.read_transaction() as session:
        return forecast.compute_plan(session, target_ap)


@router.put("/plan")
def set_queue_policy(store: OpenStore, policy: settings.QueuePolicy) -> None:
    """Set the budget, the target mAP and the mixture. An empty mixture is optimised. `images_before` is ignored."""
    with store.write_transaction() as session:
        previous_policy = settings.read_setting(session, settings.QueuePolicy)
        if policy.mixture == previous_policy.mixture:
            policy.images_before = previous_policy.images_before
        else:
            policy.images_before = ImageCounts.from_session(session).by_task_type
        settings.write_setting(session, policy)
