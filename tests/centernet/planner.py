import numpy as np

from centernet.config import Config
from maskwright.planning.objects import ObjectPlanner


class Planner(ObjectPlanner):
    options = ("detections",)

    def architecture(self):
        backbone, neck = self.backbone_and_neck(16, "the toy needs no coarser stage")
        side = round(float(np.median(self.geometry.object_sizes)))
        return Config(
            model=self.model,
            backbone=backbone,
            neck=neck,
            usual_side=self.choices.note("usual side", side, "the median object's"),
            detections=self.detections(),
        )
