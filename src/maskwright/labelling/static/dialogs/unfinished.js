/** Before training or exporting: the question of images that have labels but aren't finished. */

import { closePolygon } from "../actions/editing.js";
import { finishImage, finishOthers } from "../actions/finishing.js";
import { area } from "../geometry/boxes.js";
import { button, element, fileName } from "../panels/dom.js";
import { nameOf } from "../state/listing.js";
import { counted } from "../state/notices.js";
import { keysIn, model, refresh, summaries } from "../state/project.js";
import { shown } from "../state/proposals.js";
import { open, picture } from "../state/sheet.js";
import { allSaved } from "../sync/outbox.js";
import { dialog, showDialog } from "./dialog.js";
import { askAboutPresumedEmpty } from "./presumed.js";

const [MOST_NAMED, SLIDE_PIXELS] = [6, 64e6];

/** @param {string} key */
function linkTo(key) {
  const visit = () => {
    dialog.close();
    return open(key);
  };
  return button(
    "entry",
    visit,
    fileName(nameOf(key), "grow"),
    element("span", "soft fixed", "Open"),
  );
}

/** @param {() => unknown} action @returns {Promise<unknown>} */
export async function withFinishedImages(action) {
  closePolygon();
  await allSaved();
  await refresh();
  if (askAboutPresumedEmpty(() => withFinishedImages(action))) return;
  const started = keysIn("started");
  if (!started.length) return action();
  const isHere = (/** @type {string} */ key) => key === picture.value?.key;
  const [elsewhere, one] = [started.filter((key) => !isHere(key)), started.length === 1];
  const goOn = (/** @type {boolean} */ finishes) => async () => {
    dialog.close();
    if (finishes && started.some(isHere) && !finishImage()) return;
    if (finishes && elsewhere.length) finishOthers(elsewhere);
    await allSaved();
    return action();
  };
  // Another image may have proposals that nobody has decided on, and nobody sees all of a slide.
  const mustVisit = elsewhere.some(
    (key) => model.value || area([0, 0, ...summaries.value[key].size]) > SLIDE_PIXELS,
  );
  showDialog(
    `${counted(started.length, "image")} ${one ? "isn't" : "aren't"} marked as finished`,
    [
      element(
        "p",
        "soft",
        "Only finished images are used, because whatever has no label in them counts as background. ",
        mustVisit &&
          "Open each to finish it: it may have proposals, or parts, that nobody has looked at. ",
        !mustVisit &&
          started.some(isHere) &&
          shown.value.length > 0 &&
          `Finishing accepts the ${counted(shown.value.length, "proposal")} on screen. `,
        "If you labelled only a part of an image, drag round that part with the rectangle tool (R).",
      ),
      element(
        "div",
        {},
        ...started.slice(0, MOST_NAMED).map(linkTo),
        started.length > MOST_NAMED &&
          element("p", "soft entry", `and ${started.length - MOST_NAMED} more`),
      ),
    ],
    [
      button("", () => dialog.close(), "Go back"),
      keysIn("finished", "partly").length > 0 &&
        button("plain", goOn(false), `Leave ${one ? "it" : "them"} out`),
      !mustVisit &&
        button("primary", goOn(true), `Every object is labelled: finish ${one ? "it" : "them"}`),
    ],
  );
}
