// What the server sends and takes, and the shapes that the page's modules share.
// Coordinates are in the image's pixels unless a name says "screen".

type Point = [x: number, y: number];
type Box = [x0: number, y0: number, x1: number, y1: number];
type Task = "masks" | "boxes" | "label_maps";

/** Row `top + i` covers [rows[i][0], rows[i][1]), [rows[i][2], rows[i][3]) and so on. */
type Spans = { top: number; rows: number[][] };
/** As it is stored: runs along the rows of `box`, background first. */
type Mask = { box: Box; runs: number[] };

type Shape = { box: Box; mask?: Mask };
type Item = Shape & {
  id: string;
  class: number;
  origin: "hand" | "sam" | "model" | "imported";
  edited?: boolean;
  round?: number;
  score?: number;
  kind?: "normal" | "difficult" | "crowd" | "dont_care";
};
type Rectangle = { id: string; box: Box };
type Marks = { objects: Item[]; regions: Rectangle[]; rejected: Rectangle[] };
type Labels = Marks & { revision: number };
type Change = { add: Partial<Marks>; remove: string[] };

type LabelClass = { id: number; name: string; colour: string };
type Layer = { channel: number; colour: string; low?: number; high?: number };
type Look = { layers: Layer[]; gamma: number };
type Channel = { least: number; most: number; low: number; high: number; histogram: number[] };
type Picture = {
  key: string;
  plane: number;
  planes: number;
  size: Point;
  is_slide: boolean;
  pixel_type: string;
  channels: Channel[];
  look: Look;
};

type Summary = {
  size: Point;
  state: "untouched" | "started" | "partly" | "finished" | "damaged";
  objects: number;
  split: "train" | "val" | "test" | null;
};
type Round = {
  number: number;
  kept: boolean;
  given: boolean;
  metric: string;
  score: number | null;
  previous_score: number | null;
  training_images: number;
  validation: string[];
  min_score: number;
};
type Link = { title: string; href: string };
type Job = { kind: string; activity: string; share: number; seconds_left: number | null };
type Outcome = { number: number; kind: string; message: string; failed: boolean; links: Link[] };
type Status = {
  id: string;
  name: string;
  task: Task;
  classes: LabelClass[];
  background: number | null;
  class_counts: Record<string, number>;
  version: number;
  listing: number;
  summaries: Record<string, Summary>;
  revision: number | null;
  sam: { state: "loading" | "encoding" | "ready" | "unavailable"; message: string };
  job: Job | null;
  outcome: Outcome | null;
  rounds: Round[];
  model: Round | null;
  model_folder: string | null;
  report: string | null;
  can_widen_validation: boolean;
  suggestion: string | null;
  mistakes: Mistake[];
  formats: string[];
};
type Mistake = { key: string; text: string; at: Point | null };
type Proposals = { round: number; window: Box; objects: Item[] };
type Prompt = { points: Point[]; labels: number[]; box: Box | null };

/** A press, move or release of the pointer. */
type Touch2D = { at: Point; shift: boolean; negative: boolean };
type Tool = {
  name: string;
  key: string;
  title: string;
  icon: string;
  hint: string;
  cursor: string;
  tasks?: Task[];
  down?(touch: Touch2D): void;
  drag?(touch: Touch2D, start: Point): void;
  /** The pointer was released after a drag. */
  drop?(touch: Touch2D, start: Point): void;
  /** The pointer was released where it was pressed. */
  click?(touch: Touch2D): void;
  /** Returns whether the tool had a use for Enter, Escape or Backspace. */
  press?(key: string): boolean;
  /** Forget whatever is half drawn. */
  reset?(): void;
  /** In the image's coordinates; `pixel` is the length of one screen pixel there. */
  draw?(context: CanvasRenderingContext2D, pixel: number, pointer: Point | null): void;
};
