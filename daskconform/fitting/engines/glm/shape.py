"""How the size of a GLM problem decides whether it is solved here, and how its work is divided."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from daskconform.data.table import Table
from daskconform.fitting.spec import PANEL, FitSpec
from daskconform.runtime.costs import Cost, Requirement
from daskconform.runtime.resources import Resources

MAX_COEFFICIENTS = 2500
_ALWAYS_QUICKER = 256  # coefficients; with more, Newton's method repays its Hessians only on many rows
_EASILY_REFITTED = 2**24  # values
_FEW_VALUES = 2**20  # rows of so many values are solved within one task
_SAMPLE_VALUES = 2**22
_HESSIAN_BYTES = 64 * 2**20  # of the candidates that are solved together on one fold
_WORTH_A_TASK = 2**24  # in fits x rows x coefficients
_USUAL_PASSES = 5
_PATIENCE = 8
_VALUES_FOR_PATIENCE = 40  # in a row, for each candidate: then a Hessian costs as much as several passes
_QUICK_PASS = 2**26  # values


@dataclass(frozen=True)
class GlmShape:
    """The size of the fits on one design. What follows from it alone is the same on any cluster."""

    rows: int  # that some fit trains on
    values: int  # in an encoded row
    outputs: int  # linear predictors of a row
    coefficients: int  # of one fit on the design, with the intercepts

    @classmethod
    def of(cls, spec: FitSpec, n_classes: int, values: int, width: int) -> "GlmShape":
        """For a design of ``width`` numbers and indicators."""
        outputs = n_classes if n_classes > 2 else 1
        return cls(max(spec.split.n_used, 1), max(values, 1), outputs, outputs * (width + 1))

    @property
    def too_wide(self) -> str | None:
        """Why such fits are left to the estimator's own solver, if they are."""
        count = self.coefficients
        if count > MAX_COEFFICIENTS:
            return f"it has {count:,} coefficients, and the limit is {MAX_COEFFICIENTS:,}"
        enough = count**2 / (8 if 4 * self.values * self.outputs < count else 2)  # indicators are cheap to sum
        if count > _ALWAYS_QUICKER and self.rows < enough and self.rows * self.values < _EASILY_REFITTED:
            return f"its own solver is quicker for {count:,} coefficients on so few rows"
        return None

    @property
    def is_small(self) -> bool:
        return self.rows * self.values <= _FEW_VALUES

    @property
    def sample_rows(self) -> int:
        """How many rows are gathered in one place: all of a small table, else enough for useful starts, or none."""
        if self.is_small:
            return self.rows
        rows = min(max(self.rows // 16, 30 * self.coefficients), _SAMPLE_VALUES // self.values)
        return rows if 10 * self.coefficients <= rows <= self.rows // 3 else 0

    def patience(self, candidates: int) -> int:
        """For a `NewtonFit` that has an L2 penalty. A few wide fits on a modest table trade Hessians for passes."""
        is_wide = self.values * max((self.outputs - 1) / 2, 1) >= _VALUES_FOR_PATIENCE * candidates
        return _PATIENCE if is_wide and self.rows * self.values <= _QUICK_PASS else 0

    @property
    def hessian_bytes(self) -> int:
        return 8 * self.coefficients**2

    @property
    def candidates_at_once(self) -> int:
        return min(max(_HESSIAN_BYTES // self.hessian_bytes, 1), PANEL)

    def folds_at_once(self, candidates: int, resources: Resources) -> int:
        """How many folds share a pass. They do not affect each other, so this may depend on the workers."""
        room = min(resources.task_memory // 4, 4 * _HESSIAN_BYTES)
        return max(room // (candidates * self.hessian_bytes), 1)

    def fold_runs(self, folds: int, candidates: int) -> list[slice]:
        """The folds that each task solves from the gathered rows."""
        work = folds * candidates * (self.sample_rows * self.coefficients + 2**15)
        tasks = min(folds, 16, math.ceil(work / _WORTH_A_TASK))
        return [slice(*ends) for ends in pairwise(np.linspace(0, folds, tasks + 1).astype(int).tolist())]

    def gathered_bytes(self, candidates: int) -> int:
        """Of a task that solves from the gathered rows. Each fit has a Hessian, and may be an anchor."""
        return 16 * self.sample_rows * self.values + (3 * candidates + 2) * self.hessian_bytes

    def cost(self, table: Table, folds: int, candidates: int, resources: Resources) -> Cost:
        """Of solving some candidates that differ only in their penalties and columns, after the overview."""
        count = min(candidates, self.candidates_at_once)
        runs, together = math.ceil(candidates / count), min(self.folds_at_once(count, resources), folds)
        passes = 0 if self.is_small else (_USUAL_PASSES + self.patience(count)) * runs * math.ceil(folds / together)
        in_a_pass = 3 * table.block_bytes + together * count * self.hessian_bytes if passes else 0
        what = f"The glm engine keeps Hessians of {self.coefficients:,} coefficients"
        return Cost(
            tasks=runs * len(self.fold_runs(folds, count)) + passes * table.blocks,
            task_bytes=max(self.gathered_bytes(count), in_a_pass),
            fits=folds * candidates,
            passes=passes,
            estimate=bool(passes),
            requires=Requirement(self.gathered_bytes(count), what, "Use fewer columns or classes, or larger workers."),
        )
