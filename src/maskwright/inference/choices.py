"""What `predict` can be asked for. It is apart from the work, so that `--help` needs no torch."""

from typing import Literal

Format = Literal["coco", "voc", "yolo", "labelme", "instance-png", "label-maps", "kaggle", "csv"]
Style = Literal["overlay", "splash"]
