"""`compare` and its verdict."""

import json
from pathlib import Path

import numpy as np
import pytest
from conftest import make_homes, make_reviews, said, save_bert
from matplotlib.figure import Figure
from scipy import stats

import addnorm
from addnorm import AddnormError
from addnorm.analysis.significance import cross_selected, gap
from addnorm.report import curves


def test_with_steady_seeds_the_margin_is_the_paired_t_interval():
    a, b = np.random.default_rng(0).random((2, 40))
    low, high = stats.ttest_rel(b, a).confidence_interval()
    assert gap(np.array([a, a]), np.array([b, b])) == pytest.approx(((low + high) / 2, (high - low) / 2))


def test_with_identical_rows_the_margin_is_welchs_interval():
    a, b = np.array([0.1, 0.2, 0.12]), np.array([0.3, 0.5, 0.2])
    low, high = stats.ttest_ind(b, a, equal_var=False).confidence_interval(1 - 0.05 / 3)
    found = gap(*(np.repeat(x[:, None], 9, axis=1) for x in (a, b)), comparisons=3)
    assert found == pytest.approx(((low + high) / 2, (high - low) / 2))


def test_equally_good_variants_are_seldom_told_apart():
    rng, alarms = np.random.default_rng(0), 0
    for _ in range(400):
        chances = rng.beta(0.2, 1, (2, 1, 200)) + rng.normal(0, 0.01, (2, 3, 1))
        difference, margin = gap(*(rng.random((2, 3, 200)) < chances).astype(float))
        alarms += abs(difference) > margin
    assert alarms <= 0.05 * 400


def test_the_best_of_many_guesses_is_not_flattered():
    rng = np.random.default_rng(0)
    guesses = list(rng.random((300, 400)) < 0.5)  # Whether each row is wrong.
    assert min(guess.mean() for guess in guesses) < 0.45
    assert cross_selected(guesses, lambda wrong, _: wrong.mean()).mean() == pytest.approx(0.5, abs=0.05)
    assert not cross_selected([*guesses, np.zeros(400), *guesses], lambda wrong, _: wrong.mean()).any()


def test_a_better_base_wins_and_the_first_seed_is_fits(run, reviews_model, tiny_bert):
    make_reviews(200, seed=3).write_csv("a.csv")
    flags = ["a.csv", "--target", "label", "--steps", 20, "--lr", 5e-4]
    result = json.loads(run("compare", *flags, "--vary", f"base={tiny_bert},{reviews_model}", "--json").stdout)
    assert result["winner"] == f"base={reviews_model}" and "clearly better" in result["verdict"]
    random = result["variants"][0]
    assert len(random["scores"]) == 3 and random["std"] == pytest.approx(np.std(random["scores"], ddof=1))
    alone = json.loads(run("fit", *flags, "--base", tiny_bert, "--json").stdout)
    assert random["histories"][0][-1]["valid_loss"] == addnorm.load(alone["model"]).history[-1]["valid_loss"]


def test_two_copies_of_a_base_show_no_clear_difference(run, tmp_path):
    make_reviews(60).write_csv("a.csv")
    for name in "ab":
        save_bert(tmp_path / name)
    result = run("compare", "a.csv", "--target", "label", "--steps", 3, "--seeds", 2, "--vary", "base=a，b")
    assert "There is no clear difference between base=a and base=b" in result.stdout


def test_settings_combine_and_a_lower_rmse_is_better(run):
    make_homes(300).write_csv("a.csv")
    vary = ["--vary", "hidden=[16,16],[32]", "--vary", "lr=1e-7,0.02"]
    result = json.loads(run("compare", "a.csv", "--target", "price", "--steps", 100, *vary, "--json").stdout)
    names = [variant["name"] for variant in result["variants"]]
    assert names == [f"hidden={hidden} lr={lr}" for hidden in ("[16,16]", "[32]") for lr in ("1e-7", "0.02")]
    best, worst = (pick(result["variants"], key=lambda variant: variant["mean"]) for pick in (min, max))
    assert best["name"].endswith("0.02") and best["name"] not in result["behind_the_best"]
    assert result["behind_the_best"][worst["name"]]["difference"] == pytest.approx(worst["mean"] - best["mean"])


def test_the_curves_are_the_seeds_means_for_as_long_as_all_trained(tmp_path, monkeypatch):
    def history(*losses):
        return [{"epoch": n, "train_loss": loss, "valid_loss": loss + 1} for n, loss in enumerate(losses, 1)]

    figures, save = [], Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda self, *a, **k: (figures.append(self), save(self, *a, **k)))
    curves.draw_curves({"base=$a^$": [history(4, 2, 1), history(6, 3)]}, "loss", tmp_path / "new" / "a.svg")
    (axes,) = figures[0].axes
    assert [line.get_xydata().tolist() for line in axes.lines] == [[[1, 5], [2, 2.5]], [[1, 6], [2, 3.5]]]
    assert "base=$a^$" in (tmp_path / "new" / "a.svg").read_text(encoding="utf-8")  # As text, not as a formula.


def test_the_command_draws_a_picture_and_replaces_none_unasked(run):
    make_homes(60).write_csv("a.csv")
    words = ["compare", "a.csv", "--target", "price", "--steps", 4, "--seeds", 2, "--vary", "norm=none,batch", "--json"]
    Path("a-curves.png").write_text("mine")
    drawn = [json.loads(run(*words, *flags).stdout)["curves"] for flags in ([], ["--out", "曲线.PNG"])]
    assert all(Path(name).read_bytes().startswith(b"\x89PNG") for name in drawn) and drawn[1] == "曲线.PNG"
    assert Path("a-curves.png").read_text() == "mine"
    assert ".png or .svg" in run(*words, "--out", "a.csv").stdout


def test_a_budget_cuts_every_variant_alike(monkeypatch):
    monkeypatch.setattr("addnorm.methods.neural.timing.measure_speed", lambda *_: addnorm.train.budget.Speed(1.0, 1e-6))
    result = addnorm.compare(make_homes(200), "price", vary={"hidden": [4, 8]}, seeds=2, time=300, verbose=False)
    first, second = (variant["steps"] for variant in result["variants"])
    assert 40 < first == second <= 300 / 4 and said(result["warnings"], "every run takes")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"vary": {}}, "what to compare"),
        ({"vary": {"lr": [0.1]}}, "two or more"),
        ({"vary": {"lr": [0.1, "1e-1"]}}, "same value twice"),
        ({"vary": {"lr": [0.1, 0.2]}, "seeds": 1}, "no spread"),
        ({"vary": {"lr": [0.1, 0.2]}, "lr": 0.3}, "both given and varied"),
        ({"vary": {"seed": [1, 2]}}, "cannot be varied"),
        ({"vary": {"rl": [1, 2]}}, "no setting"),
        ({"vary": {"layers": [1, 2]}}, "no effect"),
    ],
)
def test_a_comparison_that_cannot_work_is_refused(given, message):
    with pytest.raises(AddnormError, match=message):
        addnorm.compare(make_homes(50), "price", **given)
