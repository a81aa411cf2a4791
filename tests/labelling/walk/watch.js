// Gives the page `arrival` and `sight`, with which the walk waits for it and looks at it.
async (brushRadius) => {
  const states = ["sheet", "proposals", "selection", "project", "drafts"].map((n) => `state/${n}`);
  const names = [...states, "sync/outbox", "canvas/viewport", "tools/strokes"];
  const page = Object.assign({}, ...(await Promise.all(names.map((n) => import(`./${n}.js`)))));
  const stage = document.getElementById("stage");
  const frame = () => new Promise(requestAnimationFrame);
  const until = async (isSo) => {
    for (const end = performance.now() + 120_000; !isSo(); await frame()) {
      if (performance.now() > end) throw new Error(`It never came to ${isSo}`);
    }
  };
  page.brushWidth.value = 2 * brushRadius * page.view.value.scale;

  window.arrival = (key) =>
    until(() => !page.isOpening.value && stage.dataset.shown === key && !page.isProposing.value);

  window.sight = async (side) => {
    await until(() => !page.unsaved.value.length && !page.waiting.value.length);
    for (const place of [stage, document.querySelector("#keypoints .entries")])
      place.dispatchEvent(new PointerEvent("pointerleave"));
    await Promise.resolve();
    await frame();
    const [scale, x, y] = ["scale", "x", "y"].map((n) => page.view.value[n] * devicePixelRatio);
    const length = Math.ceil(side * scale);
    const { data } = stage.getContext("2d").getImageData(Math.round(x), Math.round(y), length, length);
    const middle = (pixel) => Math.floor((pixel + 0.5) * scale);
    const lit = Array.from({ length: side * side }, (_, n) => {
      const at = 4 * (middle(Math.floor(n / side)) * length + middle(n % side));
      return Number(data[at] + data[at + 1] + data[at + 2] > 10);
    });
    return JSON.stringify({
      ...page.marks.value,
      key: page.picture.value.key,
      pending: page.shown.value,
      selected: page.selected.value,
      isBare: !page.inHand.value.length,
      lit: lit.join(""),
    });
  };
};
