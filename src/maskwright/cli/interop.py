"""The commands `import` and `export`."""

from pathlib import Path

import maskwright


def import_weights(
    file: Path,
    /,
    *,
    out: Path,
    classes: list[str] | None = None,
    keypoints: list[str] | None = None,
    config: Path | None = None,
    lift_limits: bool = False,
    min_size: int = 800,
    max_size: int = 1333,
    norm_eps: float | None = None,
) -> None:
    """Turn matterport's, detectron2's or torchvision's weights into a model.

    Args:
        file: An .h5, .pth, .pkl or .safetensors file. No code in it is run.
        out: The .safetensors file to write.
        classes: The names of labels 1, 2 and so on, as a,b,c or a file of them.
        keypoints: The names of a Keypoint R-CNN's points, likewise.
        config: The text that matterport's config.display() prints, or detectron2's config.yaml.
        lift_limits: Let a crowded image have more objects than the original's limits allow.
        min_size: The min_size that torchvision's model was built with.
        max_size: Its max_size.
        norm_eps: The epsilon of the backbone's batch norm. Default: 0 for torchvision's COCO
            weights of v1, else 1e-5.
    """
    maskwright.import_weights(
        file,
        out=out,
        classes=classes,
        keypoints=keypoints,
        config=config,
        lift_limits=lift_limits,
        min_size=min_size,
        max_size=max_size,
        norm_eps=norm_eps,
    )


def export(
    model: Path,
    /,
    *,
    out: Path,
    image: Path | None = None,
    detections: int | None = None,
    scale: float | None = None,
    min_score: float | None = None,
) -> None:
    """Write a model as ONNX, and check it against the model.

    Args:
        model: A run folder or a model file.
        out: The .onnx file to write.
        image: One of your images, to check on. Default: a drawn scene.
        detections: The most objects in one image. Default: the model's own limit.
        scale: The graph's images will have objects this many times as large as in training, in a
            field of any size. Default: they are sized as the training images were.
        min_score: The threshold of the graph's verdict. Default: the model's own.
    """
    maskwright.export(
        model, out=out, image=image, detections=detections, scale=scale, min_score=min_score
    )
