"""The methods of `ConformalRegressor`: what each accepts, and how it fits and calibrates."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from daskconform.analysis import checks
from daskconform.analysis.call import Call
from daskconform.conformal.bounds import Bounds
from daskconform.conformal.calibration import Calibration
from daskconform.conformal.planning import CalibrationPlan, plan_cv_plus, plan_split
from daskconform.conformal.rolling.planning import RollingPlan
from daskconform.conformal.rolling.schedule import Start, Timeline, Window
from daskconform.conformal.scores import Normalized, Quantiles, Score, Signed, check_score
from daskconform.conformal.split_conformal import check_delta, check_for_several_targets
from daskconform.data.splits import Unsplit
from daskconform.data.table import Table
from daskconform.data.types import CVLike, ErrorRates, Estimator, SplitLike
from daskconform.errors import InputError
from daskconform.estimators.base import require_two_rows
from daskconform.estimators.kept_scores import FoldScores, KeptScores, SplitScores
from daskconform.estimators.tracked_scores import TrackedScores
from daskconform.fitting.candidates import Candidates
from daskconform.fitting.fit import plan_fits
from daskconform.fitting.predictions import PredictionReader
from daskconform.runtime.run import Run, Step

_HONOURED = {
    "split": {"by", "delta", "groups", "sample_weight", "fit_params", "max_train_rows"},
    "cv+": {"sample_weight", "fit_params", "max_train_rows"},
    "full": set(),
    "rolling": {"by", "time", "sample_weight", "fit_params", "max_train_rows"},
}


def check_method(method: str, options: Mapping[str, object]) -> str:
    """The ``method`` parameter, which must honour each of these options that is not None."""
    method = checks.one_of("method", method, tuple(_HONOURED))
    for name, value in options.items():
        if value is not None and name not in _HONOURED[method]:
            able = " or ".join(f'"{other}"' for other, names in _HONOURED.items() if name in names)
            raise InputError(f'{name} is not for method="{method}", but for {able}.')
    return method


def check_method_score(method: str, score: Any) -> Score:
    """The ``conformity_score`` parameter."""
    if method in ("split", "rolling"):
        return check_score(score, Normalized, Signed, Quantiles)
    return Score() if method == "full" and callable(score) else check_score(score, Normalized)


class MethodFit(NamedTuple):
    """What a method keeps: its scores (None for full conformal), its fits, and the attributes of its results."""

    scores: KeptScores | None
    reader: PredictionReader
    attributes: dict[str, Any]


@dataclass
class Methods:
    """What the methods share. Each takes its own parameters."""

    call: Call
    table: Table
    estimator: Estimator
    score: Score
    bounds: Bounds

    def split(self, split: SplitLike, delta: float | None) -> MethodFit:
        call, score, several = self.call, self.score, bool(self.table.schema.targets)
        if several:
            check_for_several_targets(self.estimator, score, split)
        if not (prefitted := score.is_prefitted([self.estimator]) and not several):
            require_two_rows(self.table.rows)
        parts, delta = call.split(split, prefitted=prefitted), check_delta(delta)
        candidates, sides = Candidates.of(self.estimator), 1 if several or isinstance(score, Quantiles) else 2
        options: dict[str, Any] = {"delta": delta, "bounds": self.bounds, "sides": sides}
        plan = plan_split(call, candidates, self.table, None, parts, score, None, **options)
        calibration, reader, about = call.perform(*plan.steps, Step("collecting", partial(_collect, plan)))
        about |= {"n_training_rows": int(plan.fits.spec.split.train_sizes[0]), "n_calibration_rows": int(parts.n_test)}
        return MethodFit(SplitScores.of(calibration), reader, {"method": "split_conformal", "delta": delta, **about})

    def cv_plus(self, cv: CVLike) -> MethodFit:
        require_two_rows(self.table.rows)
        folds = self.call.folds(cv)
        plan = plan_cv_plus(self.call, self.estimator, self.table, None, folds, self.score, self.bounds)
        calibration, reader, about = self.call.perform(*plan.steps, Step("collecting", partial(_collect, plan)))
        scores = FoldScores(calibration.scorer, self.bounds, None, calibration.scores)
        return MethodFit(scores, reader, {"method": "cv_plus", "n_folds": int(folds.n_folds), **about})

    def full(self) -> MethodFit:
        """Only the fit for point predictions."""
        self.bounds.check(self.table)
        spec = self.call.spec(Candidates.of(self.estimator), Unsplit(self.table.rows))
        fits = plan_fits(spec, self.table, self.call.resources, held_out=False, keep_models=True)
        reader = self.call.perform(*fits.steps, Step("collecting", lambda run: fits.results(run).detach()))
        return MethodFit(None, reader, {"method": "full_conformal"})

    def rolling(self, alphas: ErrorRates, start: Start, refits: int, horizon: int, train_window: Window) -> MethodFit:
        call, table = self.call, self.table
        require_two_rows(table.rows)
        refits, horizon = checks.whole_number("refits", refits, 1), checks.whole_number("horizon", horizon, 1)
        rates, timeline = checks.error_rates(alphas).ravel(), Timeline.of(call, table)
        plan = RollingPlan(call, self.estimator, table, self.score, self.bounds)
        backtest = plan.fits(timeline.backtest(start, refits, horizon, train_window), backtest=True)
        tracking = plan.tracking(backtest, timeline.steps, rates, horizon)
        latest = plan.fits(timeline.latest(train_window))

        def collect(run: Run) -> MethodFit:
            (tracker,), fitted = run.fetch([run.result(tracking).tracker]), latest.fits.results(run)
            shared = latest.scorer(run, self.score.sides), self.bounds, table.distinct.get("by")
            history = len(timeline.steps), timeline.like, float(timeline.steps.edges[-1])
            about = {"method": "rolling_conformal", "engine": fitted.engine, **latest.attributes(run)}
            about |= {"horizon": horizon, "refits": int(backtest.fits.spec.split.n_folds)}
            return MethodFit(TrackedScores(*shared, rates, tracker, *history), fitted.detach(), about)

        return call.perform(*backtest.steps, tracking, *latest.steps, Step("collecting", collect))


def _collect(plan: CalibrationPlan, run: Run) -> tuple[Calibration, PredictionReader, dict[str, Any]]:
    return *plan.detach(run), {"engine": plan.fits.results(run).engine, **plan.attributes(run)}
