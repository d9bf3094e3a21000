"""The Project tab's import form, with the confirmation of a replacement and the undo of an import."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import gradio as gr
from pydantic import BaseModel

from app.common.report import Report
from app.formats.importer import pipeline as importer
from app.formats.importer.undo import undo_import
from app.processes import jobs
from app.web.ui.forms import create_result_box, format_report, parse_path, run_action
from app.web.workspace import Workspace
from db.enums import Split
from db.labelling import imports
from detector.data.errors import UserError

IMPORT_FLAG_LABELS = ("For validation", "No boxes means empty", "Dry run")

Updates = dict[Any, object]  # new values by component; an absent component keeps its value


class FormRequest(BaseModel):
    """An import or an undo. The page holds the one that awaits confirmation, so later edits cannot change it."""

    directory: str | None = None  # None imports the uploaded files
    is_validation: bool = False
    unlisted_is_empty: bool = False
    is_dry_run: bool = False
    max_replaced: int = 0
    undo_id: str | None = None  # undo this import instead

    @property
    def options(self) -> importer.ImportOptions:
        return importer.ImportOptions(
            split=Split.VAL if self.is_validation else None,
            unlisted_is_empty=self.unlisted_is_empty,
            is_dry_run=self.is_dry_run,
            progress=jobs.report_progress,
            max_replaced=self.max_replaced,
        )


def build_import_form(workspace: Workspace, tab: gr.Tab) -> gr.Textbox:
    """Build the form and return its result box."""
    gr.Markdown("## 1. Add images\nLabels come with them: COCO, YOLO, VOC, CVAT, Label Studio, labelme, CSV and more.")
    with gr.Row(equal_height=True):
        directory_field = gr.Textbox(
            placeholder="A directory on this machine; it is read in place",
            container=False,
            max_lines=1,
            scale=4,
            elem_id="import-directory",
        )
        add_button = gr.Button("Add directory", variant="primary", min_width=150)
    upload_field = gr.File(
        label="Or upload images, label files or a zip", file_count="multiple", height=170, elem_id="upload"
    )
    with gr.Row():
        checkboxes = [
            gr.Checkbox(label=label, container=False, elem_classes="plain flag", min_width=0)
            for label in IMPORT_FLAG_LABELS
        ]
    retry_button = gr.Button("Import these files", visible=False)
    with gr.Column(visible=False, elem_classes="class-confirmation") as confirmation_section:
        question_box = create_result_box("Confirmation of the import", "import-question")
        with gr.Row():
            confirm_button = gr.Button(variant="stop", min_width=100, elem_id="import-confirm")
            cancel_button = gr.Button("Cancel", min_width=100, elem_id="import-cancel")
    result_box = create_result_box("Result of the import", "import-outcome")
    undo_button = gr.Button("Undo the latest import", visible=False, elem_id="import-undo")
    pending_request = gr.Textbox(visible=False)  # not gr.State, which would hold a connection open

    def get_undoable() -> imports.ImportOrigin | None:
        with workspace.store.read_transaction() as session:
            return imports.get_undoable(session)

    def refresh_undo_button() -> Updates:
        return {undo_button: gr.Button(visible=bool(get_undoable()))}

    def close_question(uploads: list[str] | None) -> Updates:
        return {
            confirmation_section: gr.Column(visible=False),
            pending_request: "",
            retry_button: gr.Button(visible=bool(uploads)),
        }

    def ask_question(question: str, answer: str, request: FormRequest) -> Updates:
        return {
            confirmation_section: gr.Column(visible=True),
            question_box: question,
            confirm_button: gr.Button(answer),
            pending_request: request.model_dump_json(),
            retry_button: gr.Button(visible=False),
            result_box: "",
        }

    def show_result(message: str, uploads: list[str] | None) -> Updates:
        return {**close_question(uploads), **refresh_undo_button(), result_box: message}

    def run_request(request: FormRequest, uploads: list[str] | None, progress: gr.Progress) -> Updates:
        def show_progress(description: str, done_count: int, total_count: int) -> None:
            progress((done_count, total_count), description, unit="images")

        if request.undo_id:
            report = workspace.jobs.run(undo_import, workspace.store, request.undo_id)
            return show_result(format_report(report), uploads)
        job: tuple[Callable[..., Report], Path | list[Path]]
        if request.directory is not None:
            job = importer.import_path, parse_path(request.directory)
        elif uploads:
            job = importer.import_uploads, list(map(Path, uploads))
        else:
            raise UserError("choose files first")
        function, source = job
        result = workspace.jobs.run(
            importer.try_import, function, workspace.store, source, request.options, on_progress=show_progress
        )
        if not isinstance(result, Report):
            question = f"Nothing was changed yet. This import would replace {result}. It can be undone here."
            return ask_question(question, "Replace", request.model_copy(update={"max_replaced": result.loss.total}))
        if request.directory is None and not request.is_dry_run:
            return {**show_result(format_report(result), None), upload_field: None}
        return show_result(format_report(result), uploads)

    def run_form_action(action: Callable[[], Updates], uploads: list[str] | None) -> Updates:
        """Return the updates of `action`. After an error, show its message and keep the uploaded files."""
        return run_action(action, lambda message: {**close_question(uploads), result_box: message})

    def import_directory(
        path: str, is_validation: bool, unlisted_is_empty: bool, is_dry_run: bool, progress: gr.Progress = gr.Progress()
    ) -> Updates:
        request = FormRequest(
            directory=path or "",
            is_validation=is_validation,
            unlisted_is_empty=unlisted_is_empty,
            is_dry_run=is_dry_run,
        )
        return run_form_action(lambda: run_request(request, None, progress), None)

    def import_uploads(
        uploads: list[str] | None,
        is_validation: bool,
        unlisted_is_empty: bool,
        is_dry_run: bool,
        progress: gr.Progress = gr.Progress(),
    ) -> Updates:
        request = FormRequest(is_validation=is_validation, unlisted_is_empty=unlisted_is_empty, is_dry_run=is_dry_run)
        return run_form_action(lambda: run_request(request, uploads, progress), uploads)

    def preview_undo(uploads: list[str] | None) -> Updates:
        def action() -> Updates:
            if not (latest := get_undoable()):
                return show_result("There is no import to undo.", uploads)
            question = (
                f"Undo the import of “{latest.title}”? This withdraws its labels and predictions, and restores the"
                " labels that it replaced. Its images stay, and so do labels that were changed since."
            )
            return ask_question(question, "Undo the import", FormRequest(undo_id=latest.id))

        return run_form_action(action, uploads)

    def confirm_request(request_json: str, uploads: list[str] | None, progress: gr.Progress = gr.Progress()) -> Updates:
        def action() -> Updates:
            if not request_json:
                raise UserError("nothing awaits confirmation")
            return run_request(FormRequest.model_validate_json(request_json), uploads, progress)

        return run_form_action(action, uploads)

    outputs = [
        result_box,
        upload_field,
        retry_button,
        confirmation_section,
        question_box,
        confirm_button,
        pending_request,
        undo_button,
    ]
    for triggers, job_handler, inputs in [
        ([add_button.click, directory_field.submit], import_directory, [directory_field, *checkboxes]),
        ([upload_field.upload, retry_button.click], import_uploads, [upload_field, *checkboxes]),
        ([confirm_button.click], confirm_request, [pending_request, upload_field]),
    ]:
        gr.on(triggers, job_handler, inputs, outputs, show_progress_on=upload_field)
    undo_button.click(preview_undo, upload_field, outputs, show_progress="hidden")
    cancel_triggers = [cancel_button.click, upload_field.clear, upload_field.delete]
    gr.on(cancel_triggers, close_question, upload_field, outputs, show_progress="hidden")
    tab.select(refresh_undo_button, None, [undo_button], show_progress="hidden")
    return result_box
