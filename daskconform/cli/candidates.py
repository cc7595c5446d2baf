"""The candidates of `cvc`, labelled by their models and not by the steps put before them."""

from collections.abc import Mapping, Sequence

import numpy as np

from daskconform.analysis.candidates import Candidates, grid
from daskconform.cli.loaded import LoadedData
from daskconform.cli.models import MODEL_STEP, ChosenModel
from daskconform.fitting.candidates import Family, Grid
from daskconform.fitting.introspection import final_step
from daskconform.fitting.labels import estimator_text


class _LastStepGrid(Grid):
    """A grid over the last step of a Pipeline."""

    def label(self, index: int) -> str:
        params = {_own_name(name): value for name, value in self.params(index).items()}
        return estimator_text(final_step(self.estimator), params, self.digits)

    def swept(self) -> Mapping[str, tuple[Sequence[object], np.ndarray]]:
        return {_own_name(name): uses for name, uses in super().swept().items()}


def _own_name(parameter: str) -> str:
    return parameter.removeprefix(f"{MODEL_STEP}__")


def candidates(models: Sequence[ChosenModel], data: LoadedData) -> Candidates:
    families: list[Family] = []
    for model in models:
        if (estimator := model.with_steps(data)) is not model.estimator:
            families.append(_LastStepGrid(estimator, {f"{MODEL_STEP}__{name}": v for name, v in model.grid.items()}))
        else:
            families += (grid(estimator, **model.grid) if model.grid else Candidates.of(estimator)).families
    return Candidates(*families)
