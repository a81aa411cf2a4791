"""TRA and the F1 of divisions on a film of the Cell Tracking Challenge, by `traccuracy`.

    python benchmarks/series/lineages.py MODEL FILM OUT

FILM is a folder such as `01`, with `01_GT/TRA` beside it. The script runs `predict --format ctc`
into OUT, scores that with `traccuracy` (`pip install traccuracy`), and prints our own scorer's
figures beside. With `--every N` it keeps only every Nth frame, and `traccuracy` is left out, since
the truth's list of tracks no longer fits.
"""

import argparse
from pathlib import Path

import maskwright
from maskwright.evaluation.series_truth import TRACK_LIST, label_files, label_planes, read_parents
from maskwright.metrics.series.tracks import TrackScorer


def by_traccuracy(truth, result):
    from traccuracy.loaders import load_ctc_data
    from traccuracy.matchers import CTCMatcher
    from traccuracy.metrics import CTCMetrics, DivisionMetrics

    matched = CTCMatcher().compute_mapping(load_ctc_data(str(truth)), load_ctc_data(str(result)))
    scores = CTCMetrics().compute(matched).results
    # Its division metric refuses a found object that covers two true ones.
    alone = [pair for pair in matched.mapping if len(matched.pred_gt_map[pair[1]]) == 1]
    graphs = load_ctc_data(str(truth)), load_ctc_data(str(result))
    matched = type(matched)(*graphs, alone, {"name": "CTCMatcher"})
    divisions = DivisionMetrics(max_frame_buffer=1).compute(matched).results["Frame Buffer 1"]
    return {name: scores[name] for name in ("TRA", "DET", "LNK")} | {"F1": divisions["Division F1"]}


def main(model, film, out, every):
    truth = film.parent / f"{film.name}_GT" / "TRA"
    maskwright.predict(model, label_files(film)[::every], out=out, format="ctc")
    [result] = (out / "ctc").iterdir()
    images = label_planes(label_files(truth)[::every]), label_planes(label_files(result))
    parents = read_parents(truth / TRACK_LIST), read_parents(result / "res_track.txt")
    scorer = TrackScorer()
    scorer.add(zip(*images, strict=True), *parents)
    print("ours:", {name: round(value, 2) for name, value in scorer.scores().items()})
    if every == 1:
        print(
            "traccuracy:", {n: round(100 * v, 2) for n, v in by_traccuracy(truth, result).items()}
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "film", "out"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--every", type=int, default=1)
    main(**vars(parser.parse_args()))
