"""The demo's data, which is generated from fixed seeds and model-written word lists."""

from itertools import product

import numpy as np
import polars as pl

# Chinese, English, and whether the English verb takes an -s.
_WHO = [
    ("我", "I", 0),
    ("你", "You", 0),
    ("他", "He", 1),
    ("她", "She", 1),
    ("我们", "We", 0),
    ("老师", "The teacher", 1),
]
_WHERE = [("在家", "at home"), ("在学校", "at school"), ("在公园", "in the park"), ("在北京", "in Beijing")]
_WHEN = [("昨天", "yesterday"), ("每天", "every day"), ("明天", "tomorrow")]
# The Chinese verb, the English verb and its past tense, and then the objects.
_WHAT = [
    ("喝", "drink", "drank", [("茶", "tea"), ("咖啡", "coffee"), ("牛奶", "milk")]),
    ("吃", "eat", "ate", [("米饭", "rice"), ("面条", "noodles"), ("饺子", "dumplings")]),
    ("学", "learn", "learnt", [("中文", "Chinese"), ("英语", "English"), ("历史", "history")]),
    ("唱", "sing", "sang", [("歌", "songs"), ("京剧", "opera")]),
    ("打", "play", "played", [("篮球", "basketball"), ("网球", "tennis")]),
]


def machines(rows: int = 2500) -> pl.DataFrame:
    """Return machines' readings. A fault comes from two readings together, which no weighted sum can express."""
    rng = np.random.default_rng(0)
    speed, torque = rng.uniform(1000, 2000, rows).round(), rng.uniform(20, 60, rows).round(1)
    temperature, cooling = rng.uniform(40, 90, rows).round(1), rng.choice(["air", "oil", "water"], rows)
    power = speed * torque * rng.normal(1, 0.03, rows)
    best_temperature = np.select([cooling == "air", cooling == "oil"], [55, 75], 65)
    is_faulty = (power < 35_000) | (power > 88_000) | (abs(temperature - best_temperature) > rng.normal(20, 1, rows))
    readings = {"speed": speed, "torque": torque, "temperature": temperature, "cooling": cooling.tolist()}
    return pl.DataFrame({**readings, "diagnosis": np.where(is_faulty, "faulty", "sound").tolist()})


def sentences() -> pl.DataFrame:
    """Return sentences in Chinese and in English, shuffled. The two differ in word order, tense and agreement."""
    pairs = []
    for (who, subject, takes_s), (when, time), (where, place), what in product(_WHO, _WHEN, _WHERE, _WHAT):
        does, verb, past, objects = what
        form = {"yesterday": past, "every day": verb + "s" * takes_s, "tomorrow": f"will {verb}"}[time]
        pairs += [(f"{who}{when}{where}{does}{zh}。", f"{subject} {form} {en} {place} {time}.") for zh, en in objects]
    shuffled = [pairs[row] for row in np.random.default_rng(0).permutation(len(pairs))]
    return pl.DataFrame(shuffled, schema=["zh", "en"], orient="row")
