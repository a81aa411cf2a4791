"""Machines with an NVIDIA GPU that can't be used, as PyTorch and the driver's tool show them."""

import subprocess
from itertools import product

import pytest
import torch
import torchvision

from maskwright.api import doctor as diagnosing
from maskwright.cli.doctor import doctor
from maskwright.core.errors import MaskwrightError
from maskwright.runtime import gpus
from maskwright.runtime.devices import (
    choose_device,
    devices_for,
    is_out_of_memory,
    training_precision,
)

CPU = torch.device("cpu")
BUILD = ["sm_75", "sm_80", "sm_86", "sm_90a"]
OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 12040). Please update"


@pytest.fixture
def machine(monkeypatch, tmp_path):
    real_zeros, opened = torch.zeros, []

    def pretend(
        *,
        cuda="13.0",
        driver="550.54.15",
        vendor="0x10de",
        error="",
        found=(),
        build=BUILD,
        full=(),
    ):
        def ask(*_, **__):
            if not driver:
                raise subprocess.CalledProcessError(9, "nvidia-smi")
            return f"NVIDIA GeForce RTX 3060, {driver}\n"

        def init():
            raise RuntimeError(error)

        def zeros(*shape, device=None, **options):
            if device and device.type == "cuda":
                opened.append(device.index)
                if device.index in full:
                    raise torch.AcceleratorError("CUDA error: out of memory\nSearch for it")
            return real_zeros(*shape, **options)

        (slot := tmp_path / "slot").mkdir()
        (slot / "vendor").write_text(f"{vendor}\n", encoding="ascii")
        (slot / "class").write_text("0x030000\n", encoding="ascii")
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setattr(gpus, "_PCI_DEVICES", tmp_path)
        monkeypatch.setattr(gpus.shutil, "which", lambda name: name)
        monkeypatch.setattr(gpus.subprocess, "check_output", ask)
        monkeypatch.setattr(torch.version, "cuda", cuda)
        monkeypatch.setattr(torchvision, "__version__", "0.26.0+cu130")
        monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: None)
        monkeypatch.setattr(torch, "zeros", zeros)
        for name, stand_in in {
            "is_available": lambda: bool(found),
            "init": init,
            "device_count": lambda: len(found),
            "get_arch_list": lambda: build,
            "get_device_capability": lambda index: found[index],
            "get_device_name": lambda _: "NVIDIA GPU",
        }.items():
            monkeypatch.setattr(torch.cuda, name, stand_in)
        return opened

    return pretend


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"cuda": None}, r"RTX 3060 can't be used: .* without CUDA.*pip uninstall.*pytorch\.org"),
        ({"error": OLD_DRIVER}, r"550\.54\.15, is too old for the CUDA 13\.0.*Update the driver"),
        ({"error": "No CUDA GPUs are available"}, "No CUDA GPUs.*CUDA_VISIBLE_DEVICES"),
        ({"driver": None}, "driver doesn't answer. Install"),
        ({"found": [(6, 1)]}, r"6\.1, is too old .* 7\.5, 8\.0, 8\.6, 9\.0\. .*an older CUDA"),
        ({"found": [(7, 0)]}, r"7\.0, is too old"),
        ({"found": [(8, 7)]}, r"8\.7, is a Jetson's, not one for torch"),
        ({"found": [(12, 0)]}, r"12\.0, is too new .*the newest CUDA"),
    ],
)
def test_an_unusable_gpu_is_explained(machine, caplog, capsys, monkeypatch, fault, message):
    machine(**fault)
    (problem,) = gpus.survey_gpus()[1]
    with pytest.raises(MaskwrightError, match=message):
        choose_device("cuda")
    assert choose_device("cpu") == CPU
    assert not caplog.messages
    assert choose_device(None) == CPU
    assert problem in caplog.messages
    monkeypatch.setattr(diagnosing, "trials", dict)
    assert doctor() == 0
    assert problem in capsys.readouterr().out


def test_a_cpu_only_torchvision_is_explained(machine, monkeypatch):
    machine(found=[(8, 6)])
    monkeypatch.setattr(torchvision, "__version__", "0.26.0+cpu")
    with pytest.raises(MaskwrightError, match=r"torchvision 0\.26\.0\+cpu is CPU-only"):
        choose_device("cuda:0")


@pytest.mark.parametrize(
    ("capability", "build"),
    [((8, 9), BUILD), ((9, 0), BUILD), ((12, 0), [*BUILD, "compute_90"]), ((9, 4), ["gfx942"])],
)
def test_a_gpu_may_be_later_than_the_build(machine, capability, build):
    machine(found=[capability], build=build)
    assert gpus.survey_gpus() == ([0], [])


def test_an_old_gpu_beside_a_good_one_is_passed_over(machine):
    machine(found=[(5, 2), (8, 6)])
    assert choose_device(None) == torch.device("cuda:1")


def test_nothing_is_said_without_an_nvidia_gpu(machine):
    machine(cuda=None, driver=None, vendor="0x8086")
    assert gpus.survey_gpus() == ([], [])


def test_nothing_is_said_of_a_gpu_that_is_hidden_on_purpose(machine, monkeypatch):
    machine(error="No CUDA GPUs are available")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert gpus.survey_gpus() == ([], [])


@pytest.mark.parametrize(
    ("device", "capability", "dtype"),
    [
        ("cuda", (7, 5), torch.float16),
        ("cuda", (8, 0), torch.bfloat16),
        ("cuda:1", (12, 0), torch.bfloat16),
        ("cpu", (9, 0), None),
        ("mps", (9, 0), None),
    ],
)
def test_training_precision(monkeypatch, device, capability, dtype):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    assert training_precision(torch.device(device)) == dtype


def test_a_gpu_that_another_program_has_filled_is_passed_over_or_refused(machine, caplog):
    machine(found=[(8, 6)] * 2, full=[0])
    assert choose_device(None) == torch.device("cuda:1")
    assert "cuda:0 can't be used: CUDA error: out of memory." in caplog.messages
    with pytest.raises(MaskwrightError, match="cuda:0 can't be used: CUDA error: out of memory"):
        choose_device("cuda:0")


def test_ranks_take_the_usable_gpus_from_the_named_one_on_and_open_none(machine):
    opened = machine(found=[(5, 2), (8, 6), (8, 6), (8, 6)])
    for name, expected in ((None, [1, 2]), ("cuda", [1, 2]), ("cuda:2", [2, 3])):
        assert [device.index for device in devices_for(name, 2)] == expected
    with pytest.raises(MaskwrightError, match="only cuda:3 can be used"):
        devices_for("cuda:3", 2)
    with pytest.raises(MaskwrightError, match="too old"):
        devices_for("cuda:0", 2)
    assert devices_for("cpu", 2) == [CPU, CPU]
    assert not opened


@pytest.mark.parametrize("cuda", ["12.6", "13.2"])
def test_machine_code_serves_the_gpus_that_torch_says(monkeypatch, cuda):
    if not hasattr(torch.cuda, "_device_requirement"):
        pytest.skip("this torch has no such table")
    monkeypatch.setattr(torch.version, "cuda", cuda)
    for code, gpu in product([70, 75, 80, 86, 87, 89, 90, 100, 120], repeat=2):
        expected = gpu in torch.cuda._device_requirement(code)
        assert gpus._runs_on("sm", divmod(code, 10), divmod(gpu, 10)) == expected, (code, gpu)


def test_running_out_of_memory_is_known_on_every_device():
    with pytest.raises(RuntimeError) as on_cpu:
        torch.empty(2**60, dtype=torch.uint8)
    on_mps = RuntimeError("MPS backend out of memory (MPS allocated: 9.00 GiB)")
    assert all(map(is_out_of_memory, [on_cpu.value, on_mps, torch.OutOfMemoryError()]))
    assert not is_out_of_memory(RuntimeError("shapes differ"))
