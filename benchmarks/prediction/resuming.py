"""Whether a `predict` that is killed or shared out ends with the files of an unbroken one.

    python benchmarks/prediction/resuming.py MODEL FRAMES [--count 24] [--kills 10]
        [--inputs folder film slide] [--ways killed devices nodes helper-killed writer-killed]

FRAMES is a folder of a film's frames, of which it makes two folders of images, a stack to track,
and a slide of 36 megapixels. It runs the real command, and compares every file that a person sees
with the unbroken run's, byte for byte. The status is 1 if any differs.

    killed          SIGKILL at even steps through the work, each time with --resume after it
    devices         --devices 2
    nodes           two torchrun nodes, over loopback
    helper-killed   --devices 2, with the second process killed while it has work in hand
    writer-killed   two nodes, with the first node killed half-way
"""

import argparse
import os
import random
import socket
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil
import tifffile

from maskwright.core.images import IMAGE_SUFFIXES, read_image

SLIDE_SIDE, JOURNAL = 6000, ".maskwright-journal"
WAYS = ("killed", "devices", "nodes", "helper-killed", "writer-killed")


def make_input(kind: str, frames: np.ndarray, work: Path) -> list[object]:
    """Write one kind of input, and return its words on the command line."""
    if kind == "film":
        tifffile.imwrite(work / "film.tif", frames, imagej=True, metadata={"axes": "TYX"})
        return [work / "film.tif", "--track", "--frame-interval", "30min", "--format", "ctc"]
    if kind == "slide":
        slide = np.full((SLIDE_SIDE, SLIDE_SIDE), np.median(frames[0]), frames.dtype)
        height, width = frames.shape[1:]
        columns = SLIDE_SIDE // width - 1  # The rest stays blank.
        for number, frame in enumerate(frames[: SLIDE_SIDE // height * columns]):
            row, column = divmod(number, columns)
            slide[row * height :, column * width :][:height, :width] = frame
        tifffile.imwrite(work / "slide.tif", slide, tile=(512, 512))
        return [work / "slide.tif", "--format", "csv,geojson"]
    for number, frame in enumerate(frames):
        (folder := work / "images" / f"day{number % 2}").mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(folder / f"{number:03}.tif", frame)
    return [work / "images", "--format", "csv"]


@contextmanager
def running(words: list[object]) -> Iterator[psutil.Popen]:
    """Start Python with these arguments, and leave none of its processes behind."""
    with tempfile.TemporaryFile() as log:
        process = psutil.Popen([sys.executable, *map(str, words)], stderr=log)
        try:
            yield process
        except BaseException:
            log.seek(0)
            print(log.read().decode(errors="replace")[-3000:])
            raise
        finally:
            kill(process)


def kill(process: psutil.Popen) -> None:
    if process.poll() is None:
        for each in [process, *process.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                each.kill()
        process.wait()


def finish(process: psutil.Popen) -> None:
    if process.wait():
        sys.exit("A run has failed.")


def wait_until(has_come: Callable[[], object], process: psutil.Popen) -> None:
    while process.poll() is None:
        with suppress(OSError):  # Files come and go.
            if has_come():
                return
        time.sleep(0.02)
    sys.exit("A run has ended before it could be killed.")


def size_of(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def visible(out: Path) -> dict[str, bytes]:
    named = {file.relative_to(out).as_posix(): file for file in out.rglob("*") if file.is_file()}
    return {name: file.read_bytes() for name, file in named.items() if name[0] != "."}


def run_one_way(way: str, command: list[object], out: Path, whole: int, kills: int) -> None:
    """Predict into `out`. `whole` is the size that the journal's sections will reach."""
    command, journal = [*command, "--out", out], out / JOURNAL

    def has_done(share: float) -> bool:
        return size_of(journal / "sections") >= share * whole

    def has_work_in_hand(process: psutil.Process) -> bool:
        claims = (file.read_bytes() for file in journal.glob("crews/*/work/*"))
        return any(one.startswith(b"%d-" % process.pid) and b"done" not in one for one in claims)

    if way in ("nodes", "writer-killed"):
        with socket.create_server(("127.0.0.1", 0)) as free:
            place = ["--master-addr=127.0.0.1", f"--master-port={free.getsockname()[1]}"]
        torchrun = ["-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1", *place]
        with ExitStack() as stack:
            first, second = (
                stack.enter_context(running([*torchrun, f"--node-rank={rank}", *command]))
                for rank in (0, 1)
            )
            if way == "nodes":
                finish(first), finish(second)
                return
            wait_until(lambda: has_done(0.5), first)
            workers = second.children()  # torchrun itself goes on to wait for the dead node.
            kill(first)
            psutil.wait_procs(workers)
    elif way in ("devices", "helper-killed"):
        with running([*command, "--devices", 2]) as process:
            if way == "helper-killed":
                wait_until(lambda: any(map(has_work_in_hand, process.children())), process)
                process.children()[0].kill()
            finish(process)
    else:
        for number in range(1, kills + 1):
            start, share = time.time(), 0.97 * number / kills
            with running([*command, "--resume"]) as process:
                wait_until(lambda t=start: (journal / "inputs.json").stat().st_mtime > t, process)
                wait_until(lambda share=share: has_done(share), process)
                time.sleep(random.uniform(0, 0.1))
                wait_until(lambda: True, process)
        with running([*command, "--resume"]) as process:
            finish(process)


def timed(command: list[object]) -> float:
    """Run a command, and return its processor seconds."""
    before = sum(os.times()[2:4])
    with running(command) as process:
        finish(process)
    return sum(os.times()[2:4]) - before


def main() -> bool:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("frames", type=Path)
    parser.add_argument("--count", type=int, default=24)
    parser.add_argument("--kills", type=int, default=10)
    parser.add_argument("--inputs", nargs="+", default=["folder", "film", "slide"])
    parser.add_argument("--ways", nargs="*", choices=WAYS, default=WAYS)
    parser.add_argument("--keep", type=Path, help="an empty folder for the inputs and results")
    args, all_equal = parser.parse_args(), True
    files = sorted(f for f in args.frames.iterdir() if f.suffix.lower() in IMAGE_SUFFIXES)
    frames = np.stack([read_image(file)[..., 0] for file in files[: args.count]])
    with tempfile.TemporaryDirectory() as scratch:
        work = args.keep or Path(scratch)
        for kind in args.inputs:
            command = ["-m", "maskwright", "predict", args.model, *make_input(kind, frames, work)]
            seconds = timed([*command, "--out", out := work / f"{kind}-unbroken"])
            wanted, whole = visible(out), size_of(out / JOURNAL / "sections")
            again = timed([*command, "--out", out, "--resume"])
            print(
                f"{kind}: {seconds:.1f} processor s, and {again:.1f} to resume once finished; "
                f"{sum(map(len, wanted.values())) / 1e6:.1f} MB of results in {len(wanted)} files, "
                f"and {whole / 1e6:.2f} MB of journal"
            )
            for way in ("unbroken", *args.ways):
                if way != "unbroken":
                    run_one_way(way, command, work / f"{kind}-{way}", whole, args.kills)
                got = visible(work / f"{kind}-{way}")
                differing = [name for name in wanted | got if wanted.get(name) != got.get(name)]
                all_equal &= not differing
                label = "resumed once finished" if way == "unbroken" else way
                print(
                    f"  {label}: {f'DIFFERS in {differing[:5]}' if differing else 'equal'}",
                    flush=True,
                )
    return all_equal


if __name__ == "__main__":
    sys.exit(not main())
