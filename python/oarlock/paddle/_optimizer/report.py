"""What optimising a model did, and what the check measured."""

import dataclasses
from collections import Counter


@dataclasses.dataclass
class Report:
    """Its text is what `oarlock optimize` prints."""

    # How many of each kind.
    replacements: Counter[str] = dataclasses.field(default_factory=Counter)
    rewordings: Counter[str] = dataclasses.field(default_factory=Counter)
    # By kind and reason.
    left_alone: Counter[tuple[str, str]] = dataclasses.field(default_factory=Counter)
    # The largest difference in an output, over its largest value. None if the model was not checked.
    error: float | None = None
    # The same for the original in the default predictor, and for rounding its weights to int8.
    error_before: float | None = None
    error_of_rounding: float | None = None
    # For one run. The original has none in the default predictor if that cannot run it.
    seconds: float | None = None
    seconds_before: float | None = None
    seconds_without_onednn: float | None = None
    # What was checked, and on how many threads.
    inputs: str = ""
    threads: int = 0
    notes: list[str] = dataclasses.field(default_factory=list)

    def replaced(self, kind: str) -> None:
        self.replacements[kind] += 1

    def reworded(self, kind: str) -> None:
        self.rewordings[kind] += 1

    def left(self, kind: str, reason: str) -> None:
        self.left_alone[kind, reason] += 1

    def __str__(self) -> str:
        left = Counter({f"{kind}: {reason}": count for (kind, reason), count in self.left_alone.items()})
        lines = [] if self.replacements else ["Nothing to gain: this model has no pattern that Oarlock runs faster."]
        for title, counts in (
            ("Replaced", self.replacements),
            ("Reworded, as the default CPU predictor would get it wrong", self.rewordings),
            ("Left to Paddle", left),
        ):
            lines += [f"{title}:", *(f"{count:6}  {kind}" for kind, count in counts.most_common())] if counts else []
        return "\n".join([*lines, *self._measurements(), *self.notes])

    def _measurements(self) -> list[str]:
        if self.error is None:
            return ["The new model was not checked."]

        def row(name: str, seconds: float | None, error: float | None) -> str:
            if seconds is None:
                return f"  {name:30}{'fails':>13}"
            return f"  {name:30}{seconds * 1e3:10.1f} ms" + ("" if error is None else f"   error {error:.1e}")

        lines = [
            f"Checked on {self.inputs}, on {self.threads} CPU thread{'s' * (self.threads > 1)}:",
            row("before, without oneDNN", self.seconds_without_onednn, None),
            row("before, default predictor", self.seconds_before, self.error_before),
            row("after", self.seconds, self.error),
        ]
        if self.error_of_rounding is not None:
            lines.append(
                f"  That error is beside the same int8 weights, whose rounding adds {self.error_of_rounding:.1e}."
            )
        return lines
