"""The stages of check.py. Each yields its findings by name, and fails by raising."""

import gc
import itertools
import json
import logging
import math
import os
import sys
import traceback
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from unittest import mock

import numpy as np
import race
import torch
from PIL import Image
from sizes import GPU, REHEARSAL, Findings, Setup
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.optim.optimizer import register_optimizer_step_post_hook

import maskwright
from maskwright.api.demo_scenes import write_scenes
from maskwright.core.options.model_table import MODELS
from maskwright.ops.backends import TRITON_VARIABLE, objection_to_triton
from maskwright.runtime.devices import choose_device
from maskwright.training.engine.train_step import TrainStep

TESTS = Path(__file__).resolve().parents[2] / "tests"
UNPOOLING = ("segnet", "deconvnet")
VARIANTS = {name: {"model": name} for name in MODELS if not MODELS[name].is_fitted} | {
    "mask-rcnn, fast": {"model": "mask-rcnn", "preset": "fast"},
    "mask-rcnn, deformable": {"model": "mask-rcnn", "deformable": "v2", "pooler": "deformable"},
    "faster-rcnn, classic": {
        "model": "faster-rcnn",
        "neck": "none",
        "pooler": "pool",
        "ohem": True,
    },
    "rfcn, deformable": {"model": "rfcn", "deformable": "v1", "pooler": "deformable"},
}


def doctor(setup: Setup) -> Findings:
    diagnosis = maskwright.doctor()
    yield "diagnosis", asdict(diagnosis)
    assert diagnosis.ok, "an operator disagrees with its reference"
    assert any(d.name.startswith(setup.device) for d in diagnosis.devices), "no GPU is usable"


def kernels(setup: Setup) -> Findings:
    import pytest

    outcomes: dict[str, list[str]] = {"passed": [], "skipped": [], "failed": []}

    class Recorder:
        def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
            if report.when == "call" or not report.passed:
                outcomes[report.outcome].append(report.head_line or report.nodeid)

    os.environ["MASKWRIGHT_TEST_GPU"] = "1"
    options = ["-q", "--tb=short", "-p", "no:cacheprovider"]
    # Of the later files, only what needs a GPU: the rest would compile the CPU's kernels.
    files = "ops/triton_cases", "ops/test_mixed_precision", "training/engine/test_static_steps"
    tests = [str(TESTS / f"{file}.py") for file in files]
    status = pytest.main([*options, *tests, "-k", "triton_cases or the_gpu"], [Recorder()])
    yield from (outcomes | {"passed": len(outcomes["passed"])}).items()
    assert status == 0, "a test failed"


def models(setup: Setup) -> Findings:
    """Train every model from scratch for a few steps, and predict with it."""
    folder, failed = setup.work / "shapes", []
    write_scenes(folder, 8, seed=0)
    pictures = [np.array(Image.open(path)) for path in sorted(folder.glob("images/*"))]
    label_maps = [maskwright.Sample(p, label_map=np.int16(p.max(2) > 100)) for p in pictures]
    poses = [
        maskwright.Sample(picture, maskwright.Instances(keypoints=boxes.reshape(-1, 2, 2)))
        for sample in maskwright.read_dataset(folder)
        for picture, boxes in [(sample.read_image(), sample.instances.boxes)]
    ]
    for number, (name, options) in enumerate(VARIANTS.items()):
        if not setup.on_gpu and name != "segnet-basic":
            options = options | {"backbone": "vgg11_bn" if name in UNPOOLING else "test_resnet"}
        task, run = MODELS[options["model"]].task, f"model-{number}"
        is_dense = task == "label_maps"
        try:
            lines = setup.train(
                {"label_maps": label_maps, "keypoints": poses}.get(task, folder),
                run,
                classes=["ground", "shape"] if is_dense else None,
                steps=setup.few_steps,
                batch_size=2,
                image_size=setup.small_side,
                backbone_weights="none",
                **options,
            )
            maskwright.load(setup.work / run, device=setup.device).predict(pictures[0])
            yield name, [line["loss"] for line in lines]
        except Exception:
            failed.append(name)
            yield name, traceback.format_exc().splitlines()
    assert not failed, f"these failed: {failed}"


def demo(setup: Setup) -> Findings:
    scores = maskwright.demo(out=setup.work / "demo", minutes=setup.demo_minutes)
    yield "scores", scores.overall
    assert math.isfinite(scores.overall[scores.headline])
    assert any((setup.work / "demo" / "predictions" / "overlays").iterdir())


def out_of_memory(setup: Setup) -> Findings:
    """Once training is under way, take away memory that its next step needs."""
    warnings: list[str] = []
    logging.getLogger("maskwright").addHandler(handler := logging.Handler(logging.WARNING))
    handler.emit = lambda record: warnings.append(record.getMessage())
    steps, squeeze = itertools.count(1), _cap_memory if setup.on_gpu else _pretend_memory_is_out

    def after_step(*_: object) -> None:
        step = next(steps)
        if step == 1 and setup.on_gpu:  # whose peak includes cuDNN's trials
            torch.cuda.reset_peak_memory_stats()
        if step == 3:
            squeeze()

    register_optimizer_step_post_hook(after_step)
    lines = race.train(setup, "out-of-memory", max(setup.batches), steps=8)
    yield "warnings", warnings
    yield "losses", [line["loss"] for line in lines]
    assert any("become short" in warning for warning in warnings), "memory never ran out"
    assert lines[-1]["step"] == 8, "training didn't go on"
    if setup.on_gpu:
        yield "failed_allocations", torch.cuda.memory_stats()["num_ooms"]


def _cap_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()
    held, peak = torch.cuda.memory_allocated(), torch.cuda.max_memory_allocated()
    cap = held + 0.7 * (peak - held)
    torch.cuda.set_per_process_memory_fraction(cap / torch.cuda.mem_get_info()[1])


def _pretend_memory_is_out() -> None:
    def fail_once(*_: object) -> None:
        hook.remove()
        raise torch.OutOfMemoryError

    hook = register_module_forward_pre_hook(fail_once)


def with_triton(setup: Setup) -> Findings:
    with mock.patch.object(TrainStep, "can_capture", return_value=False):
        yield from with_graphs(setup, "triton")


def with_graphs(setup: Setup, name: str = "graphs") -> Findings:
    os.environ[TRITON_VARIABLE] = "1"
    if setup.on_gpu:  # Otherwise the default kernels would be timed again.
        assert not (objection := objection_to_triton(torch.device("cuda"))), objection
    yield from race.time_maskwright(setup, name)


STAGES: dict[str, Callable[[Setup], Findings]] = {
    "doctor": doctor,
    "kernels": kernels,
    "models": models,
    "demo": demo,
    "scenes": race.prepare,
    "out_of_memory": out_of_memory,
    "torchvision": race.time_torchvision,
    "maskwright": lambda setup: race.time_maskwright(setup, "default"),
    "maskwright_triton": with_triton,
    "maskwright_graphs": with_graphs,
}


def main(name: str, work: Path, mode: str) -> None:
    logging.basicConfig(format="%(message)s")
    logging.getLogger("maskwright").setLevel(logging.INFO)
    setup = replace({"gpu": GPU, "rehearsal": REHEARSAL}[mode], work=work)
    if name != "doctor":
        choose_device(setup.device)
    findings = {}
    for key, value in STAGES[name](setup):
        findings[key] = value
        (work / f"{name}.json").write_text(json.dumps(findings), "utf-8")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), sys.argv[3])
