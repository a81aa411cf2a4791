/** The top of the page: which image this is, whether all is saved, and undo. */

import { showExport } from "../dialogs/export.js";
import { showSettings } from "../dialogs/settings.js";
import { showKeys } from "../input/keys.js";
import { computed, effect, Signal } from "../signal.js";
import { hasDraft, waiting } from "../state/drafts.js";
import { future, past, redo, undo } from "../state/history.js";
import { step } from "../state/listing.js";
import { about, fileOf, images, positions, watched } from "../state/project.js";
import { openPlane, picture } from "../state/sheet.js";
import { obstacle, unsaved } from "../sync/outbox.js";
import { button, byId, element, fileName, ICONS, icon, iconButton, live, slider } from "./dom.js";
import { outage } from "./messages.js";

/** Each click of a double click counts. @param {Parameters<typeof iconButton>} parts */
function repeating(...parts) {
  const made = iconButton(...parts);
  made.dataset.repeats = "true";
  return made;
}

export function startHeader() {
  effect(() => {
    document.title = `${about.value.name} · maskwright`;
    byId("project-name").textContent = about.value.name;
  });
  const place = live(element("span", "row"), () => {
    const at = positions.value.get(fileOf(watched.value));
    if (at === undefined) return [];
    return [
      fileName(images.value[at].name),
      element("span", "soft fixed", `${at + 1} / ${images.value.length}`),
    ];
  });
  byId("navigation").append(
    repeating(ICONS.previous, "Previous image (A)", () => step(-1)),
    place,
    repeating(ICONS.next, "Next image (D)", () => step(1)),
    planes(),
  );

  const [back, forth] = [
    repeating(ICONS.undo, "Undo (Ctrl+Z)", undo),
    repeating(ICONS.redo, "Redo (Ctrl+Shift+Z)", redo),
  ];
  effect(() => {
    [back.disabled, forth.disabled] = [!past.value.length && !hasDraft.value, !future.value.length];
  });
  byId("commands").append(
    live(element("span", { id: "saving", className: "row soft" }), savingState),
    back,
    forth,
    iconButton(ICONS.help, "Help and keys (?)", showKeys),
    iconButton(ICONS.settings, "Settings", showSettings),
    button("plain", showExport, icon(ICONS.export), "Export"),
  );
}

function savingState() {
  if (unsaved.value.length && (obstacle.value || outage.value))
    return [element("b", "warning", "Not saved")];
  if (waiting.value.length) return ["Outlining…"];
  return unsaved.value.length ? ["Saving…"] : [icon(ICONS.check), "Saved"];
}

function planes() {
  const count = new Signal(1);
  const chooser = slider("Plane", [0, 1, 1], openPlane);
  effect(() => {
    count.value = picture.value?.planes ?? 1;
    Object.assign(chooser, { max: count.value - 1, value: picture.value?.plane ?? 0 });
  });
  const text = computed(() => `plane ${(picture.value?.plane ?? 0) + 1} / ${count.value}`);
  const caption = live(element("span", "soft"), () => [text.value]);
  return live(element("span", "row"), () => (count.value > 1 ? [chooser, caption] : []));
}
