"""What a fitted `ConformalRegressor` computes for a block of new rows, and the step that makes a dataset of it."""

import numpy as np
import xarray as xr

from daskconform.analysis.labelling import band_dataset, band_outputs, target_axis
from daskconform.conformal.calibration import Calibration, SplitCalibration
from daskconform.conformal.rolling.labels import TimeAndSeries
from daskconform.conformal.scores import Score
from daskconform.data.block import Block
from daskconform.data.table import Table
from daskconform.estimators.resuming import map_unfinished_rows
from daskconform.fitting.predictions import PredictionReader
from daskconform.runtime.rows import rows_cost
from daskconform.runtime.run import Run, Step


def target_shape(reader: PredictionReader) -> tuple[int, ...]:
    """The shape of one row's prediction."""
    targets = reader.spec.schema.targets
    return (len(targets),) if targets else ()


def point_predictions(reader: PredictionReader, score: Score, block: Block) -> np.ndarray:
    return np.concatenate([score.terms(values[-1]).prediction[0].copy() for _, values in reader.every(block)])


def interval_ends(calibration: Calibration, reader: PredictionReader, alphas: np.ndarray, block: Block) -> np.ndarray:
    """Rows x 2 [x targets] [x alphas]."""
    _, lower, upper = calibration.predict(block, reader, alphas)
    return np.concatenate([lower, upper], axis=1).reshape(-1, 2, *target_shape(reader), *alphas.shape)


def quantiles(calibration: SplitCalibration, reader: PredictionReader, levels: np.ndarray, block: Block) -> np.ndarray:
    """Rows x levels."""
    return calibration.quantiles(block, reader, levels)[1]


def banding(
    new: Table, calibration: Calibration, reader: PredictionReader, alphas: np.ndarray, labels: TimeAndSeries | None
) -> Step[xr.Dataset]:
    """The step that gives these rows their band, with the ``labels`` of a rolling one."""
    outputs = {**band_outputs(alphas, target_shape(reader)), **(labels.outputs if labels else {})}
    targets = reader.spec.schema.targets
    width = (len(targets) or 1) + 64 * (reader.spec.split.n_fits - 1)

    def work(run: Run) -> xr.Dataset:
        shared = [run.share(calibration), run.share(reader), alphas, run.share(labels)]
        arrays = map_unfinished_rows(run, new, _band, shared, outputs, width)
        result = band_dataset(new, arrays, alphas, target_axis(targets) if targets else None)
        return result if labels is None else labels.attach(result, arrays)

    return Step("banding", work, rows_cost(new, outputs))


def _band(
    block: Block, calibration: Calibration, reader: PredictionReader, alphas: np.ndarray, labels: TimeAndSeries | None
) -> dict[str, np.ndarray]:
    prediction, *ends = calibration.predict(block, reader, alphas)
    prediction = prediction.reshape(len(block), *target_shape(reader))
    lower, upper = (end.reshape(*prediction.shape, *alphas.shape) for end in ends)
    return {"prediction": prediction, "lower": lower, "upper": upper, **(labels.of(block) if labels else {})}
