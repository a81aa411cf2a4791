/** Training: its button, its progress, and the score by round. */

import { finishAll } from "../state/finishing.js";
import { counted, tell } from "../state/notices.js";
import { allSaved } from "../state/outbox.js";
import {
  canWidenValidation,
  images,
  job,
  keysIn,
  model,
  outcome,
  refresh,
  report,
  rounds,
} from "../state/project.js";
import { shown } from "../state/proposals.js";
import { ask } from "../state/server.js";
import { picture } from "../state/sheet.js";
import { effect, remembered, Signal } from "../state/signal.js";
import { button, byId, dialog, element, footer, key, live, menu, row, showDialog } from "./dom.js";

const BAR_PX = 40;
const ROUNDS_SHOWN = 8;

const minutes = remembered("minutes", "1");
const widens = new Signal(false);

/** First ask about images that have labels but aren't finished. @param {() => unknown} action */
export async function withFinishedImages(action) {
  await allSaved();
  await refresh();
  const started = keysIn("started");
  if (!started.length) return action();
  /** @param {string[]} keys */
  const answer = (keys) => async () => {
    dialog.close();
    if (keys.length) finishAll(keys);
    await allSaved();
    return action();
  };
  const [one, others] = [started.length === 1, keysIn("finished", "partly").length > 0];
  showDialog(
    `${counted(started.length, "image")} ${one ? "isn't" : "aren't"} marked as finished`,
    element(
      "p",
      "soft",
      "Only finished images are used, because whatever has no label in them counts as background. ",
      started.includes(picture.value?.key ?? "") &&
        shown.value.length > 0 &&
        `Finishing accepts the ${counted(shown.value.length, "proposal")} on screen. `,
      "If you labelled only a part of an image, drag round that part with the rectangle tool (R).",
    ),
    footer(
      button("", () => dialog.close(), "Go back"),
      others && button("plain", answer([]), `Leave ${one ? "it" : "them"} out`),
      button("primary", answer(started), `Every object is labelled: finish ${one ? "it" : "them"}`),
    ),
  );
}

export async function train() {
  if (job.value) return tell("Wait for the job that is running, or stop it.");
  await withFinishedImages(async () => {
    await ask("train", { minutes: Number(minutes.value), widen_validation: widens.value });
    widens.value = false;
    await refresh();
  });
}

export function startModel() {
  const link = live(element("span", {}), () => [
    report.value && element("a", { href: report.value, target: "_blank" }, "Report"),
  ]);
  const [isBusy, idle, busy] = [new Signal(false), trainingControls(), progress()];
  effect(() => isBusy.set(job.value !== null));
  byId("model").append(
    element("header", "row heading", element("h2", "grow", "Model"), link),
    live(element("div", {}), scores),
    live(element("div", {}), () => (isBusy.value ? busy : idle)),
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
  length.onchange = () => {
    minutes.value = length.value;
    length.blur();
  };
  const start = button("grow", train, "Train", key("T"));
  const advice = live(element("p", "soft"), () => {
    const [count, last] = [keysIn("finished", "partly").length, outcome.value];
    start.className = `grow ${count ? "primary" : "plain"}`;
    if (last?.failed && last.kind === "train") return [element("span", "warning", last.message)];
    if (last?.kind === "train" && rounds.value.at(-1)?.kept === false) return [last.message];
    if (!count)
      return ["Label a few images and finish them. Then train, and the model labels the rest."];
    const parts = keysIn("partly").length;
    const hasMore = model.value && count < images.value.length;
    const next = hasMore ? " Correct the proposals on a few more, then train." : "";
    const more = count < 3 ? " With three, the model gets a score." : next;
    return [`${counted(count, "image")} finished${parts ? `, ${parts} in part` : ""}.${more}`];
  });
  const tick = element("input", { type: "checkbox" });
  tick.onchange = () => widens.set(tick.checked);
  const offer = live(element("label", "row soft"), () => {
    tick.checked = widens.value;
    return canWidenValidation.value ? [tick, "Validate on more images from now on"] : [];
  });
  return [row(start, length), advice, offer];
}

/** The job that is running, with a button to stop it. */
export function progress() {
  const [bar, text] = [element("progress", { max: 1 }), element("span", "grow name")];
  const left = element("span", "soft");
  effect(() => {
    const { activity = "", share = 0, seconds_left: seconds = null } = job.value ?? {};
    const whole = Math.ceil(seconds ?? 0);
    [bar.value, text.textContent] = [share, activity];
    left.textContent = whole
      ? `${Math.floor(whole / 60)}:${`${whole % 60}`.padStart(2, "0")} left`
      : "";
  });
  const stop = button("plain", () => ask("stop", {}).then(refresh), "Stop");
  return [row(text, left, stop), bar];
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
