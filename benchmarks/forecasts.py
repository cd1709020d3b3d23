"""Default forecasts beside statsforecast and mlforecast, taking turns in one process.

    pip install statsforecast mlforecast lightgbm
    python benchmarks/forecasts.py DATA
    python benchmarks/forecasts.py DATA --development

Every model forecasts the same values from the same history, and this file computes all the scores. addnorm's time is
that of the whole command `fit`. `--development` leaves the test values out and scores the latest of the others: that
is where the defaults were chosen.
"""

import argparse
import logging
import tempfile
import time
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from common import command

import addnorm


class Series(NamedTuple):
    target: str
    keys: list[str]
    dates: list[str]
    horizon: int
    season: int
    step: str  # As Polars names it.
    origins: int = 1  # The test values are so many horizons.
    known: tuple[str, ...] = ()  # The columns that every model may read ahead.


SETS = {
    "m3_monthly": Series("value", ["series"], ["date"], 18, 12, "1mo"),
    "tourism_monthly": Series("value", ["series"], ["date"], 24, 12, "1mo"),
    "australia_tourism": Series("Trips", ["Region", "Purpose"], ["date_time"], 8, 4, "1q"),
    "bike_sharing": Series("cnt", [], ["dteday", "hr"], 24, 24, "1h", 14, ("holiday", "workingday")),
}


def with_grid(rows, about):
    """Add the peers' columns `unique_id` and `ds`."""
    ds = pl.col(about.dates[0]).cast(pl.String).str.to_datetime(time_unit="us")
    for hour in about.dates[1:]:  # One cell has a space after its number.
        ds += pl.duration(hours=pl.col(hour).cast(pl.String).str.strip_chars().cast(pl.Int64))
    return rows.with_columns(ds=ds, unique_id=pl.concat_str(about.keys or pl.lit("all"), separator="/"))


def read(root, name, development):
    """Return all the rows, and the first time of each forecast."""
    about = SETS[name]
    parts = [pl.read_csv(root / name / f"{part}.csv", infer_schema_length=None) for part in ("train", "test")]
    rows = with_grid(pl.concat(parts, how="vertical_relaxed"), about).sort("unique_id", "ds")
    times = pl.datetime_range(rows["ds"].min(), rows["ds"].max(), about.step, eager=True)
    length = about.origins * about.horizon
    times = times[:-length] if development else times
    return rows.filter(pl.col("ds") <= times[-1]), times[-length :: about.horizon].to_list()


def ours(rows, origins, about, words):
    with tempfile.TemporaryDirectory() as folder:
        train, model = Path(folder) / "train.csv", Path(folder) / "model"
        rows.filter(pl.col("ds") < origins[0]).drop("ds", "unique_id").write_csv(train)
        flags = ["--target", about.target, "--horizon", about.horizon, "--out", model, *words]
        seconds, model = command("fit", train, *flags)[1], addnorm.load(model)
        found, given = [], [*about.keys, *about.dates, *about.known]
        for origin in origins:
            parts = rows.filter(pl.col("ds") < origin), rows.filter(pl.col("ds") >= origin).select(given)
            history = pl.concat(parts[: 1 + bool(about.known)], how="diagonal").drop("ds", "unique_id")
            found.append(with_grid(model.predict(history, coverage=0.9), about))
    return pl.concat(found), seconds


def regular(rows, about):
    """The peers need a row for every step. An hour with no row had no rentals."""
    rows = rows.select("unique_id", "ds", *about.known, y=pl.col(about.target).cast(pl.Float64))
    rows = rows.upsample("ds", every=about.step, group_by="unique_id", maintain_order=True)
    return rows.with_columns(pl.col("y").fill_null(0)).fill_null(strategy="forward")


def statistical(model):
    def run(rows, origins, about, _):
        from statsforecast import StatsForecast, models

        rows, start = regular(rows, about).drop(about.known), time.monotonic()
        each = StatsForecast([getattr(models, model)(season_length=about.season, alias="prediction")], about.step, -1)
        histories = (rows.filter(pl.col("ds") < origin).group_by("unique_id").tail(2000) for origin in origins)
        return pl.concat([each.forecast(about.horizon, history) for history in histories]), time.monotonic() - start

    return run


def boosted(rows, origins, about, _):
    """LightGBM with lags, rolling means and the calendar. The earlier horizons choose among four set-ups."""
    from lightgbm import LGBMRegressor
    from mlforecast import MLForecast
    from mlforecast.lag_transforms import RollingMean
    from mlforecast.target_transforms import Differences, LocalStandardScaler

    rows, start, season = regular(rows, about), time.monotonic(), about.season
    lags = [*range(1, season + 1), *(season * count for count in ((2, 3, 7, 14) if season == 24 else (2, 3)))]
    means = {1: [RollingMean(count * season, 1) for count in (1, 3)]}

    def forecast(origins, loss, differences):
        model = MLForecast(
            {"prediction": LGBMRegressor(objective=loss, n_estimators=500, learning_rate=0.05, verbose=-1)},
            about.step,
            lags=lags,
            lag_transforms=means,
            date_features=["hour", "weekday", "month"] if season == 24 else ["month"],
            target_transforms=[*[Differences([season])] * differences, LocalStandardScaler()],
        )
        model.fit(rows.filter(pl.col("ds") < origins[0]), static_features=[], dropna=False)
        ahead = rows.drop("y") if about.known else None
        each = (model.predict(about.horizon, new_df=rows.filter(pl.col("ds") < one), X_df=ahead) for one in origins)
        return pl.concat(each).with_columns(pl.col("prediction").clip(0))

    times = rows["ds"].unique().sort()
    earlier = times.filter(times < origins[0])[-len(origins) * about.horizon :: about.horizon].to_list()
    truth = rows.rename({"y": about.target})
    set_ups = [(loss, differences) for loss in ("l1", "l2") for differences in (0, 1)]
    best = min(set_ups, key=lambda one: scores(forecast(earlier, *one), truth, earlier[0], about)["MASE"])
    return forecast(origins, *best), time.monotonic() - start


MODELS = {"addnorm": ours, "mlforecast": boosted}
MODELS |= {name: statistical(name) for name in ("AutoETS", "AutoTheta", "SeasonalNaive")}


def scores(forecasts, rows, origin, about):
    rows = rows.select("unique_id", "ds", y=about.target)
    before = rows.with_columns(pl.col("ds").dt.offset_by(f"{about.season * int(about.step[0])}{about.step[1:]}"))
    changes = rows.filter(pl.col("ds") < origin).join(before, on=["unique_id", "ds"])
    scales = changes.group_by("unique_id").agg(scale=(pl.col("y") - pl.col("y_right")).abs().mean())
    both = rows.join(forecasts, on=["unique_id", "ds"]).join(scales, on="unique_id")
    y, error = both["y"].to_numpy(), (both["prediction"] - both["y"]).to_numpy()
    found = {"MASE": np.mean(abs(error) / both["scale"].to_numpy()), "WAPE": abs(error).sum() / abs(y).sum()}
    found |= {"RMSE": np.sqrt(np.mean(error**2)), "values": len(y)}
    return found | (
        {"covered": both.select(pl.col("y").is_between("lower", "upper").mean()).item()} if "lower" in both else {}
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("root", type=Path, help="holds a folder per data set, with train.csv and test.csv")
    parser.add_argument("--sets", nargs="+", default=list(SETS), choices=SETS)
    parser.add_argument("--models", nargs="+", default=list(MODELS), choices=MODELS)
    parser.add_argument("--development", action="store_true")
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE", help="a setting for addnorm")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    words = [word for setting in args.set for word in ("--set", setting)]
    for name in args.sets:
        rows, origins = read(args.root, name, args.development)
        for model in args.models:
            forecasts, seconds = MODELS[model](rows, origins, SETS[name], words)
            found = scores(forecasts, rows, origins[0], SETS[name])
            print(
                name,
                model,
                *(f"{key} {value:.5g}" for key, value in found.items()),
                f"{seconds:.0f} s",
                sep=", ",
                flush=True,
            )


if __name__ == "__main__":
    main()
