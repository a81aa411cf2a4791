/** Taking results away: the model's spreadsheets, and the labels in other formats. */

import { about, job, keysIn, model, modelFolder, outcome, refresh } from "../state/project.js";
import { ask } from "../state/server.js";
import { effect, Signal } from "../state/signal.js";
import { button, dialog, element, footer, live, row, showDialog } from "./dom.js";
import { progress, withFinishedImages } from "./model.js";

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

const refusal = new Signal("");

/** @param {string} path @param {object} request */
async function start(path, request) {
  refusal.value = "";
  showExport();
  await ask(path, request).catch((error) => refusal.set(error.message));
  await refresh();
}

function build() {
  const size = element("input", { type: "text", className: "grow", ariaLabel: "Pixel size" });
  size.placeholder = "For real units, such as 0.25um. Empty: what the files state";
  const scale = () => ({ pixel_size: size.value.trim() || null });
  const predict = button(
    "primary",
    () => start("export/predictions", scale()),
    "Predict on all images",
  );
  const format = live(element("select", { className: "grow", ariaLabel: "Format" }), () =>
    about.value.formats.map((name) => new Option(FORMAT_TITLES[name] ?? name, name)),
  );
  const write = button(
    "plain",
    () => withFinishedImages(() => start("export/labels", { ...scale(), format: format.value })),
    "Export labels",
  );
  const isBusy = new Signal(false);
  effect(() => {
    isBusy.value = job.value !== null;
    predict.disabled = isBusy.value || !model.value;
    write.disabled = isBusy.value || !keysIn("started", "partly", "finished").length;
  });
  const explanation = live(element("p", "soft"), () => [
    model.value
      ? "Spreadsheets, and outlines for Fiji and QuPath. They hold what the model finds, also " +
        "in the images that you corrected."
      : "Train a model first. It then counts and measures the objects in every image.",
  ]);
  const elsewhere = live(element("p", "soft"), () => {
    const command = `maskwright predict "${modelFolder.value}" IMAGES --out results --format csv`;
    return model.value ? ["For other images: ", element("code", {}, command)] : [];
  });
  const running = progress();
  return [
    element(
      "section",
      {},
      element("h2", {}, "The model's results"),
      explanation,
      row(predict),
      elsewhere,
    ),
    element(
      "section",
      {},
      element("h2", {}, "Your labels"),
      element("p", "soft", "What you confirmed on the finished images."),
      row(format, write),
    ),
    element("label", "row", "Pixel size", size),
    live(element("section", { id: "exported" }), () => (isBusy.value ? running : result())),
    footer(button("plain", () => dialog.close(), "Close")),
  ];
}

function result() {
  if (refusal.value) return [element("p", "warning", refusal.value)];
  if (!outcome.value || outcome.value.kind === "train") return [];
  const { message, failed, links } = outcome.value;
  const anchors = links.map(({ title, href }) => element("a", { href, target: "_blank" }, title));
  return [element("p", failed ? "warning" : "", message), element("p", "row links", ...anchors)];
}

/** @type {Node[] | undefined} */
let contents;

export function showExport() {
  contents ??= build();
  showDialog("Export", ...contents);
}
