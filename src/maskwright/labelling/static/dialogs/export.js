/** Taking results away: the model's spreadsheets, the labels in other formats, and earlier exports. */

import { button, element, live, row } from "../panels/dom.js";
import { isBusy, progress, startJob } from "../panels/jobs.js";
import { effect, Signal } from "../signal.js";
import { complain } from "../state/notices.js";
import {
  about,
  isQuick,
  keysIn,
  minScore,
  model,
  modelFolder,
  outcome,
  outcomes,
  pixelSize,
  task,
} from "../state/project.js";
import { ask } from "../sync/server.js";
import { dialog, section, showDialog } from "./dialog.js";
import { pixelSizeField } from "./settings.js";
import { withFinishedImages } from "./unfinished.js";

/** @type {Record<string, string>} */
const FORMAT_TITLES = {
  coco: "COCO dataset",
  voc: "Pascal VOC dataset",
  yolo: "YOLO dataset",
  labelme: "LabelMe dataset",
  "instance-png": "Mask images, a number for each object",
  "label-maps": "Mask images, a number for each class",
  csv: "Spreadsheets of counts and measurements",
  imagej: "Outlines for Fiji",
  geojson: "Outlines for QuPath",
};

const exports = new Signal(/** @type {Export[]} */ ([]));

function predictions() {
  if (!model.value)
    return "Train a model first. It then counts and measures the objects in every image.";
  const threshold =
    task.value === "label_maps" ? "" : `above a score of ${minScore.value.toFixed(2)}, `;
  return (
    "Spreadsheets, and outlines for Fiji and QuPath. They hold what the model finds, also in the " +
    `images that you corrected: ${threshold}by its ${isQuick.value ? "quick" : "full"} prediction, as on this page.`
  );
}

function command() {
  const threshold = task.value === "label_maps" ? "" : ` --min-score ${minScore.value}`;
  const size = pixelSize.value ? ` --pixel-size "${pixelSize.value.text}"` : "";
  const flags = `--out results --format csv${threshold}${size}${isQuick.value ? " --quick" : ""}`;
  return `maskwright predict "${modelFolder.value}" IMAGES ${flags}`;
}

/** @param {Export} each */
function entryOf({ name, made, message, links }) {
  const when = new Date(made * 1000).toLocaleString([], {
    dateStyle: "medium",
    timeStyle: "short",
  });
  const anchors = links.map(({ title, href }) => element("a", { href, target: "_blank" }, title));
  return element(
    "div",
    "export",
    row(element("b", "grow", name), element("span", "soft", when)),
    message && element("p", "soft", message),
    element("p", "row links", ...anchors),
  );
}

/** How the last export ended, unless the list tells that. */
function setback() {
  const last = outcomes.value.export;
  const isNews = last?.failed || (outcome.value?.kind === "export" && !last?.links.length);
  return last && isNews ? [element("p", last.failed ? "warning" : "", last.message)] : [];
}

function build() {
  const size = pixelSizeField();
  const startPredicting = () => size.save().then(() => startJob("export/predictions", {}));
  const predict = button("primary", startPredicting, "Predict on all images");
  const format = live(element("select", { className: "grow", ariaLabel: "Format" }), () =>
    about.value.formats.map((name) => new Option(FORMAT_TITLES[name] ?? name, name)),
  );
  const startWriting = () => {
    showExport();
    return startJob("export/labels", { format: format.value });
  };
  const write = button(
    "plain",
    () => size.save().then(() => withFinishedImages(startWriting)),
    "Export labels",
  );
  const [isRunning, running] = [new Signal(false), progress()];
  effect(() => {
    isRunning.value = isBusy.value;
    predict.disabled = isBusy.value || !model.value;
    write.disabled = isBusy.value || !keysIn("started", "partly", "finished").length;
  });
  effect(() => {
    size.field.value = pixelSize.value?.text ?? "";
  });
  effect(() => {
    void outcomes.value;
    if (dialog.open) listExports();
  });
  return [
    section(
      "The model's results",
      live(element("p", "soft"), () => [predictions()]),
      row(predict),
      live(element("p", "soft"), () =>
        model.value ? ["For other images: ", element("code", {}, command())] : [],
      ),
    ),
    section(
      "Your labels",
      element("p", "soft", "What you confirmed on the finished images."),
      row(format, write),
    ),
    element("label", "row", "Pixel size", size.field),
    element(
      "section",
      { id: "exported" },
      live(element("section", {}), () => (isRunning.value ? running : setback())),
      live(element("div", "exports"), () => exports.value.map(entryOf)),
    ),
  ];
}

const listExports = () => ask("exports").then((all) => exports.update(all), complain);

/** @type {Node[] | undefined} */
let contents;

export function showExport() {
  contents ??= build();
  showDialog("Export", contents);
  listExports();
}
