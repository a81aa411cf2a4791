"""Giving each image of a run its verdict, and counting the verdicts."""

from collections import Counter
from dataclasses import replace

from maskwright.core.results.verdicts import VERDICTS, Verdict, verdict_of
from maskwright.inference.writers.result import Result


class Tally:
    """Gives measured results their verdicts, in the order that they are written."""

    def __init__(self) -> None:
        self.counts = Counter[Verdict]()
        self._defective: str | None = None

    def judged(self, result: Result) -> Result:
        """Add the verdict to an image's last result. A slide comes in several."""
        if len(result.table.objects):
            self._defective = result.name
        if not result.is_last:
            return result
        verdict = verdict_of(self._defective == result.name, result.warning)
        self._defective = None
        self.counts[verdict] += 1
        return replace(result, verdict=verdict)

    def __str__(self) -> str:
        return f"Verdicts: {', '.join(f'{self.counts[each]:,} {each}' for each in VERDICTS)}."
