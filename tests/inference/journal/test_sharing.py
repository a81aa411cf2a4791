"""Several processes write what one would. Here, all but those of one test are threads."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext

import pytest
import tiny
import torch
from PIL import Image

import maskwright
from maskwright.api.prediction import processes
from maskwright.api.prediction.model import Model
from maskwright.core.errors import MaskwrightError
from maskwright.inference.options import PredictOptions
from maskwright.inference.pipeline.batch_run import BatchRun
from maskwright.inference.pipeline.sharing import crew as crews
from maskwright.inference.pipeline.sharing.crew import Crew
from maskwright.inference.pipeline.sharing.helper import task_of
from maskwright.inference.predictor import Predictor
from maskwright.inference.sources.inputs import find_inputs
from maskwright.models.registry import build_network


def batch(run, **options):
    """Make a run into the folder `out`, and list its inputs."""
    out, options = run.folder.parent / "out", PredictOptions(**options)
    own = BatchRun(run.model._predictor, out, ["csv"], options, None, resume=False)
    return own, find_inputs([run.folder], out)


@pytest.mark.parametrize(
    ("kind", "task"), [("folder", "masks"), ("film", "masks"), ("slide", "label_maps")]
)
def test_two_share_the_passes_and_write_the_files_of_one(kind, task, scene, results):
    run = scene(kind, task, scale=1)
    whole, passes = results(run.predict("whole")), run.network.passes
    options, workers, meeting = {"track": kind == "film", "scale": 1}, [], threading.Barrier(2)

    def on_pass(_):
        workers.append(own := threading.get_ident())
        if workers.count(own) == 1:
            meeting.wait(30)

    @contextmanager
    def summon(journal):
        helper, inputs = batch(run, **options)
        helping.append(pool.submit(helper.assist, inputs, journal.run))
        yield

    run.network.on_pass, helping = on_pass, []
    writer, inputs = batch(run, **options)
    with ThreadPoolExecutor(1) as pool:
        writer.over(inputs, summon)
    assert helping[0].result() is False
    assert results(writer.journal.out) == whole
    assert len(set(workers)) == 2
    assert len(workers) <= passes + 2  # Each may try the scale on its first image.


@pytest.mark.parametrize("is_local", [True, False])
def test_the_work_in_a_dead_process_s_hand_is_done_by_another(
    is_local, scene, results, monkeypatch, caplog
):
    run = scene("folder", style="none")
    monkeypatch.setattr(crews, "_SILENT_SECONDS", 999 if is_local else 0.05)

    def summon(journal):
        dead = Crew(journal)
        dead.name = f"{1 << 30}-{dead.name.partition('-')[2] if is_local else 'elsewhere'}"
        assert dead.claim(task_of(inputs[2], 0))
        return nullcontext()

    writer, inputs = batch(run, style="none")
    writer.over(inputs, summon)
    assert "One of the processes has died" in caplog.text
    assert results(writer.journal.out) == results(run.predict("whole"))


class Store(dict):
    """Stands in for torchrun's."""

    set = dict.__setitem__

    def get(self, key):
        return next(iter(self.values()))


@pytest.fixture
def torchrun(monkeypatch):
    """This process is rank 1 of two. Gives their store."""
    store = Store()
    monkeypatch.setattr(processes, "rendezvous", lambda *_, **__: iter([(store, 1, 2)]))
    for name, value in {"RANK": 1, "WORLD_SIZE": 2, "MASTER_ADDR": "", "MASTER_PORT": ""}.items():
        monkeypatch.setenv(name, str(value))
    return store


def test_a_rank_takes_the_place_of_a_dead_writer(scene, results, torchrun, monkeypatch):
    run = scene("folder", scale=1)
    journal = batch(run, scale=1.0)[0].journal
    (journal.folder / "sections").mkdir(parents=True)
    (Crew(journal).folder / "work").mkdir(parents=True)
    Crew(journal).post("writer", b"1-elsewhere")
    monkeypatch.setattr(crews, "_SILENT_SECONDS", 0.05)
    torchrun["run"] = json.dumps([str(journal.out), journal.run, journal.basis | journal.options])
    out = run.predict("out")
    assert run.network.passes == 6 + 1  # and a trial of the scale
    assert results(out) == results(run.predict("a folder of its own"))


@pytest.mark.parametrize(
    ("changed", "cause"),
    [({1: None}, "Process 0 has stopped"), ({2: {}}, "same command"), ({}, "machines share")],
)
def test_a_rank_that_cannot_help_says_why(changed, cause, scene, torchrun, monkeypatch):
    run = scene("folder")
    journal = batch(run)[0].journal
    message = dict(enumerate([str(journal.out), journal.run, journal.basis | journal.options]))
    torchrun["run"] = json.dumps([*(message | changed).values()])
    monkeypatch.setattr(processes, "_SECONDS_TO_SHOW", 0)
    with pytest.raises(MaskwrightError, match=cause):
        run.predict("out")


@pytest.mark.usefixtures("narrow")
def test_a_second_process_helps_with_a_loaded_model(results, tmp_path, monkeypatch):
    card = tiny.plan_for(tiny.dataset(), **tiny.QUICK, detections=2).card
    model = Model(Predictor(card, build_network(card.architecture, len(card.classes)), tiny.CPU))
    (folder := tmp_path / "in").mkdir()
    for number in range(2):
        Image.fromarray(tiny.scene(number).image).save(folder / f"{number}.png")
    options, threads = {"min_score": 0.01, "scale": 1, "style": "none"}, torch.get_num_threads()
    alone = maskwright.predict(model, folder, out=tmp_path / "alone", **options)
    monkeypatch.setattr(Predictor, "on_tile", None)  # The other process has to do it all.
    monkeypatch.setattr(
        "maskwright.inference.pipeline.sharing.roles.Helper.steps", lambda *_: (_ for _ in ())
    )
    out = maskwright.predict(model, folder, out=tmp_path / "out", devices=2, **options)
    assert results(out) == results(alone)
    assert torch.get_num_threads() == threads
