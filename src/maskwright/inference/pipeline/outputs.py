"""Measuring results and feeding them to the writers, wherever they come from."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name

from maskwright.core import events
from maskwright.core.errors import MaskwrightError, WriteError
from maskwright.core.files import uninterrupted, writing_to
from maskwright.core.labels.tasks import TASKS
from maskwright.inference.journal.journal import Journal
from maskwright.inference.options import PredictOptions
from maskwright.inference.pipeline.tally import Tally
from maskwright.inference.sources.arranging import Arrangement, in_groups
from maskwright.inference.sources.inputs import Input
from maskwright.inference.tasks import HANDLING
from maskwright.inference.writers.registry import (
    BODIES,
    EVERY_FORMAT,
    GROUPS,
    POSE_TABLES,
    TRACKS,
    UNCERTAINTY,
    choose_formats,
)
from maskwright.inference.writers.result import ClassCard, Job, Result, Write
from maskwright.inference.writers.results_folder import ResultsFolder
from maskwright.models.model_file import ModelCard
from maskwright.runtime.devices import refusing_when_full

logger = logging.getLogger(__name__)

ResultsOf = Callable[[Input], AbstractContextManager[Iterable[Result]]]
"""Opens an input. It is called once for each, in their order."""


class Outputs:
    """Writes results to the folder `out`: the standard files, and those of the named `formats`.

    Args:
        model: the one that predicts. None where the results are a dataset's own labels.
        journal: is told of the progress.
    """

    def __init__(
        self,
        card: ClassCard,
        out: Path,
        formats: Sequence[str],
        options: PredictOptions,
        model: ModelCard | None = None,
        journal: Journal | None = None,
    ) -> None:
        task, self._journal = TASKS[card.task], journal
        self.tally = Tally() if model and model.verdict else None
        formats = [*formats, "csv"] if self.tally else formats
        selects = options.min_area is not None or options.exclude_edges
        sums_up = options.track or options.volume or options.group_by is not None
        if sums_up or selects or options.pixel_size not in (None, "none"):
            formats = [*formats, "csv"]
        self.formats = choose_formats(formats, task)
        self._chosen = len(self.formats)
        self.formats += [TRACKS] * options.track
        self.formats += [POSE_TABLES] * (options.track and task in POSE_TABLES.tasks)
        if options.uncertainty and task not in UNCERTAINTY.tasks:
            raise MaskwrightError(
                f"--uncertainty is for label maps, and this model predicts {task.noun}. "
                "Each of those has its score in predictions.json."
            )
        self.formats += [UNCERTAINTY] * options.uncertainty
        own_formats = model.architecture.output_formats if model else ()
        self.formats += [format for format in EVERY_FORMAT if format.name in own_formats]
        self.measurer = None
        if any(format.measured for format in self.formats):
            # Imported late, since it imports SciPy and scikit-image.
            from maskwright.inference.pipeline.measuring import RunMeasurer

            self.measurer = RunMeasurer(card, options)
        self.job = Job(
            out=out,
            destination=out,
            card=card,
            options=options,
            notes=self.measurer.notes if self.measurer else (),
            threshold=options.min_score or (model.min_score if model else 0.5),
            pictures=journal.pictures if journal else None,
        )

    @property
    def need_whole_images(self) -> bool:
        """Whether a slide must be decoded as one image, since a format can't take it in bands."""
        return not all(format.measured for format in self.formats)

    def arranged(self, inputs: Sequence[Input], channels: Sequence[int] | None) -> list[Input]:
        """Sort the inputs into films, volumes and groups, and add the formats that those need."""
        options, self.job = self.job.options, replace(self.job, channels=channels)
        if not (self.measurer and any(format.name == "csv" for format in self.formats)):
            return list(inputs)
        if options.track or options.volume:
            arrangement = Arrangement(inputs, options, channels)
            inputs = arrangement.inputs
            self.measurer.notes += arrangement.notes
        inputs = in_groups(inputs, options.group_by)
        # Writers close in reverse order, and each of these reports to those before it.
        self.formats[self._chosen : self._chosen] = [GROUPS] * any(input.group for input in inputs)
        self.formats += [BODIES] * any(series.slices for input in inputs for series in input.series)
        return inputs

    def write(self, inputs: Sequence[Input], results_of: ResultsOf) -> int:
        """Write the results of every input, and return how many inputs could be used.

        Each of the others gets a warning. If none could be used, it raises.
        """
        return self.write_from(inputs, nullcontext(results_of))

    def write_from(
        self, inputs: Sequence[Input], answering: AbstractContextManager[ResultsOf]
    ) -> int:
        """Write as `write` does. `answering` is entered once the folder is this run's own."""
        folder = ResultsFolder(self.job.out, self.formats, self._journal)
        with (
            folder.claimed(inputs) as out,
            answering as results_of,
            self._writing(folder, out) as write_now,
            self._tracking(write_now) as write,
        ):
            each = events.track(inputs, "Predicting", len(inputs))
            if not (done := sum(self._write_one(input, results_of, write) for input in each)):
                noun = "files" if any(input.is_video for input in inputs) else "images"
                raise MaskwrightError(f"None of the {noun} could be used, for the reasons above.")
        return done

    def _write_one(self, input: Input, results_of: ResultsOf, write: Write) -> bool:
        fate = "It is left out."
        too_large = f"{input.path} doesn't fit in memory. Close other programs, and add --resume."
        try:
            with refusing_when_full(too_large), results_of(input) as results:
                measure = self.measurer.for_one_input() if self.measurer else None
                for result in results:
                    measured = measure(result) if measure else result
                    with uninterrupted():
                        write(measured)
                    fate = "Its results end there, and are not complete."
        except WriteError:
            raise
        except MaskwrightError as error:
            logger.warning("%s %s", error, fate)
            return False
        return True

    @contextmanager
    def _tracking(self, write: Write) -> Iterator[Write]:
        """Yield a function that writes results with their tracks, a few frames behind."""
        if not self.job.options.track:
            yield write
            return
        from maskwright.inference.pipeline.following import Following  # It imports SciPy.

        def write_all(results: Iterable[Result]) -> None:
            for result in results:
                write(result)

        following = Following()
        try:
            yield lambda result: write_all(following.add(result))
        except KeyboardInterrupt:
            with uninterrupted():
                write_all(following.finish())
            raise
        with uninterrupted():
            write_all(following.finish())

    @contextmanager
    def _writing(self, folder: ResultsFolder, out: Path) -> Iterator[Write]:
        """Open the writers of the standard files and of the formats, and yield one function that
        feeds them all."""
        writers = list[Write]()
        with writing_to(out), ExitStack() as stack:
            job = replace(self.job, out=out, formats=[format.name for format in self.formats])
            named = [(out / f.names[0], writer) for f in self.formats for writer in f.writers]
            named += [(out, HANDLING[job.card.task].writer), (out, "pictures:overlays")]
            for name, place in {name: place for place, name in named}.items():  # each once
                output = resolve_name(f"maskwright.inference.writers.{name}")
                writers.append(writing_to(place)(stack.enter_context(output(job))))

            def write(result: Result) -> None:
                result = self.tally.judged(result) if self.tally else result
                for writer in writers:
                    writer(result)
                folder.note_written(result.name)

            yield write
