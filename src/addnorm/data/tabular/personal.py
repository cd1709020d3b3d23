"""Recognise columns of personal details: people's names, and ways to reach them."""

import re

import polars as pl

PERSON = (  # Words for a person, in a column's name.
    r"customer|cust|client|patient|subject|participant|respondent|user|member|student|employee|emp|person|people|"
    r"passenger|applicant|borrower|buyer|contact|guest|visitor|driver|player|author|reviewer|owner|household|"
    r"holder|recipient|doctor|teacher|agent|rep|manager|salesperson|"
    r"客户|客戶|顾客|顧客|患者|病人|用户|用戶|会员|會員|学生|學生|员工|員工|受试者|受访者|买家|车主|医生|"
    r"联系人|收货人|收件人|申请人|负责人|经办人|业务员|销售员"
)
_CONTACT = (  # An e-mail or IP address, a phone number, an identity card, or the address of a home.
    r"^([\w.+-]+@[\w-]+(\.[\w-]+)+|\d{1,3}(\.\d{1,3}){3}"
    r"|1[3-9]\d[ -]?[\d*]{4}[ -]?\d{4}|\+\d[\d ()-]{8,18}|0\d{2,3}-\d{7,8}|\(?\d{3}\)?[ .-]\d{3}[ .-]\d{4}"
    r"|\d{6}(19|20)\d{9}[\dx]|\d{3}-\d\d-\d{4}"
    r"|\d+ .+ (st|street|rd|road|ave|avenue|lane|ln|drive|dr|blvd|way|court|ct)\b.*|.*[路街区巷].*\d{3,4}室)$"
)
_CONTACT_NAME = (
    r"(phone|mobile|(^| )(tel|cell|fax|ssn|qq|iban)|passport)( (no|number|\d))?$"
    r"|(电话|電話|手机|手機|联系方式|身份证|身分證|证件|护照|微信)([号號][码碼]?|\d)?$"
)
_ALWAYS_NAMES = r"^(full|first|last|given|family|middle|sur|nick|real|user) ?name$|姓名|昵称"
_OFTEN_NAMES = rf"({PERSON}) ?(name|名称|名)?$|^(name|名字)$"
_NEVER_NAMES = r"[市省区县镇乡村地址牌店站司品校]|city|town|brand|company|product|school"
_LATIN_NAME = r"""^\p{Latin}+(?:[ ,.'"()-]+\p{Latin}+){1,8}[."')]*$"""
_COMMON_NAMES = (
    "mr|mrs|ms|miss|james|john|robert|michael|william|david|richard|joseph|thomas|charles|daniel|matthew|mark|paul|"
    "steven|peter|andrew|kevin|brian|tom|bob|mary|patricia|jennifer|linda|elizabeth|susan|jessica|sarah|karen|lisa|"
    "anna|emma|emily|laura|maria|alice|smith|johnson|williams|brown|jones|garcia|miller|davis|martinez|wilson|"
    "anderson|taylor|lee|wang|li|zhang|liu|chen|yang|huang|zhao|wu|zhou"
)
_SURNAMES = (
    "王李张刘陈杨黄赵吴周徐孙马朱胡郭何林高罗郑梁谢宋唐许韩邓冯曹彭曾肖田董潘袁蔡蒋余于杜叶程魏苏吕丁任卢姚沈钟姜崔谭陆范汪廖石金韦贾"
    "夏付方邹熊白孟秦邱侯江尹薛闫雷龙黎史陶贺毛段郝顾龚邵万覃武钱戴严莫孔常汤赖萧傅阎施洪褚卫尤华欧"
    "張劉陳楊黃趙吳孫馬羅鄭謝許韓鄧馮蔣葉蘇呂盧鍾譚陸賴蕭莊"
)
_MOSTLY, _MANY_NAMES = 0.8, 20


def mostly(cells: pl.Series, pattern: str, share: float = _MOSTLY) -> bool:
    return bool(cells.str.contains(pattern).sum() >= share * max(1, len(cells)))


def is_personal(words: str, cells: pl.Series) -> bool:
    """Return whether a column holds personal details. `words` is its name and `cells` a sample, both in lower case."""
    if mostly(cells, _CONTACT) or (re.search(_CONTACT_NAME, words) and mostly(cells, r"^\+?[a-z]*[\d ()*-]{7,}x?$")):
        return True
    if len(names := cells.unique()) < 3 or re.search(_NEVER_NAMES, words):
        return False
    if re.search(_ALWAYS_NAMES, words):
        return mostly(names, r"\p{L}")
    is_named, are_many = re.search(_OFTEN_NAMES, words), len(names) >= _MANY_NAMES
    if mostly(names, rf"^[{_SURNAMES}][\p{{Han}}*]{{1,2}}$") and not mostly(names, "[市县州区]$", 0.2):
        return bool(is_named) or (are_many and names.str.head(1).n_unique() > 2)
    if not mostly(names, _LATIN_NAME):
        return False
    if mostly(names, rf"\b({_COMMON_NAMES})\b", 0.25):
        return bool(is_named) or are_many
    return bool(is_named) and are_many and mostly(names, r"^\S+( \S+){1,2}$")
