// The header of the Project tab: what is still needed before labelling can start.

import { getErrorMessage } from "../state/api.js";
import { isSetUp, setSampleShown, watchOverview } from "../state/project.js";
import { getRefs, showTab } from "../widgets/dom.js";
import { formatCount } from "../widgets/formatting.js";

/** @import { Overview } from "../state/types.js" */

/** @param {Overview} overview */
function describeNextStep({ totals, classes, project }) {
  const imageCount = totals.images.all;
  const classCount = classes.filter(Boolean).length;
  const title = `${formatCount(imageCount, "image")}, ${formatCount(classCount, "class", "classes")}`;
  if (project.is_sample)
    return { title, text: "This is the sample: its images are generated and its first labels simulated." };
  if (imageCount && classes.length) return { title, text: "Box a few images, then click the objects in the rest." };
  if (imageCount) return { title, text: "Now name the classes." };
  if (classes.length) return { title, text: "Now add the images." };
  return {
    title: "Click objects instead of boxing them",
    text: "Add your images and name the classes below. Or try the sample: generated images with simulated labels.",
  };
}

/** @param {HTMLElement} root */
export function mount(root) {
  const ui = getRefs(root, { openSample: HTMLButtonElement });
  ui.startLabelling.onclick = () => showTab("label");
  ui.openSample.onclick = async () => {
    ui.openSample.disabled = true;
    ui.openSample.textContent = "Generating the sample…";
    try {
      await setSampleShown(true);
    } catch (error) {
      ui.openSample.textContent = `Failed: ${getErrorMessage(error)}`;
    }
  };
  watchOverview((overview) => {
    const { title, text } = describeNextStep(overview);
    ui.title.textContent = title;
    ui.text.textContent = text;
    ui.startLabelling.hidden = !isSetUp(overview);
    ui.openSample.hidden = overview.project.is_sample || overview.me.id > 0;
  });
}
