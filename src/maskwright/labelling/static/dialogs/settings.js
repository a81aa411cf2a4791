/** The project's settings: the pixel size, which prediction is used, and the task while it is open. */

import { attempt, button, element, row } from "../panels/dom.js";
import { hasKeypoints, isQuick, pixelSize, task } from "../state/project.js";
import { saveSettings } from "../sync/settings.js";
import { section, showDialog } from "./dialog.js";
import { showSkeleton } from "./skeleton.js";
import { isBlank, showWelcome } from "./welcome.js";

/** It saves what is typed. `save` is refused while that is no pixel size. */
export function pixelSizeField() {
  const field = element("input", { type: "text", className: "grow", ariaLabel: "Pixel size" });
  field.placeholder = "Such as 0.25um, or 0.25x0.5um. Empty: what the files state";
  field.value = pixelSize.value?.text ?? "";
  const save = async () => {
    if (field.value.trim() !== (pixelSize.value?.text ?? ""))
      await saveSettings({ pixel_size: field.value });
  };
  field.onchange = attempt(save);
  return { field, save };
}

export function showSettings() {
  const isFull = element("input", { type: "checkbox", checked: !isQuick.value });
  isFull.onchange = attempt(() => saveSettings({ quick: !isFull.checked }));
  showDialog("Settings", [
    section(
      "Pixel size",
      element("p", "soft", "The width of one pixel, for lengths and areas in real units."),
      pixelSizeField().field,
    ),
    section(
      "Prediction",
      element(
        "p",
        "soft",
        "After a round of three minutes or more, a model has a full prediction, which is finer " +
          "and several times slower than its quick one. Proposals and exported counts use the same one.",
      ),
      element("label", "row", isFull, "Use the full prediction"),
    ),
    !isBlank() &&
      !hasKeypoints.value &&
      task.value !== "label_maps" &&
      section(
        "Keypoints",
        element("p", "soft", "Your objects can have named points too, such as a head and a tail."),
        row(button("plain", showSkeleton, "Add keypoints")),
      ),
    isBlank() &&
      section(
        "Task",
        element(
          "p",
          "soft",
          "Outlines, boxes, label maps or keypoints. It can change until something is labelled.",
        ),
        row(button("plain", showWelcome, "Choose the task")),
      ),
  ]);
}
