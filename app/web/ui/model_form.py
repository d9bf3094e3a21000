"""The Project tab's model form: the recipe, mask generation, and pre-labelling with an external detector."""

import gradio as gr

from app.common.progress import ignore_progress
from app.web.ui.forms import create_result_box, format_report, run_text_action
from app.web.workspace import Workspace
from db import settings
from detector.data.recipes import DESCRIPTIONS, PRELABEL_MIN_SCORE, parse_recipe_name

# (label, suffix of the recipe name)
UNCERTAINTY_CHOICES = [("Recipe default", ""), ("On", "+gaussian"), ("Off", "+plain")]


def build_model_form(workspace: Workspace, tab: gr.Tab) -> None:
    recipe_choices = [(f"{name}: {description}", name) for name, description in DESCRIPTIONS.items()]
    recipe_dropdown = gr.Dropdown(recipe_choices, label="Recipe", elem_id="recipe")
    uncertainty_radio = gr.Radio(UNCERTAINTY_CHOICES, value="", label="Gaussian uncertainty")
    masks_checkbox = gr.Checkbox(
        label="Make a mask for every box while the worker is idle", container=False, elem_classes="plain"
    )
    save_button = gr.Button("Save the model's settings")
    with gr.Row(equal_height=True):
        detector_field = gr.Textbox(placeholder="A detector on Hugging Face", container=False, max_lines=1, scale=3)
        prelabel_button = gr.Button("Pre-label", min_width=150)
    result_box = create_result_box("Model", "model-outcome")

    def load_model_settings() -> tuple[str, str, bool]:
        with workspace.store.read_transaction() as session:
            model_settings = settings.read_setting(session, settings.ModelSettings)
        base_name = parse_recipe_name(model_settings.recipe)[0]
        return base_name, model_settings.recipe.removeprefix(base_name), model_settings.makes_masks

    def save_model_settings(base_name: str, suffix: str, makes_masks: bool) -> str:
        def action() -> str:
            recipe_name = f"{base_name}{suffix}"
            parse_recipe_name(recipe_name)  # raises for an unknown name
            model_settings = settings.ModelSettings(recipe=recipe_name, makes_masks=bool(makes_masks))
            with workspace.store.write_transaction() as session:
                settings.write_setting(session, model_settings)
            return "Saved. Each recipe keeps its own checkpoint, so you can switch back."

        return run_text_action(action)

    def prelabel_images(detector_name: str) -> str:
        arguments = (workspace.store, detector_name.strip(), PRELABEL_MIN_SCORE, ignore_progress)
        return run_text_action(
            lambda: format_report(workspace.jobs.run("app.operations.predict:prelabel_images", *arguments))
        )

    fields = [recipe_dropdown, uncertainty_radio, masks_checkbox]
    tab.select(load_model_settings, None, fields, show_progress="hidden")
    save_button.click(save_model_settings, fields, result_box, show_progress="hidden")
    prelabel_button.click(prelabel_images, detector_field, result_box)
