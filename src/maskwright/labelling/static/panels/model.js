/** Training: its button, how the last round ended, and the score by round. */

import { dialog } from "../dialogs/dialog.js";
import { withFinishedImages } from "../dialogs/unfinished.js";
import { effect, remembered, Signal } from "../signal.js";
import { counted, tell } from "../state/notices.js";
import {
  canWidenValidation,
  images,
  job,
  keysIn,
  model,
  outcome,
  outcomes,
  report,
  rounds,
} from "../state/project.js";
import { button, byId, element, key, live, menu, row } from "./dom.js";
import { isBusy, progress, startJob } from "./jobs.js";

const BAR_PX = 40;
const ROUNDS_SHOWN = 8;

const minutes = remembered("minutes", "1");
const widens = new Signal(false);

export async function train() {
  if (job.value?.kind === "export") return tell("Wait for the export, or stop it.");
  if (isBusy.value) return;
  await withFinishedImages(async () => {
    await startJob("train", { minutes: Number(minutes.value), widen_validation: widens.value });
    widens.value = false;
  });
}

/** It stays until the next round, whatever else is done meanwhile. */
function setback() {
  const [last, round] = [outcomes.value.train, rounds.value.at(-1)];
  if (last?.failed) return last.message;
  if (!round || round.kept) return "";
  const scores = `${round.score?.toFixed(1)} against ${round.previous_score?.toFixed(1)}`;
  return `Round ${round.number} was not kept: it scored ${scores} for the model in use.`;
}

export function startModel() {
  const link = live(element("span", {}), () => [
    report.value && element("a", { href: report.value, target: "_blank" }, "Report"),
  ]);
  const [isRunning, idle, busy] = [new Signal(false), trainingControls(), progress()];
  effect(() => isRunning.set(isBusy.value));
  byId("model").append(
    element("header", "row heading", element("h2", "grow", "Model"), link),
    live(element("div", {}), scores),
    live(element("div", {}), () => (isRunning.value ? busy : idle)),
  );
  let announced = outcome.value?.number;
  effect(() => {
    if (!outcome.value || outcome.value.number === announced) return;
    announced = outcome.value.number;
    if (!dialog.open) tell(outcome.value.message, outcome.value.failed);
  });
}

function trainingControls() {
  const length = menu(
    ["1", "3", "10", "30"].map((count) => [count, `${count} min`]),
    "How long to train",
  );
  length.value = minutes.value;
  length.onchange = () => minutes.set(length.value);
  const start = button("grow", train, "Train", key("T"));
  const advice = live(element("p", "soft"), () => {
    const [whole, parts] = [keysIn("finished").length, keysIn("partly").length];
    const count = whole + parts;
    start.className = `grow ${count ? "primary" : "plain"}`;
    if (!count)
      return [
        "Label a few images and finish them. Then train, and the model labels the rest. ",
        "To find defects, finish sound parts as empty.",
      ];
    const hasMore = model.value && count < images.value.length;
    const next = hasMore ? " Correct the proposals on a few more, then train." : "";
    const more = count < 3 ? " With three, the model gets a score." : next;
    return [`${counted(whole, "image")} finished${parts ? `, and ${parts} in part` : ""}.${more}`];
  });
  const tick = element("input", { type: "checkbox" });
  tick.onchange = () => widens.set(tick.checked);
  const offer = live(element("label", "row soft"), () => {
    tick.checked = widens.value;
    return canWidenValidation.value ? [tick, "Validate on more images from now on"] : [];
  });
  return [row(start, length), live(element("p", "warning"), () => [setback()]), advice, offer];
}

/** The rounds with a score on today's validation images. Scores on others don't compare. */
function comparable() {
  const validation = rounds.value.at(-1)?.validation ?? [];
  const alike = rounds.value.filter(
    (round) => round.score !== null && `${round.validation}` === `${validation}`,
  );
  const [first] = alike;
  if (!first || first.previous_score === null) return alike;
  const rival = rounds.value.findLast((round) => round.kept && round.number < first.number);
  return rival
    ? [{ ...rival, score: first.previous_score, previous_score: null, validation }, ...alike]
    : alike;
}

function scores() {
  if (!model.value) return [];
  const [{ number, given }, all] = [model.value, comparable()];
  const { score = null, validation = [] } = all.find((round) => round.number === number) ?? {};
  const name = given ? "The model that you gave" : `Round ${number}`;
  if (score === null) return [element("p", {}, `${name} proposes objects. It has no score yet.`)];
  const basis = `${all.at(-1)?.metric},\non ${counted(validation.length, "validation image")}`;
  const some = all.slice(-ROUNDS_SHOWN);
  const highest = Math.max(...some.map((round) => round.score ?? 0), 1);
  return [
    row(
      element("span", "score", score.toFixed(1)),
      element("span", "soft basis", `of 100 ${basis}`),
    ),
    some.length > 1 && element("div", "chart", ...some.map((round) => column(round, highest))),
  ];
}

/** @param {Round} round @param {number} highest */
function column({ number, score, previous_score: rival, kept, training_images: count }, highest) {
  const bar = element("div", "bar");
  bar.style.height = `${((score ?? 0) / highest) * BAR_PX}px`;
  const className = number === model.value?.number ? "current" : kept ? "kept" : "";
  const title = [
    count ? `Round ${number}, from ${counted(count, "image")}.` : "The model that you gave.",
    rival !== null && `The model before it scores ${rival.toFixed(1)} on the same images.`,
    !kept && "It was not kept.",
  ];
  const properties = { className, title: title.filter(Boolean).join(" ") };
  return element("div", properties, `${score?.toFixed(0)}`, bar, `R${number}`);
}
