"""The `predict` loop: over images, videos, stacks and slides, writing each result as it comes."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import asdict
from pathlib import Path

from maskwright.inference.adaptation.adapter import Adapter
from maskwright.inference.adaptation.wording import WarningLog
from maskwright.inference.journal.fingerprints import model_fingerprint
from maskwright.inference.journal.journal import Journal
from maskwright.inference.journal.sections import Run
from maskwright.inference.options import PredictOptions
from maskwright.inference.pipeline.answering import Answerer, Setup
from maskwright.inference.pipeline.outputs import Outputs, ResultsOf
from maskwright.inference.pipeline.sharing.crew import Crew
from maskwright.inference.predictor import FLOAT32_VARIABLE, Predictor
from maskwright.inference.sources.inputs import Input
from maskwright.inference.streams import ONE_STREAM, Streams, streams_for
from maskwright.inference.writers.result import Result
from maskwright.runtime.blas import one_blas_thread
from maskwright.runtime.memory import keeping_freed_memory

Summon = Callable[[Journal], AbstractContextManager[object]]
"""Has other processes help with the journal's run, during the block."""


class BatchRun:
    """One `predict` command: reads each input, predicts, and hands the results to `Outputs`.

    Args:
        formats: the names of the formats to write besides the standard files.
        channels: those of the files that the model reads.
        adapter: chooses each image's scale and exposure. Default: one made from the options.
        resume: whether to take up the journal in `out`. With None, the run keeps no journal.
    """

    def __init__(
        self,
        predictor: Predictor,
        out: Path,
        formats: Sequence[str],
        options: PredictOptions,
        channels: Sequence[int] | None,
        adapter: Adapter | None = None,
        *,
        resume: bool | None = None,
    ) -> None:
        card, self._adapter, self.journal = predictor.card, adapter, None
        if resume is not None:
            basis = {
                "another model (or --quick)": model_fingerprint(card, predictor.network),
                "other --channels": str(channels and [*channels]),
                f"another {FLOAT32_VARIABLE}": str(os.environ.get(FLOAT32_VARIABLE) == "1"),
            }
            every = asdict(options) | {"format": sorted(formats)}
            self.journal = Journal(out, basis, every, resume=resume)
        self.outputs = Outputs(card, out, formats, options, card, self.journal)
        self.warnings, self.has_begun = WarningLog(), False
        self.is_counted = any(format.name == "csv" for format in self.outputs.formats)
        whole = self.outputs.need_whole_images
        self._setup = Setup(predictor, options, channels, whole, self.is_counted, self.journal)

    def over(self, inputs: Sequence[Input], summon: Summon | None = None) -> int:
        """Predict on the inputs and write the results. Returns how many could be used."""
        inputs = self.outputs.arranged(inputs, self._setup.channels)
        return self.outputs.write_from(inputs, self._answering(inputs, summon))

    def assist(self, inputs: Sequence[Input], run: Run) -> bool:
        """Help the process that writes this run, as `sharing.roles.assist` does."""
        from maskwright.inference.pipeline.sharing.roles import assist  # It imports SciPy.

        assert self.journal
        self.journal.run = run
        inputs = self.outputs.arranged(inputs, self._setup.channels)
        with self._streams() as streams:
            return assist(self._setup, streams, Crew(self.journal), self.outputs, inputs)

    @contextmanager
    def _answering(self, inputs: Sequence[Input], summon: Summon | None) -> Iterator[ResultsOf]:
        with self._streams() as streams, ExitStack() as stack:
            if crew := self.journal and Crew(self.journal):
                crew.dismiss_earlier()
            if crew and self.journal and summon:
                from maskwright.inference.pipeline.sharing.roles import Writer  # It imports SciPy.

                stack.enter_context(crew.leading())
                stack.enter_context(summon(self.journal))
                answerer: Answerer = Writer(self._setup, streams, crew, self.outputs, inputs)
            else:
                answerer = Answerer(self._setup, streams, self._adapter)
            each = stack.enter_context(closing(answerer)).each(inputs, len(inputs))
            self.has_begun = True
            yield lambda _: self._watched(next(each)[1])

    @contextmanager
    def _streams(self) -> Iterator[Streams]:
        predictor = self._setup.predictor
        with keeping_freed_memory(), one_blas_thread():
            # Monte Carlo dropout changes the network's mode, so it needs the network to itself.
            if self._setup.options.uncertainty:
                yield ONE_STREAM
                return
            with streams_for(predictor.card, predictor.network, predictor.device) as streams:
                yield streams

    @contextmanager
    def _watched(
        self, opened: AbstractContextManager[Iterable[Result]]
    ) -> Iterator[Iterable[Result]]:
        """Pass on an input's results, and log the warning of each image, frame and slide."""

        def logged(result: Result) -> Result:
            if result.is_last:
                frame = f", frame {result.frame.number}" if result.frame else ""
                self.warnings.add(f"{result.source.path}{frame}", result.warning)
            return result

        with opened as results:
            yield map(logged, results)
