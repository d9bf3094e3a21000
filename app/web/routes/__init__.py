"""The JSON routes of the canvas and the other views. They bypass Gradio's events, which can drop input."""

from fastapi import APIRouter, Depends

from app.web.routes import (
    accuracy,
    assistance,
    image_files,
    labels,
    live,
    login,
    objects,
    overview,
    project,
    results,
    review,
    tasks,
    team,
)
from app.web.routes.dependencies import get_current_user, require_lead

router = APIRouter(prefix="/api")
router.include_router(login.public_router)
for module in (login, overview, tasks, image_files, labels, assistance, objects):
    router.include_router(module.router, dependencies=[Depends(get_current_user)])
for module in (project, accuracy, live, results, review, team):
    router.include_router(module.router, dependencies=[Depends(require_lead)])
