"""The keys that name personal data, and what a value under each must look like. `_` stands for any word break."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Literal

Kind = Literal["name", "birth", "street", "address", "postcode", "number", "person", "any name", "secret"]
"""An `address` need not be a street's. Under `person` stands a name or a record. `any name` may be a product's."""

PEOPLE = (
    "customer|user|client|patient|recipient|receiver|sender|consignee|guest|passenger|travell?er|employee|applicant"
    "|candidate|student|buyer|member|contact|person|holder|beneficiary|payee|payer|spouse|father|mother|guardian"
    "|insured|subscriber|caller|owner|doctor|attendee|kin"
)
KEYS: dict[Kind, str] = {
    "name": "(?:first|last|given|family|middle|maiden|sur|fore|full|legal|real|f|l)_names?|name_on_(?:card|account)"
    "|(?:card|account|policy)_holder(?:_name)?|姓名|姓氏|收件人|收货人|寄件人|联系人|持卡人|户名",
    "birth": "dob|(?:date|year)_of_birth|birth_(?:date|day|year)|born(?:_on)?|出生(?:日期|年月日?)|生日",
    "street": r"street(?:_(?:address|name|number|line))?_\d?|addr(?:ess)?_(?:line_\d?|\d)|house_(?:number|no)"
    "|住址|街道|门牌号?|(?:详细|收货|收件|家庭|居住|户籍)地址",
    "address": "addr(?:ess(?:es)?)?|line_[12]|(?:ship|deliver|bill)_to|地址",
    "postcode": "zip(?:_code)?|post(?:al)?_code|postal|邮编|邮政编码",
    "number": "(?:account|acct|routing|passport|licen[cs]e|id|identity|identification|id_card|insurance|policy"
    "|medical_record|tax|nhs|medicare|ni)_(?:number|num|no)|(?:national|tax|taxpayer|government|citizen|resident"
    "|personal|passport)_id|passport|driv(?:er'?s?|ing)_licen[cs]e|id_card|bank_account|sort_code|iban|nino|mrn"
    "|aadhaar|cpf|(?:身份证|护照)(?:号码?)?|(?:证件|社保|病历|驾驶证|卡|账|帐)号码?|银行账户",
    "person": f"(?:{PEOPLE})(?:s|_names?)?|people|(?:客户|顾客|患者|乘客)(?:名称)?|用户",
    "any name": "names?|名字",
}
_OF_NAME = "first|last|given|family|middle|full|姓|名"
_OF_STREET = r"lines?_?\d?|number|house|building|unit|apt|apartment|suite|text|formatted|full|detail|value"
# The keys inside an object that stands under a key of some kind, and their own kind. A digit numbers a table's row.
_PARTS: dict[Kind, tuple[str, Kind]] = {
    "name": (rf"{_OF_NAME}|text|value|\d+", "name"),
    "any name": (_OF_NAME, "name"),
    "birth": (r"date|year|month|day|value|iso|\d+", "birth"),
    "street": (rf"{_OF_STREET}|name|\d+", "street"),
    "address": (_OF_STREET, "street"),
}
STREET_WORDS = (
    "street|st|avenue|ave|road|rd|lane|ln|drive|dr|boulevard|blvd|court|ct|place|pl|way|square|terrace|parkway|pkwy"
    "|highway|close|crescent|circle|trail"
)
_SURNAMES_ZH = (
    "王李张刘陈杨黄赵吴周徐孙马朱胡郭何林高罗郑梁谢宋唐许韩冯邓曹彭曾肖田董袁潘于蒋蔡余杜叶程苏魏吕丁任沈姚卢姜崔钟谭陆汪范"
    "金石廖贾夏韦付方白邹孟熊秦邱江尹薛闫段雷侯龙史陶黎贺顾毛郝龚邵万钱严覃武戴莫孔向汤欧司"
)
_ABOUT_PERSON = "gender|sex|ssn|nationality|性别"
_WAYS_TO_REACH = "e_mail(?:_address)?|(?:tele)?phone(?:_(?:number|no))?|mobile|tel|age|电话|手机号?码?|邮箱|年龄"
_ABOUT_SALE = "(?:order|invoice|plan|subscription)_id|total|amount"
_ABOUT_THING = (
    "price|sku|(?:product|item|variant)_id|quantity|qty|brand|category|stock|rating|stars|cuisine|hours|website"
    "|version|arguments|parameters|价格|单价|数量|评分"
)


def with_breaks(keys: str) -> str:
    """A pattern for these keys however their words are joined."""
    return keys.replace("_", "[_ .-]?")


def _ending(keys: str) -> re.Pattern[str]:
    """Keys that end in these whole words. Chinese has no breaks, and 用户名 is a login where 户名 is a name."""
    return re.compile(f"(?:(?<![a-z])|(?![a-z]))(?<![用商租])(?:{keys.replace('_', '_?')})$")


_ENDINGS = {kind: _ending(keys) for kind, keys in KEYS.items()}
_ENDINGS["any name"] = re.compile("^(?:(?:display|preferred|billing|shipping|delivery)_?)?names?$|名字$")
_about_person, _reaches, _about_thing = (_ending(keys).search for keys in (_ABOUT_PERSON, _WAYS_TO_REACH, _ABOUT_THING))
_identifies, _about_sale = (_ending(keys).search for keys in (f"(?:{PEOPLE})_id", _ABOUT_SALE))
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|[^\w']+")

CAPITALISED = r"[^\W\d_a-z][^\W\d_]*+(?:['’.-][^\W\d_]++)*+"
FULL_NAME = rf"{CAPITALISED}(?:[.,]? (?:(?:de|del|da|di|van|von|der|la|le|bin|al) )*{CAPITALISED}){{1,3}}"
_NAME = r"[^\W\d_]++(?:[ .,'’·-]{1,2}[^\W\d_]++){0,6}\.?"
_NAME_ZH = rf"[{_SURNAMES_ZH}][一-鿿]{{1,3}}"
_NO_NAME = "(?i:string|str|none|null|nan|true|false|unknown|n/?a|required|optional|anonymous)$"
_NOT_PEOPLE = "Team|Service|Services|System|Group|Department|Bot|Agent|Inc|Ltd|LLC|GmbH"
_NO_STREET = r"(?!.*(?:://|@|\[REDACTED|[{}<>=]))"
SHAPES: dict[Kind, str] = {
    "name": f"(?!{_NO_NAME}){_NAME}",
    "birth": r"(?=.*\d)[\w ,./:+\\-]{1,40}",
    "street": rf"(?!{_NO_NAME}){_NO_STREET}(?=.*[\dA-Z\x80-\U0010ffff]).*",
    "address": rf"{_NO_STREET}(?:(?=.*\d)(?=.*[^\W\d]{{3}}).*\S[ ,].*"
    rf"|.* (?i:{STREET_WORDS})\b.*|.*[路街巷弄村号室区].*)",
    "postcode": r"(?=.*\d)[A-Za-z\d]{2,10}(?:[ -][A-Za-z\d]{2,4})?",
    "number": r"(?=(?:\D*\d){4})[A-Za-z\d*][A-Za-z\d *./\\-]{3,40}",
    "person": f"(?!.* (?:{_NOT_PEOPLE})$){FULL_NAME}|{_NAME_ZH}",
    "any name": rf"(?!{_NO_NAME})(?:(?![a-z]+$|[一-鿿]){_NAME}|{_NAME_ZH}|[一-鿿]{{2,3}}|[一-鿿]{{1,3}} \w{{1,4}})",
    "secret": r"(?!(?i:null|none|nan|true|false)$|[*•-]+$|\[REDACTED).+",
}
_SHAPES = {kind: re.compile(shape, re.DOTALL) for kind, shape in SHAPES.items()}


@lru_cache(maxsize=1024)
def _words(key: bytes) -> str:
    return _WORD_BREAK.sub("_", key.decode(errors="ignore")).strip("_").lower()


@lru_cache(maxsize=1024)
def kind_of(key: bytes) -> Kind | None:
    """What a key says of its value. The end of the key decides: `billingAddress`, `user[dob]`, `customer.zip`."""
    words = _words(key)
    return next((kind for kind, ending in _ENDINGS.items() if ending.search(words)), None)


@lru_cache(maxsize=1024)
def part_of(whole: Kind, key: bytes) -> Kind | None:
    keys, kind = _PARTS[whole]
    return kind if re.fullmatch(keys, _words(key)) else None


def fits(kind: Kind, value: bytes) -> bool:
    """Whether a value is what its key announces, and not a type, a placeholder or a server's address."""
    return bool(_SHAPES[kind].fullmatch(value.decode(errors="replace").strip()))


@lru_cache(maxsize=1024)
def _suggests(key: bytes) -> str:
    words, kind = _words(key), kind_of(key)
    if kind == "birth" or _about_person(words):
        return "person"
    if _about_thing(words):
        return "thing"
    if _identifies(words) or _about_sale(words):
        return "sale" if _about_sale(words) else "id"
    is_telling = kind not in (None, "person", "any name") and words != "full_name"  # a repository has one too
    return "contact" if is_telling or _reaches(words) else ""


def is_person(keys: Iterable[bytes], parent: bytes = b"") -> bool:
    """Whether a record with these keys, itself under the key `parent`, describes a person and not a thing."""
    signs = set(map(_suggests, keys))
    if "person" in signs or kind_of(parent) in ("person", "name"):
        return True
    is_addressee = kind_of(parent) == "address" or _words(parent) in ("shipping", "billing")
    is_profile = "id" in signs and "sale" not in signs  # in an order, a customer's id says only whose it is
    return "thing" not in signs and ("contact" in signs or is_addressee or is_profile)
