"""The default table model beside default CatBoost, LightGBM and scikit-learn's MLP, taking turns in one process.

    pip install catboost lightgbm pandas
    python benchmarks/tables.py DATA
    python benchmarks/tables.py DATA adult titanic --time 1m --peers

Prints a Markdown table of mean test errors (log loss or RMSE) and mean seconds of training.
"""

import argparse
import logging
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import compose, datasets, impute, metrics, model_selection, neural_network, pipeline, preprocessing

import addnorm

TABLES = {  # The target, the task, and the columns that no model gets.
    "adult": ("income", "classify", []),
    "telco_churn": ("Churn", "classify", ["customerID"]),
    "titanic": ("Survived", "classify", ["PassengerId", "Name", "Ticket", "Cabin"]),
    "letter": ("letter", "classify", []),
    "california_housing": ("median_house_value", "regress", []),
    "bike_sharing": ("cnt", "regress", ["instant", "dteday", "casual", "registered"]),
    "wine_quality_white": ("quality", "regress", []),
    "wine_quality_red": ("quality", "regress", []),
}
OTHER_TABLES = {  # These had no part in choosing the defaults.
    "clothing_reviews": ("Recommended IND", "classify", ["Unnamed: 0", "Title", "Review Text", "Rating"]),
    "digits": ("y", "classify", []),
    "cultivars": ("y", "classify", []),
    "friedman3": ("y", "regress", []),
    "clusters": ("y", "classify", []),
}
FROM_SCIKIT_LEARN = {
    "digits": lambda: datasets.load_digits(return_X_y=True),
    "cultivars": lambda: datasets.load_wine(return_X_y=True),
    "friedman3": lambda: datasets.make_friedman3(5000, noise=0.1, random_state=0),
    "clusters": lambda: datasets.make_classification(12_000, 40, n_informative=10, flip_y=0.1, random_state=0),
}


def read(root, name, dropped):
    if name in FROM_SCIKIT_LEARN:
        x, y = FROM_SCIKIT_LEARN[name]()
        frame = pd.DataFrame(x).add_prefix("x").assign(y=y)
        return model_selection.train_test_split(frame, test_size=0.2, random_state=0)
    options = {"sep": ";" if name.startswith("wine") else ",", "na_values": [" "]}
    return [pd.read_csv(root / name / f"{part}.csv", **options).drop(columns=dropped) for part in ("train", "test")]


def words(x):
    return [name for name in x if not pd.api.types.is_numeric_dtype(x[name])]


def catboost(x, classify, seed):
    import catboost

    kind = catboost.CatBoostClassifier if classify else catboost.CatBoostRegressor
    model = kind(random_seed=seed, verbose=False, allow_writing_files=False, cat_features=words(x))
    return model, lambda rows: rows.fillna(dict.fromkeys(words(x), "")).astype(dict.fromkeys(words(x), object))


def lightgbm(x, classify, seed):
    import lightgbm

    kind = lightgbm.LGBMClassifier if classify else lightgbm.LGBMRegressor
    return kind(random_state=seed, verbose=-1), lambda rows: rows.astype(dict.fromkeys(words(x), "category"))


def sklearn_mlp(x, classify, seed):
    """It cannot take raw columns, so they are filled, scaled and one-hot encoded, and a numeric target is scaled."""
    numbers = pipeline.make_pipeline(impute.SimpleImputer(strategy="median"), preprocessing.StandardScaler())
    one_hot = preprocessing.OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    columns = compose.make_column_transformer((one_hot, words(x)), remainder=numbers)
    mlp = (neural_network.MLPClassifier if classify else neural_network.MLPRegressor)(random_state=seed)
    model = mlp if classify else compose.TransformedTargetRegressor(mlp, transformer=preprocessing.StandardScaler())
    return pipeline.make_pipeline(columns, model), lambda rows: rows


PEERS = {"CatBoost": catboost, "LightGBM": lightgbm, "scikit-learn": sklearn_mlp}


def run(make, train, test, target, classify, seed):
    """Return the test error, and the seconds that `fit` took."""
    x, new_x = train.drop(columns=target), test.drop(columns=target)
    model, prepared = make(x, classify, seed)
    start = time.perf_counter()
    model.fit(prepared(x), train[target])
    seconds = time.perf_counter() - start
    if classify:
        return metrics.log_loss(test[target], model.predict_proba(prepared(new_x))), seconds
    return metrics.root_mean_squared_error(test[target], model.predict(prepared(new_x))), seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("root", type=Path, help="holds a folder per data set, with train.csv and test.csv")
    parser.add_argument("names", nargs="*", default=list(TABLES), help=", ".join([*TABLES, *OTHER_TABLES]))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--time", help="addnorm's --time")
    parser.add_argument("--precision", default="auto", help="addnorm's precision")
    parser.add_argument("--peers", nargs="*", default=list(PEERS), choices=PEERS)
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    classifier, regressor = addnorm.Classifier, addnorm.Regressor

    def ours(x, classify, seed):
        options = {"random_state": seed, "time": args.time, "settings": {"precision": args.precision}}
        return (classifier if classify else regressor)(**options), lambda rows: rows

    makers, results = {"addnorm": ours, **{name: PEERS[name] for name in args.peers}}, []
    print("| Data | " + " | ".join(makers) + " |\n" + "|---" * (1 + len(makers)) + "|")
    for name in args.names:
        target, task, dropped = (TABLES | OTHER_TABLES)[name]
        job = (*read(args.root, name, dropped), target, task == "classify")
        results.append(np.mean([[run(make, *job, seed) for make in makers.values()] for seed in range(args.seeds)], 0))
        cells = [f"{error:,.{0 if error > 1000 else 2 if error > 10 else 4}f} ({s:.1f} s)" for error, s in results[-1]]
        print(f"| `{name}` | " + " | ".join(cells) + " |", flush=True)
    errors, seconds = np.transpose(results, (2, 0, 1))
    print("| Total time | " + " | ".join(f"{total:.0f} s" for total in seconds.sum(axis=0)) + " |\n")
    for peer, ratios in zip(args.peers, errors[:, 0] / errors[:, 1:].T, strict=True):
        wins = f"lower on {(ratios < 1).sum()} of {len(ratios)}"
        print(f"Our error over {peer}'s: {wins}, median {np.median(ratios):.3f}, each {ratios.round(3).tolist()}")


if __name__ == "__main__":
    main()
