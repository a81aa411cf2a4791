// What the server sends and takes, and the shapes that the page's modules share.
// Coordinates are in the image's pixels unless a name says "screen".

type Point = [x: number, y: number];
type Box = [x0: number, y0: number, x1: number, y1: number];
/** The kind of shape that objects have. Masks and boxes may have keypoints too. */
type Task = "masks" | "boxes" | "label_maps";

/** Row `top + i` covers [rows[i][0], rows[i][1]), [rows[i][2], rows[i][3]) and so on. */
type Spans = { top: number; rows: number[][] };
/** As it is stored: runs along the rows of `box`, background first. */
type Mask = { box: Box; runs: number[] };

/** A point that is labelled. Its id is that of its definition. */
type Keypoint = { id: number; at: Point; hidden?: boolean };
type PointDefinition = { id: number; name: string; colour: string; classes?: number[] };
type Skeleton = { points: PointDefinition[]; edges: [number, number][] };

type Shape = { box: Box; mask?: Mask; points?: Keypoint[] };
type Item = Shape & {
  id: string;
  class: number;
  origin: "hand" | "sam" | "model" | "imported" | "copied";
  edited?: boolean;
  round?: number;
  score?: number;
  kind?: "normal" | "difficult" | "crowd" | "dont_care";
  /** The id of the proposal that it came from. A proposal has its own. */
  proposal?: string;
};
type Rectangle = { id: string; box: Box };
type Marks = {
  objects: Item[];
  regions: Rectangle[];
  rejected: Rectangle[];
  accepted: Rectangle[];
};
type Labels = Omit<Marks, "accepted"> & { accepted?: Rectangle[]; revision: number };
type Change = { id?: string; add: Partial<Marks>; remove: string[] };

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
  classes: (number | null)[];
  /** How many its file has. */
  planes: number;
  is_presumed_empty: boolean;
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
type Export = { name: string; made: number; message: string; links: Link[] };
type Status = {
  id: string;
  name: string;
  task: Task | "keypoints" | "masks_and_keypoints";
  skeleton: Skeleton;
  boxes_from_points: boolean;
  classes: LabelClass[];
  background: number | null;
  class_counts: Record<string, number>;
  pixel_size: { text: string; area: number | null; unit: string | null } | null;
  quick: boolean;
  min_score: number | null;
  version: number;
  listing: number;
  summaries: Record<string, Summary>;
  revision: number | null;
  sam: { state: "loading" | "encoding" | "ready" | "unavailable"; message: string };
  job: Job | null;
  outcome: Outcome | null;
  outcomes: Record<string, Outcome | undefined>;
  rounds: Round[];
  model: Round | null;
  proposer: string | null;
  model_folder: string | null;
  report: string | null;
  can_widen_validation: boolean;
  suggestion: string | null;
  mistakes: Mistake[];
  checking: { done: number; total: number; failed: number };
  formats: string[];
};
type Mistake = {
  key: string;
  text: string;
  at: Point;
  box: Box;
  predicted: number;
  labelled: number | null;
};
type Proposals = {
  round: number;
  proposer: string;
  window: Box;
  objects: Item[];
  warning: string;
  /** A label map's total in counts.csv. */
  regions: number | null;
};
type Prompt = { points: Point[]; labels: number[]; box: Box | null };

/** A line of the help, with the keys that do it. `label` is shown in the place of their names. */
type KeyRow = { does: string; keys?: Record<string, (() => unknown) | undefined>; label?: string };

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
  /** The second click of a double click, which most tools pass over. */
  secondClick?(touch: Touch2D): void;
  /** Only the tools that point at objects have this. */
  cursorAt?(at: Point): string | undefined;
  /** The press has ended, or was called off. */
  reset?(): void;
  /** In the image's coordinates; `pixel` is the length of one screen pixel there. */
  draw?(context: CanvasRenderingContext2D, pixel: number, pointer: Point | null): void;
};
