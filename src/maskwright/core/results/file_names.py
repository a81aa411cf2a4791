"""The names of the files and folders that `predict` writes in `--out`.

They stand here, apart from the writers and from the readers that know them, so that `--help` needs
neither.
"""

PREDICTIONS, LABELS, OVERLAYS = "predictions.json", "labels", "overlays"
BODY_STACKS, CTC = "bodies", "ctc"
UNCERTAINTY_IMAGES, HEAT_MAPS = "uncertainty", "heatmaps"
