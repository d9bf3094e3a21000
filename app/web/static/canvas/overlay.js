// Draws an image's evidence, with the model's masks, boxes and suggestions beneath the marks.

import { getClassName } from "../state/project.js";
import { drawBox, drawCaption, drawHandles, drawMark, drawSuggestion, getClassColour } from "./draw.js";
import { isBox } from "./geometry.js";

/** @import { Coordinates, Mark, Suggestion } from "../state/types.js" */

/** @import { Editor } from "./editor.js" */

/**
 * The editor's state that depends on the pointer.
 * @typedef {object} Interaction
 * @property {Mark[]} marks With the dragged mark at its new coordinates.
 * @property {Mark} [selectedMark]
 * @property {Mark} [hoveredMark]
 * @property {Suggestion} [hoveredSuggestion]
 * @property {Coordinates} [hoveredClickBox]
 * @property {Mark | Suggestion} [adjustedPrompt] The click or suggestion whose box is being dragged.
 */

/**
 * @param {CanvasRenderingContext2D} context
 * @param {Editor} editor
 * @param {Interaction} interaction
 */
export function drawEvidence(context, editor, interaction) {
  const { viewport, suggestions } = editor;
  const { marks, selectedMark, hoveredMark, hoveredSuggestion, hoveredClickBox, adjustedPrompt } = interaction;
  for (const { corners, class_id } of editor.evidence.crowds) {
    drawBox(context, viewport.toScreen(corners), getClassColour(class_id), { dash: [2, 4], fillOpacity: 0.15 });
  }
  editor.masks.draw(context, viewport, marks, selectedMark);
  const prompts = [...suggestions.items, ...marks].filter((prompt) => prompt !== adjustedPrompt);
  editor.clickBoxes.draw(context, viewport, prompts);
  for (const suggestion of suggestions.items) {
    const isClickTarget = suggestion === hoveredSuggestion && editor.tool === "point";
    drawSuggestion(context, viewport.toScreen(suggestion.at), suggestion.class_id, isClickTarget);
  }
  for (const mark of marks) drawMark(context, viewport, mark, mark === selectedMark || mark === hoveredMark);

  const captionedMark = selectedMark ?? hoveredSuggestion ?? hoveredMark;
  if (captionedMark) {
    const [x, y] = viewport.toScreen(captionedMark.at);
    const position = isBox(captionedMark) ? [x, y] : [x + 9, y];
    const suffix = "difficult" in captionedMark && captionedMark.difficult ? " (difficult)" : "";
    drawCaption(
      context,
      position,
      getClassName(captionedMark.class_id) + suffix,
      getClassColour(captionedMark.class_id),
    );
  }
  if (selectedMark && isBox(selectedMark)) drawHandles(context, viewport.toScreen(selectedMark.at), 4);
  if (hoveredClickBox) drawHandles(context, viewport.toScreen(hoveredClickBox), 3);
}
