"""Combines the project's state with the mixture that the lead's goal implies."""

from dataclasses import replace

from app.planning.quality_forecast import QualityForecaster
from app.planning.state import ProjectState
from db.enums import TaskType
from db.metrics.quality import estimate_label_quality
from db.store import Session


def read_planning_state(session: Session, can_refine: bool = True) -> ProjectState:
    """Return the project's state. If label quality is the only target, its mixture is the quickest way to reach it."""
    state = ProjectState.from_session(session, can_refine)
    policy = state.policy
    if policy.mixture or policy.target_ap or not policy.has_quality_target:
        return state
    quality = estimate_label_quality(session)
    task_type = TaskType.POINTS
    if quality:
        task_type = QualityForecaster(state, quality).select_task_type()
    return replace(state, mixture={task_type: 1})
