"""The Project tab's class form: add, rename, merge and retire classes, and undo a merge or a retirement."""

import re
from collections.abc import Callable
from typing import Any

import gradio as gr
from pydantic import TypeAdapter

from app.common.report import format_count
from app.web.ui.forms import create_result_box, run_action
from app.web.workspace import Workspace
from db.catalog import classes
from db.labelling import class_merge, retirement_undo
from db.labelling.class_merge import Preview
from detector.data.errors import UserError

Updates = dict[Any, object]  # new values by component; an absent component keeps its value
_PREVIEW_ADAPTER = TypeAdapter(Preview)


def _describe_action(class_name: str, target_name: str | None) -> str:
    return f"merge “{class_name}” into “{target_name}”" if target_name else f"retire “{class_name}”"


def _format_question(preview: Preview) -> str:
    action = _describe_action(preview.class_name, preview.target_name)
    objects = f"{format_count(preview.object_count, 'object')} in {format_count(preview.image_count, 'image')}"
    effect = f"relabels its {objects}" if preview.target_name else f"removes its {objects} from the labels"
    return f"{action[0].upper()}{action[1:]}? This {effect}. It can be undone here."


def _require_name(name: str | None) -> str:
    if not name:
        raise UserError("choose a class first")
    return name


def build_class_form(workspace: Workspace, refresh_triggers: list[Any]) -> None:
    gr.Markdown(
        "## 2. Name the classes\nMore can be added later. Submitted images are then queued again to label them."
    )
    with gr.Row(equal_height=True):
        names_field = gr.Textbox(
            placeholder="pear, apple, leaf", container=False, max_lines=1, scale=4, elem_id="class-names"
        )
        add_button = gr.Button("Add classes", variant="primary", min_width=130)
    with gr.Column(visible=False) as edit_section:
        edit_accordion = gr.Accordion("Rename, merge or retire a class", open=False)
    with edit_accordion, gr.Row(equal_height=True):
        # The choices depend on the open project, so Gradio's validation against them is disabled.
        class_dropdown = gr.Dropdown(
            label="Class to change",
            container=False,
            allow_custom_value=True,
            min_width=120,
            scale=2,
            elem_id="class-choice",
        )
        new_name_field = gr.Textbox(
            placeholder="Other name",
            container=False,
            max_lines=1,
            min_width=120,
            scale=2,
            elem_id="new-name",
        )
        rename_button = gr.Button("Rename", min_width=100)
    with edit_accordion, gr.Row(equal_height=True):
        merge_button = gr.Button("Merge into it", min_width=130)
        retire_button = gr.Button("Retire", min_width=130)
    with edit_accordion, gr.Column(visible=False, elem_classes="class-confirmation") as confirmation_section:
        question_box = create_result_box("Confirmation", "class-question")
        with gr.Row():
            confirm_button = gr.Button("Confirm", variant="stop", min_width=100)
            cancel_button = gr.Button("Cancel", min_width=100)
    with edit_accordion, gr.Row(equal_height=True):
        gr.Markdown("In panoptic masks, stuff such as sky or grass is one region, and things are counted.", scale=3)
        stuff_button = gr.Button("Stuff or thing", min_width=130)
    result_box = create_result_box("Classes", "class-outcome")
    undo_button = gr.Button(visible=False, elem_id="class-undo")
    # The confirm and undo handlers act on these hidden values, never on the editable fields.
    # They are not gr.State, with which every tab would hold one of the browser's six connections open.
    pending_preview = gr.Textbox(visible=False)
    undoable_uid = gr.Textbox(visible=False)

    def render_form(message: str = "", is_error: bool = False, **dropdown_options: Any) -> Updates:
        """Return updates that show the stored classes. Only a `value` in `dropdown_options` changes the selection."""
        with workspace.store.read_transaction() as session:
            names_by_id = classes.get_names(session)
            stuff_ids = classes.get_stuff_ids(session)
            undoable = retirement_undo.get_undoable(session)
        joined_names = ", ".join(
            f"{name} (stuff)" if class_id in stuff_ids else name for class_id, name in names_by_id.items()
        )
        class_count = format_count(len(names_by_id), "class", "classes")
        class_summary = f"{class_count}: {joined_names}" if names_by_id and not is_error else ""
        undo_label = f"Undo: {_describe_action(undoable.class_name, undoable.target_name)}" if undoable else ""
        return {
            result_box: "\n".join(filter(None, [message, class_summary])),
            class_dropdown: gr.update(choices=list(names_by_id.values()), **dropdown_options),
            edit_section: gr.Column(visible=bool(names_by_id)),
            confirmation_section: gr.Column(visible=False),
            pending_preview: "",
            undo_button: gr.Button(undo_label, visible=bool(undoable)),
            undoable_uid: undoable.uid if undoable else "",
        }

    def run_form_action(action: Callable[[], Updates]) -> Updates:
        """Return the updates of `action`. After an error, show its message and keep the fields' values."""
        return run_action(action, lambda message: render_form(message, is_error=True))

    def refresh_classes(selection: str | None) -> Updates:
        with workspace.store.read_transaction() as session:
            first_name = next(iter(classes.get_names(session).values()), None)
        return render_form() if selection else render_form(value=first_name)

    def add_classes(text: str, selection: str | None) -> Updates:
        def action() -> Updates:
            with workspace.store.write_transaction() as session:
                classes.declare_classes(session, filter(str.strip, re.split("[,\n]", text)))
            return {**refresh_classes(selection), names_field: ""}

        return run_form_action(action)

    def rename_class(old_name: str | None, new_name: str) -> Updates:
        def action() -> Updates:
            with workspace.store.write_transaction() as session:
                stored_name = classes.rename_class(session, _require_name(old_name), new_name)
            return {**render_form(value=stored_name), new_name_field: ""}

        return run_form_action(action)

    def toggle_stuff(name: str | None) -> Updates:
        def action() -> Updates:
            with workspace.store.write_transaction() as session:
                classes.toggle_stuff(session, _require_name(name))
            return render_form()

        return run_form_action(action)

    def preview_removal(name: str | None, target_name: str | None = None) -> Updates:
        def action() -> Updates:
            if target_name == "":
                raise UserError("enter the name of the class to merge it into")
            with workspace.store.read_transaction() as session:
                preview = class_merge.get_preview(session, _require_name(name), target_name)
            return {
                **render_form(),
                confirmation_section: gr.Column(visible=True),
                question_box: _format_question(preview),
                pending_preview: _PREVIEW_ADAPTER.dump_json(preview).decode(),
            }

        return run_form_action(action)

    def preview_merge(name: str | None, target_name: str) -> Updates:
        return preview_removal(name, target_name.strip())

    def remove_class(preview_json: str, request: gr.Request) -> Updates:
        def action() -> Updates:
            if not preview_json:
                raise UserError("nothing awaits confirmation; press Merge or Retire again")
            preview = _PREVIEW_ADAPTER.validate_json(preview_json)
            workspace.jobs.run(
                class_merge.retire_class,
                workspace.store,
                preview.class_name,
                preview.target_name,
                request.state.user.name,
                preview.class_ids,
            )
            return {**render_form(value=None), new_name_field: ""}

        return run_form_action(action)

    def undo_removal(uid: str, request: gr.Request) -> Updates:
        def action() -> Updates:
            requeued_count = workspace.jobs.run(
                retirement_undo.undo_retirement, workspace.store, uid, request.state.user.name
            )
            if not requeued_count:
                return render_form("Undone.")
            return render_form(
                f"Undone. Queued again: {format_count(requeued_count, 'image')} labelled in the meantime."
            )

        return run_form_action(action)

    outputs = [
        result_box,
        class_dropdown,
        edit_section,
        confirmation_section,
        question_box,
        pending_preview,
        undo_button,
        undoable_uid,
        names_field,
        new_name_field,
    ]
    for triggers, handler, inputs in [
        (refresh_triggers, refresh_classes, [class_dropdown]),
        ([add_button.click, names_field.submit], add_classes, [names_field, class_dropdown]),
        ([rename_button.click, new_name_field.submit], rename_class, [class_dropdown, new_name_field]),
        ([stuff_button.click], toggle_stuff, [class_dropdown]),
        ([retire_button.click], preview_removal, [class_dropdown]),
        ([merge_button.click], preview_merge, [class_dropdown, new_name_field]),
    ]:
        gr.on(triggers, handler, inputs, outputs, show_progress="hidden")
    # One concurrency queue, because a removal and an undo from two tabs must not interleave.
    confirm_button.click(
        remove_class, pending_preview, outputs, show_progress_on=result_box, concurrency_id="class-removal"
    )
    undo_button.click(undo_removal, undoable_uid, outputs, show_progress_on=result_box, concurrency_id="class-removal")
    gr.on(
        [cancel_button.click, class_dropdown.input],
        lambda: (gr.Column(visible=False), ""),
        None,
        [confirmation_section, pending_preview],
        show_progress="hidden",
    )
