"""How often `check` finds a swapped pair of keypoints, when one is swapped on each object in turn.

python benchmarks/accuracy/swapped_sides.py DATA paw1LH_bot,paw4RH_bot paw2LF_bot,paw3RF_bot
"""

import sys
from dataclasses import replace

import maskwright
from maskwright.datasets.validation.swapped_sides import swapped_sides


def main(data: str, *pairs: str) -> None:
    dataset = maskwright.read_dataset(data)
    assert dataset.skeleton
    before = {*swapped_sides(dataset)}
    print(f"As labelled, {len(before)} of {len(dataset.boxes)} objects are named.")
    for pair in pairs:
        ends = [dataset.skeleton.names.index(name) for name in pair.split(",")]
        rows, found = dataset.keypoints[:, ends, 2].all(1).nonzero()[0], 0
        for row in rows:
            keypoints = dataset.keypoints.copy()
            keypoints[row, ends] = keypoints[row, ends[::-1]]
            found += bool({*swapped_sides(replace(dataset, keypoints=keypoints))} - before)
        print(f"{pair}: {found} of {len(rows)} swaps are found.")


if __name__ == "__main__":
    main(*sys.argv[1:])
