/** The top of the page: which image this is, whether all is saved, and undo. */

import { future, past, redo, undo } from "../state/history.js";
import { counted, notice } from "../state/notices.js";
import { obstacle, unsaved } from "../state/outbox.js";
import { waiting } from "../state/outlining.js";
import { about, fileOf, images, positions, silence, watched } from "../state/project.js";
import { neighbour, open, openPlane, picture, trouble } from "../state/sheet.js";
import { computed, effect, Signal } from "../state/signal.js";
import { button, byId, element, ICONS, icon, iconButton, live, slider } from "./dom.js";
import { showExport } from "./export.js";
import { showHelp } from "./help.js";

/** @param {number} places */
export function step(places) {
  const key = neighbour(places);
  if (key) void open(key);
}

export function startHeader() {
  effect(() => {
    document.title = `${about.value.name} · maskwright`;
    byId("project-name").textContent = about.value.name;
  });
  const place = live(element("span", "row"), () => {
    const at = positions.value.get(fileOf(watched.value));
    if (at === undefined) return [];
    const { name } = images.value[at];
    return [
      element("span", { className: "name", title: name }, name),
      element("span", "soft", `${at + 1} / ${images.value.length}`),
    ];
  });
  byId("navigation").append(
    iconButton(ICONS.previous, "Previous image (A)", () => step(-1)),
    place,
    iconButton(ICONS.next, "Next image (D)", () => step(1)),
    planes(),
  );

  const [back, forth] = [
    iconButton(ICONS.undo, "Undo (Ctrl+Z)", undo),
    iconButton(ICONS.redo, "Redo (Ctrl+Shift+Z)", redo),
  ];
  effect(() => {
    [back.disabled, forth.disabled] = [!past.value.length, !future.value.length];
  });
  byId("commands").append(
    live(element("span", { id: "saving", className: "row soft" }), savingState),
    back,
    forth,
    iconButton(ICONS.help, "Help and keys (?)", showHelp),
    button("plain", showExport, icon(ICONS.export), "Export"),
  );
  startMessages();
}

function savingState() {
  if (obstacle.value) return [element("b", "warning", "Not saved")];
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

function startMessages() {
  live(byId("alarm"), () => {
    if (!obstacle.value) return [silence.value];
    const changes = counted(unsaved.value.length, "change");
    return [`Can't save. ${obstacle.value} This browser keeps ${changes}, and goes on trying.`];
  });
  live(byId("trouble"), () => {
    const isOpening = watched.value && watched.value !== picture.value?.key;
    return [trouble.value || (isOpening && element("span", "floating opening", "Opening…"))];
  });
  live(byId("notice"), () => {
    byId("notice").className = notice.value?.isError ? "error" : "";
    return [notice.value?.text];
  });
}
