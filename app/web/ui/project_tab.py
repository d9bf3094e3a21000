"""The Project tab: its layout, and the forms for costs, backups and relinking."""

from collections.abc import Callable
from pathlib import Path

import gradio as gr

from app.common.report import Report
from app.project import backup, relink
from app.web.ui import class_form, import_form, model_form
from app.web.ui.forms import create_result_box, format_report, parse_path, run_text_action
from app.web.workspace import Workspace
from db import settings
from db.store import Store

COST_FIELD_LABELS = {
    "box_seconds": "Seconds per box",
    "first_click_seconds": "First click of a class",
    "further_click_seconds": "Further click",
    "tag_seconds": "Tag or counted object",
    "check_seconds": "Verifying a pseudo-label",
    "hourly_wage": "Hourly wage",
}


def build_project_tab(workspace: Workspace, tab: gr.Tab) -> None:
    tab.select(workspace.jobs.warm_up, api_name="start_job_process", show_progress="hidden")
    with gr.Row(elem_classes="sheet"):
        with gr.Column(elem_classes="card"):
            import_result_box = import_form.build_import_form(workspace, tab)
        with gr.Column():
            with gr.Column(elem_classes="card"):
                class_form.build_class_form(workspace, [tab.select, import_result_box.change])
            with gr.Accordion("Model and masks", open=False, elem_classes="card"):
                model_form.build_model_form(workspace, tab)
            with gr.Accordion("Costs", open=False, elem_classes="card"):
                _build_cost_form(workspace, tab)
            with gr.Accordion("Backup, moved images, another project's model", open=False, elem_classes="card"):
                _build_directory_form(workspace)


def _build_directory_form(workspace: Workspace) -> None:
    """Build a path field, and one button for each job that takes a directory."""
    run_job = workspace.jobs.run
    job_by_label: dict[str, Callable[[Path], Report]] = {
        "Back up to it": lambda path: run_job(backup.back_up_project, workspace.store, path, True),
        "Find moved images in it": lambda path: run_job(relink.relink_images, workspace.store, path),
        "Accept changed images in it": lambda path: run_job(relink.accept_changed_images, workspace.store, path),
        "Start from its model": lambda path: run_job(backup.set_source_checkpoint, workspace.store, Store(path)),
    }
    directory_field = gr.Textbox(
        placeholder="A directory on this machine", container=False, max_lines=1, elem_id="job-directory"
    )
    with gr.Row():
        buttons = [gr.Button(label, min_width=220) for label in job_by_label]
    result_box = create_result_box("Result", "directory-outcome")

    def create_handler(job: Callable[[Path], Report]) -> Callable[[str], str]:
        return lambda path: run_text_action(lambda: format_report(job(parse_path(path))))

    for button, job in zip(buttons, job_by_label.values(), strict=True):
        button.click(create_handler(job), directory_field, result_box)


def _build_cost_form(workspace: Workspace, tab: gr.Tab) -> None:
    gr.Markdown("Labels made here are timed. These seconds estimate the time of imported labels. The wage prices both.")
    with gr.Row():
        # No `minimum`: Gradio would reject the value with a toast before the handler runs.
        number_fields = [gr.Number(label=label, step=0.1, min_width=150) for label in COST_FIELD_LABELS.values()]
        currency_field = gr.Textbox(label="Currency", max_length=4, min_width=150)
    save_button = gr.Button("Save costs")
    result_box = create_result_box("Costs", "cost-outcome")
    field_names = [*COST_FIELD_LABELS, "currency"]
    fields = [*number_fields, currency_field]

    def load_costs() -> list[object]:
        with workspace.store.read_transaction() as session:
            costs = settings.read_setting(session, settings.Costs)
        return [getattr(costs, name) for name in field_names]

    def save_costs(*values: object) -> str:
        def action() -> str:
            costs = settings.Costs.model_validate(dict(zip(field_names, values, strict=True)))
            with workspace.store.write_transaction() as session:
                settings.write_setting(session, costs)
            return "Saved."

        return run_text_action(action)

    tab.select(load_costs, None, fields, show_progress="hidden")
    save_button.click(save_costs, fields, result_box, show_progress="hidden")
