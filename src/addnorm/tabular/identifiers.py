"""Recognise columns that say who or what a row is about: personal details, and ids that repeat over a few rows."""

import re

import numpy as np
import polars as pl

from addnorm.io.table import Rows, Table
from addnorm.messages import Message, message
from addnorm.metrics import Floats
from addnorm.tabular.duplicates import row_hashes
from addnorm.tabular.numbers import parse_numbers, tidy
from addnorm.tabular.split import group_numbers

IDENTIFYING = ("column-personal", "column-identifies")  # The ids of the reasons that `identifier_reason` gives.
_SAMPLE_ROWS, _LONGEST, _MOSTLY = 500, 200, 0.8
_FEWEST_VALUES, _FEWEST_IF_SMALL, _FEWEST_UNNAMED = 20, 10, 50  # With fewer different values, a column is a category.
_FEW_ROWS = 20  # The most rows that an id has, unless the column's name says that it is about a person or a device.

_CONTACT = (  # An e-mail address, a mobile number, a number with a country or area code, or an identity card.
    r"^([\w.+-]+@[\w-]+(\.[\w-]+)+|1[3-9]\d[ -]?[\d*]{4}[ -]?\d{4}|\+\d[\d ()-]{8,18}|0\d{2,3}-\d{7,8}"
    r"|\(?\d{3}\)?[ .-]\d{3}[ .-]\d{4}|\d{6}(19|20)\d{9}[\dx]|\d{3}-\d\d-\d{4})$"
)
_CONTACT_NAME = (
    r"phone|mobile|(^|\W)(tel|fax|ssn|qq|iban)($|\W)|passport|"
    r"电话|電話|手机|手機|联系方式|身份证|身分證|证件号|护照|微信"
)
_PERSON = (
    r"customer|cust|client|patient|subject|participant|respondent|user|member|student|employee|emp|person|people|"
    r"passenger|applicant|borrower|buyer|contact|guest|visitor|driver|player|author|reviewer|owner|household|"
    r"客户|客戶|顾客|顧客|患者|病人|用户|用戶|会员|會員|学生|學生|员工|員工|受试者|受访者|联系人|收货人|申请人|买家|车主"
)
_THING = r"account|acct|card|device|machine|sensor|meter|vehicle|session|账户|帐户|设备|設備|机器|传感器|车辆"
_ENTITY_NAME = (
    rf"(^|\W)({_PERSON}|{_THING}) ?"
    r"(?P<suffix>id|no|nbr|num|number|code|key|sn|serial|name|[编編代][号號码碼]|[号號]|名称|名)?$"
    r"|(?P<own>(^|\W)(uid|openid|imei|mrn|vin|serial)$|[学學工卡账帐][号號]$|(住院|病历|病案|门诊|序列)号$|车牌号?$)"
)
_ID_NAME = r"(^|\W)(id|uuid|guid|sn|key)$|[^\x00-\x7f]id$|[编編][号號码碼]$|[单單][号號]$"
_AMOUNT_NAME = r"price|fee|cost|amount|total|size|area|weight|days?$|count|[价價额額费費量积数]"
_POSTCODE_NAME = r"zip|post ?(al|code)|邮编|邮政|郵遞"
_PERSON_NAME = rf"^(({_PERSON}|full|first|last|given|family|middle|sur|nick|real) ?)?name$|^({_PERSON})$|姓名|名字|昵称"
_LATIN_NAME = r"""^(?:[\p{L}&&\p{Latin}]+[ ,.'"()-]*){1,9}$"""
_SURNAMES = (
    "王李张刘陈杨黄赵吴周徐孙马朱胡郭何林高罗郑梁谢宋唐许韩邓冯曹彭曾肖田董潘袁蔡蒋余于杜叶程魏苏吕丁任卢姚沈钟姜崔谭陆范汪廖石金韦贾"
    "夏付方邹熊白孟秦邱侯江尹薛闫雷龙黎史陶贺毛段郝顾龚邵万覃武钱戴严莫孔常汤赖萧傅阎施洪褚卫尤华欧"
    "張劉陳楊黃趙吳孫馬羅鄭謝許韓鄧馮蔣葉蘇呂盧鍾譚陸賴蕭莊"
)
_CODE = r"^(\p{L}{1,12}[-_#: ]?\d{2,}([-_]\d+)*|\d{3,})$"
_RANDOM_CODE = r"^(\p{L}{1,8}[-_])?[a-z:-]*\d[a-z\d:-]*$"


def _words(name: str) -> str:
    """Return a column's name in lower case, with a space between its words: `customerID` gives `customer id`."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\s_.#-]+", " ", name).strip().lower()


def _mostly(cells: pl.Series, pattern: str) -> bool:
    return bool(cells.str.contains(pattern).sum() >= _MOSTLY * max(1, len(cells)))


def _is_personal(words: str, cells: pl.Series, distinct: int) -> bool:
    """Return whether the cells are ways to reach people, or the names of many people."""
    if _mostly(cells, _CONTACT) or (re.search(_CONTACT_NAME, words) and _mostly(cells, r"^\+?[a-z]*[\d ()*-]{7,}x?$")):
        return True
    if distinct < min(_FEWEST_VALUES, max(_FEWEST_IF_SMALL, len(cells) / 2)):
        return False
    if re.search(_PERSON_NAME, words):
        return _mostly(cells, rf"{_LATIN_NAME}|^[\p{{Han}}*· ]{{2,4}}$") or bool(
            re.search("姓名|昵称|nick|user", words)
        )
    names = cells.unique()
    return _mostly(names, rf"^[{_SURNAMES}]\p{{Han}}{{1,2}}$") and names.str.head(1).n_unique() > 2


def _are_codes(cells: pl.Series) -> bool:
    """Return whether the cells mean nothing by themselves: numbers after a fixed prefix, or long random strings."""
    prefixes = cells.str.replace_all(r"[\d_#: -]", "").value_counts(sort=True)["count"]
    if _mostly(cells, _CODE) and prefixes.head(3).sum() >= _MOSTLY * len(cells):
        return True
    lengths = cells.str.len_chars()
    return lengths.n_unique() == 1 and lengths[0] >= 8 and _mostly(cells, _RANDOM_CODE)


def _behave_as_ids(table: Table, name: str, target: str | None, is_named: bool) -> bool:
    """Return whether whole numbers act as labels: the target follows each one, but not their order."""
    if target is None:
        return is_named
    table = table.take(np.unique(row_hashes(table, table.columns), return_index=True)[1])  # Copies prove nothing.
    values, outcomes = parse_numbers(table, name).values, parse_numbers(table, target).values
    if np.isnan(outcomes).any():
        classes = group_numbers(table, target)
        outcomes = 1.0 * (classes == np.bincount(classes).argmax())
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    means = np.bincount(places, outcomes) / counts
    if len(outcomes) < 2 * len(counts) or not means.var():
        return is_named
    has_order = np.square(np.diff(means)).mean() < 2 * means.var() * (1 - 2.5 / len(means) ** 0.5)
    within = np.square(outcomes - means[places]).sum() / (len(outcomes) - len(counts))
    return not has_order and bool(is_named or within < 0.7 * outcomes.var())


def _may_be_ids(values: Floats, words: str) -> bool:
    """Return whether a number column deserves a closer look. A wide table has many, so this has to be quick."""
    values = values[~np.isnan(values)]
    if not len(values) or (values % 1).any():
        return False
    return bool(re.search(f"{_ENTITY_NAME}|{_ID_NAME}", words)) or values.min() >= 1e6 or _fill_a_range(values)


def _fill_a_range(values: Floats) -> bool:
    """Return whether whole numbers run over many consecutive values, each in two rows or more on average."""
    span = np.nanmax(values) - np.nanmin(values) + 1
    return bool(_FEWEST_UNNAMED <= span <= len(values) / 2 and span <= 1.1 * len(np.unique(values)))


def _is_repeated_id(table: Table, name: str, kind: str, sample: pl.Series, counts: Rows, target: str | None) -> bool:
    words, typical = _words(name), np.median(np.repeat(counts, counts))  # The rows that share a typical row's value.
    entity = re.search(_ENTITY_NAME, words)
    fewest = _FEWEST_IF_SMALL if entity and typical <= _FEW_ROWS / 2 else _FEWEST_VALUES
    if not fewest <= len(counts) <= 0.98 * counts.sum() or kind == "text" or re.search(_POSTCODE_NAME, words):
        return False
    if entity and any(entity.group("suffix", "own")):  # Such as patient_id. A bare `device` may hold makes or counts.
        return True
    if entity:
        return (
            _behave_as_ids(table, name, target, True)
            if kind == "number"
            else bool(typical <= _FEW_ROWS) or _are_codes(sample)
        )
    if typical > _FEW_ROWS or re.search(_ID_NAME, words):
        return bool(typical <= _FEW_ROWS)
    if kind == "number":
        is_amount = re.search(_AMOUNT_NAME, words)  # A price of 499 can say something that 498 and 500 do not.
        return (
            not is_amount
            and _fill_a_range(parse_numbers(table, name).values)
            and _behave_as_ids(table, name, target, False)
        )
    return _are_codes(sample)


def identifier_reason(table: Table, name: str, kind: str, target: str | None) -> Message | None:
    """Return why a column of the inferred type `kind` identifies people or things, or None if it does not."""
    if kind == "date" or (kind == "number" and not _may_be_ids(parse_numbers(table, name).values, _words(name))):
        return None
    if not len(cells := table.strings(name).drop_nulls()):
        return None
    sample = tidy(cells.gather_every(1 + len(cells) // _SAMPLE_ROWS).str.head(_LONGEST)).drop_nulls()
    counts = cells.unique_counts().to_numpy().astype(np.int64)
    if len(sample) and _is_personal(_words(name), sample, len(counts)):
        return message("column-personal")
    if len(sample) and _is_repeated_id(table, name, kind, sample, counts, target):
        return message("column-identifies", count=len(counts), rows=len(cells) / len(counts))
    return None
