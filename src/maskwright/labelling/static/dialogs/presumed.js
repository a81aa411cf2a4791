/** The question of images that version 0.2 imported as finished, though they came with no labels. */

import { button, element } from "../panels/dom.js";
import { counted } from "../state/notices.js";
import { refresh, summaries } from "../state/project.js";
import { ask } from "../sync/server.js";
import { dialog, showDialog } from "./dialog.js";

/** Asks, if there are any, and returns whether it did. @param {() => unknown} [next] follows the answer */
export function askAboutPresumedEmpty(next) {
  const count = Object.values(summaries.value).filter((each) => each.is_presumed_empty).length;
  if (!count) return false;
  const answer = (/** @type {boolean} */ areEmpty) => async () => {
    await ask("presumed-empty", { are_empty: areEmpty });
    await refresh();
    dialog.close();
    return next?.();
  };
  const text =
    "An earlier maskwright marked such images as finished when it made this project, so all that " +
    "they show is taught as background. That is right only if they show no objects.";
  showDialog(
    `${counted(count, "image")} came with no labels`,
    [element("p", "soft", text)],
    [
      button("", () => dialog.close(), "Decide later"),
      button("plain", answer(true), "They show no objects"),
      button("primary", answer(false), "They are still to be labelled"),
    ],
  );
  return true;
}
