/** Contrast, and which channels are shown in which colour. SAM sees the image the same way. */

import { effect, Signal, untracked } from "../signal.js";
import { look, setLook } from "../state/look.js";
import { picture } from "../state/sheet.js";
import { button, byId, element, fill, icon, row, slider } from "./dom.js";

const SPARE_COLOURS = ["#ff0000", "#00ff00", "#0000ff", "#00ffff", "#ff00ff", "#ffff00"];

export const isContrastOpen = new Signal(false);

export function startContrast() {
  const panel = byId("contrast");
  const redraw = () => fill(panel, ...(picture.value ? controls(picture.value, redraw) : []));
  effect(() => {
    panel.hidden = !isContrastOpen.value || !picture.value;
    if (!panel.hidden) untracked(redraw);
  });
}

/** @param {Picture} shown @param {() => void} redraw */
function controls(shown, redraw) {
  const now = () => look.value ?? shown.look;
  const gamma = slider("Gamma", [-1.5, 1.5, 0.05], (to) => setLook({ ...now(), gamma: 2 ** -to }));
  gamma.value = `${-Math.log2(now().gamma)}`;
  gamma.className = "grow";
  const reset = () => {
    setLook(undefined);
    redraw();
  };
  // A photograph's three channels move together.
  const isPhoto = shown.pixel_type === "uint8" && shown.channels.length === 3;
  /** @param {number[]} numbers @param {Partial<Layer> | null} changes null switches them off */
  const change = (numbers, changes) => {
    const others = now().layers.filter((layer) => !numbers.includes(layer.channel));
    const own = numbers.map((number) => ({ ...layerOf(shown, now(), number), ...changes }));
    setLook({ ...now(), layers: changes ? [...others, ...own] : others });
  };
  const channels = shown.channels.map((channel, number) => {
    const layer = layerOf(shown, now(), number);
    const isOn = now().layers.some((each) => each.channel === number);
    const tick = element("input", { type: "checkbox", checked: isOn });
    tick.onchange = () => {
      change([number], tick.checked ? {} : null);
      redraw();
    };
    const colour = element("input", { type: "color", value: layer.colour, ariaLabel: "Colour" });
    colour.oninput = () => change([number], { colour: colour.value });
    const name = isPhoto ? ["Red", "Green", "Blue"][number] : `Channel ${number + 1}`;
    const title = row(element("label", "row grow", tick, name), isOn && colour);
    const limits = isOn && !isPhoto ? levels(channel, layer, (to) => change([number], to)) : [];
    return element("div", "channel", title, ...limits);
  });
  const lit = () => now().layers.map((layer) => layer.channel);
  return [
    row(element("b", "grow", "Contrast"), button("", reset, "Reset")),
    ...(isPhoto
      ? levels(shown.channels[1], layerOf(shown, now(), 1), (to) => change(lit(), to))
      : []),
    element("label", "row", element("span", "soft", "Gamma"), gamma),
    ...channels,
  ];
}

/** @param {Picture} shown @param {Look} chosen @param {number} channel @returns {Layer} */
const layerOf = (shown, chosen, channel) =>
  [...chosen.layers, ...shown.look.layers].find((layer) => layer.channel === channel) ?? {
    channel,
    colour: SPARE_COLOURS[channel % SPARE_COLOURS.length],
  };

/** @param {Channel} channel @param {Layer} layer @param {(changes: Partial<Layer>) => void} use */
function levels(channel, layer, use) {
  const { least, most, histogram } = channel;
  const tallest = Math.log1p(Math.max(...histogram));
  const bars = histogram.map((count, at) => `V${1 - Math.log1p(count) / tallest}H${at + 1}`);
  const limits = /** @type {const} */ (["low", "high"]).map((end) => {
    const name = end === "low" ? "Black" : "White";
    const typed = element("input", { type: "number", step: "any", ariaLabel: `${name} level` });
    /** @param {number} value */
    const show = (value) => {
      typed.value = dragged.value = `${Number(value.toPrecision(5))}`;
    };
    /** @param {number} value */
    const set = (value) => {
      show(value);
      if (Number.isFinite(value)) use({ [end]: value });
    };
    const dragged = slider(name, [least, most, most - least > 200 ? 1 : (most - least) / 200], set);
    dragged.className = "grow";
    typed.onchange = () => set(typed.valueAsNumber);
    show(layer[end] ?? channel[end]);
    return element("label", "row", element("span", "soft", name), dragged, typed);
  });
  return [icon(`M0 1${bars.join("")}V1z`, "histogram", `0 0 ${histogram.length} 1`), ...limits];
}
