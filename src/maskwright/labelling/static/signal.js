/** Values that tell whoever read them when they change. */

/** @type {(() => void) | null} */
let reader = null;

/** @template T */
export class Signal {
  /** @type {Set<() => void>} */
  #readers = new Set();
  #value;

  /** @param {T} value */
  constructor(value) {
    this.#value = value;
  }

  get value() {
    if (reader) this.#readers.add(reader);
    return this.#value;
  }

  set value(value) {
    if (value === this.#value) return;
    this.#value = value;
    const readers = [...this.#readers];
    this.#readers.clear();
    for (const tell of readers) tell();
  }

  /** @param {T} value */
  set(value) {
    this.value = value;
  }

  /** Leaves an equal value as it is, so that polling redraws nothing. @param {T} value */
  update(value) {
    if (JSON.stringify(value) !== JSON.stringify(this.#value)) this.value = value;
  }
}

/** @template T @param {(() => void) | null} tell @param {() => T} read */
function reading(tell, read) {
  const outer = reader;
  reader = tell;
  try {
    return read();
  } finally {
    reader = outer;
  }
}

/** @template T @param {() => T} read */
export const untracked = (read) => reading(null, read);

/** Run now, and again soon after any signal that it read has changed. @param {() => unknown} work */
export function effect(work) {
  let due = false;
  const schedule = () => {
    if (!due) queueMicrotask(run);
    due = true;
  };
  const run = () => {
    due = false;
    reading(schedule, work);
  };
  run();
}

/** A value that is worked out from signals, when it is next read. @template T @param {() => T} work */
export function computed(work) {
  const changes = new Signal({});
  /** @type {{value: T} | null} */
  let known = null;
  const forget = () => {
    known = null;
    changes.value = {};
  };
  return {
    get value() {
      void changes.value;
      known ??= { value: reading(forget, work) };
      return known.value;
    },
  };
}

/** A signal that this browser keeps between visits. @template T @param {string} name @param {T} first */
export function remembered(name, first) {
  /** @type {Signal<T>} */
  const signal = new Signal(JSON.parse(localStorage.getItem(name) ?? "null") ?? first);
  effect(() => store(name, signal.value));
  return signal;
}

/** The browser's storage is a convenience, which may be full. @param {string} name @param {unknown} value */
export function store(name, value) {
  try {
    localStorage.setItem(name, JSON.stringify(value));
  } catch (error) {
    console.warn(error);
  }
}
