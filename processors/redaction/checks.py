"""What a pattern cannot say: checksums, and whether a number is something harmless such as an order or a date.

A check takes the text and a candidate's bounds, and returns where the value ends or None. Each looks only a fixed
distance around the candidate, which keeps redaction linear.
"""

import re
from contextlib import suppress
from ipaddress import IPv6Address

IBAN_LENGTHS = {
    country: length
    for length, countries in {
        15: "NO",
        16: "BE",
        18: "DK FI FK FO GL NL SD",
        19: "MK SI",
        20: "AT BA EE KZ LT LU MN XK",
        21: "CH HR LI LV",
        22: "BG BH CR DE GB GE IE ME RS VA",
        23: "AE GI IL IQ OM SO TL",
        24: "AD CZ ES MD PK RO SA SE SK TN VG",
        25: "LY PT ST",
        26: "IS TR",
        27: "BI DJ FR GR IT MC MR SM",
        28: "AL AZ BY CY DO GT HN HU LB NI PL SV",
        29: "BR EG PS QA UA",
        30: "JO KW MU YE",
        31: "MT SC",
        32: "LC",
        33: "RU",
    }.items()
    for country in countries.split()
}

# After the first kind of word, any run of digits is a phone number. After the second, only one in groups.
_SURE_WORDS = r"(?:tele|cell)?phone|tel(?:\b|_)|telefon|mobile|cell\b|fax|whatsapp|landline|hotline|msisdn"
_SURE_WORDS += (
    r"|(?:call|ring|dial|text|reach|contact)\w* (?:me|us|him|her|them|you|back|at|on)\b|(?:desk|office|home|work):"
)
_SURE_WORDS += r"|voicemail|sms\b|code to\b|hold of|emergency contact|(?:me|us) a (?:call|ring)"
_LIKELY_WORDS = r"(?:call|ring|dial|text|reach|contact|answer|messag)(?:e|s|es|ed|ing)? "
_LIKELY_WORDS += "|number |contact"
PHONE_WORDS = f"{_SURE_WORDS}|{_LIKELY_WORDS}"
PHONE_WORDS_ZH = "电话|手机|座机|传真|致电|拨打|联系方式"

_sure_phone_word = re.compile(f"{_SURE_WORDS}|{PHONE_WORDS_ZH}".encode(), re.I).search
# Or these, where they stand nearest to the digits.
_near_phone_word = re.compile(
    rb"(?:\b(?:call|ring|dial|text)|\b(?:my|the|new|this|his|her) number(?: is| was| to| on my \w+(?: is| to)?)?:?) $",
    re.I,
).search
_phone_word = re.compile(f"{PHONE_WORDS}|{PHONE_WORDS_ZH}".encode(), re.I).search
_card_word = re.compile(r"card|\bcc\b|visa|amex|maestro|\bpan\b|credit|debit|卡".encode(), re.I).search
_label = re.compile(
    r"(?:(?:order|invoice|tracking|ticket|case|product|item|sku|isbn|ean|upc|serial|ref(?:erence)?|transaction"
    r"|shipment|licen[cs]e|booking|account|part|model|version|build|timestamp|tokens?|price|amount|total|zip|code)"
    r"s?[ _-]?(?:numbers?|no\.?|ids?)?"
    r"|\bid|_id|_at|_[mn]s|订单|单号|编号|流水号|订单号码?)"
    r"(?: is| was|是|为|：)?[\s\\\"':=#\[]*$|(?:[$]|€|£|¥) ?$".encode(),
    re.I,
).search
_MAJOR_CARD = re.compile(rb"(?:4\d|5[1-5]|2[2-7]|35|6[045])\d{14}|3[47]\d{13}|62\d{14,17}")
_OTHER_CARD = re.compile(rb"[3-6]\d+|(?:1800|2131)\d{11}|8[12]\d{14}|0604\d{8}")
_UUID = re.compile(rb"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.I)
_NOT_A_PHONE = re.compile(
    rb"(?:19|20)\d\d([./-])[01]?\d\1[0-3]?\d(?!\d)|[0-3]?\d([ ./-])[0-3]?\d\2(?:19|20)\d\d(?!\d)"  # dates
    rb"|(?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d$|1[5-9]\d{8}(?:\d{3})?$"  # a date with no separators; a timestamp
    rb"|(?:19|20)\d\d\\*/[01]?\d\\*/[0-3]?\d(?!\d)|[0-3]?\d\\*/[0-3]?\d\\*/\d\d"  # dates with escaped slashes
    rb"|\d\d([./-])\d\d\3\d\d \d\d$|\(?(?:19|20)\d\d\)? ?[ -](?:19|20)\d\d$|\((?:19|20)\d\d\)"  # date and hour; years
    rb"|\+?\d+\.\d+$|\d{1,3}(?:\.\d{1,3}){3}$|\d{5}-\d{4}$|(?:\d[ .]){5}|0\.\d+ "  # decimals, IPs, ZIP+4, lists
)
_AUTH_SCHEME = re.compile(
    rb"(?i)(?:basic|bearer|digest|token|(?:api-?)?key|negotiate|ntlm|oauth) |aws4-|[\w-]++ (?=\S{12})\S*?\d"
)
_ASSET = re.compile(rb"@\dx\.(?:png|jpe?g|gif|webp|svg)$")
_URL_USER = re.compile(rb"""/\\*/[^\s/:@"\\]*:[^\s/"\\]*$""")
_JOINED_BEFORE, _JOINED_AFTER = re.compile(rb"\d[.-]$"), re.compile(rb"[.-]\d")
_ROW_BEFORE, _ROW_AFTER = re.compile(rb"\d[ ,]$"), re.compile(rb"[ ,:/]\d")
_AMOUNT_BEFORE = re.compile(
    rb"(?i)\b(?:revenue|sales|profit|budget|population|costs?|worth|sum|count|size|scores?|values|results|numbers|read"
    rb"|about|around|over|than|usd|eur)\b[^.\n]*$"
)
_AMOUNT_AFTER = re.compile(
    r" ?(?:[%$]|€|£|¥|元|zł|(?i:usd|eur|gbp|chf|kr|[kmg]b)\b"  # a unit, or what is counted
    r"|(?!(?:is|was|as|has|belongs|[a-z]+ss)\b)[a-z]+s\b|people)".encode()
)
_NON_DIGITS = bytes(set(range(256)) - set(b"0123456789"))
_DOUBLED = bytes.maketrans(b"0123456789", b"0246813579")


def before(data: bytes, start: int, size: int = 40) -> bytes:
    return data[max(0, start - size) : start]


def _digits(value: bytes) -> bytes:
    return value.translate(None, _NON_DIGITS)


def _in_uuid(data: bytes, start: int, end: int) -> bool:
    around = _UUID.finditer(data, max(0, start - 36), end + 36)
    return any(found.start() < end and start < found.end() for found in around)


def _is_reference(data: bytes, start: int, end: int) -> bool:
    """Whether the number is labelled as something else, or is part of a longer id."""
    lead = before(data, start, 32)
    return bool(_label(lead) or _JOINED_BEFORE.search(lead[-2:]) or _JOINED_AFTER.match(data, end)) or _in_uuid(
        data, start, end
    )


def luhn(digits: bytes) -> bool:
    return (sum(digits[-1::-2]) + sum(digits[-2::-2].translate(_DOUBLED)) - 48 * len(digits)) % 10 == 0


def card(data: bytes, start: int, end: int) -> int | None:
    """One long number in ten passes Luhn's check, so the issuer's prefix and the words before it count too."""
    while len(digits := _digits(data[start:end])) >= 12:
        if luhn(digits) and not _in_uuid(data, start, end):
            if _MAJOR_CARD.fullmatch(digits):
                return end
            lead = before(data, start)
            in_word = lead[-1:].isalpha() and lead[-2:-1] != b"\\"
            if not _is_reference(data, start, end) and (
                _card_word(lead) or (_OTHER_CARD.fullmatch(digits) and not in_word)
            ):
                return end
        if len(digits) <= 16:
            break
        end = start + len(data[start:end].rstrip(b"0123456789")) - 1  # the last group may be a security code
    return None


def iban(data: bytes, start: int, end: int) -> int | None:
    length = IBAN_LENGTHS[data[start : start + 2].upper().decode()]
    places = [place for place in range(start, end) if data[place] not in b" -"][:length]
    if len(places) < length:
        return None
    rotated = "".join(str(int(chr(data[place]), 36)) for place in places[4:] + places[:4])
    end = places[-1] + 1
    in_id = data[end : end + 1].isalnum() or _in_uuid(data, start, end)
    return end if int(rotated) % 97 == 1 and not in_id else None


def cn_resident_id(data: bytes, start: int, end: int) -> int | None:
    """A mistyped id is still private, so a wrong check digit spares only a number that is labelled otherwise."""
    value = data[start:end].replace(b" ", b"").upper()
    total = sum((10 if char == ord("X") else char - 48) << (17 - place) for place, char in enumerate(value))
    return end if total % 11 == 1 or not _is_reference(data, start, end) else None


def cn_mobile(data: bytes, start: int, end: int) -> int | None:
    lead = before(data, start, 24)
    is_person = re.search(rb"(?i)(?:user|customer|member|contact)[ _.]?id\W*$", lead)  # often the mobile number
    return end if is_person or not _is_reference(data, start, end) else None


def us_ssn(data: bytes, start: int, end: int) -> int | None:
    return None if data.startswith(b"000", start) or _is_reference(data, start, end) else end


def phone(data: bytes, start: int, end: int) -> int | None:
    value = data[start:end].lower().partition(b"x")[0].rstrip(b" e")
    is_phone = len(_digits(value)) >= 7 and not _NOT_A_PHONE.match(value)
    return end if is_phone and not _is_reference(data, start, end) else None


def international_phone(data: bytes, start: int, end: int) -> int | None:
    value = data[start:end]
    is_amount = re.fullmatch(rb"\+\d+\.\d{1,6}|\+ \d+|\+0.*", value) or (
        re.search(rb"\d[eE ]$", before(data, start, 2)) and value[1:2] == b" "
    )
    is_exponent = re.search(rb"\d[eE]$", before(data, start, 2))
    return end if len(_digits(value)) >= 8 and not is_amount and not is_exponent else None


def national_phone(data: bytes, start: int, end: int) -> int | None:
    enough = len(_digits(data[start:end])) >= (8 if data.startswith(b"(", start) else 9)
    is_sequence = re.search(rb"\d[ :]$", before(data, start, 2)) and data.startswith(b"0", start)
    return phone(data, start, end) if enough and not is_sequence else None


def phone_in_context(data: bytes, start: int, end: int) -> int | None:
    word = _sure_phone_word if data[start:end].isdigit() else _phone_word
    lead = before(data, start, 64)
    in_word = lead[-1:].isalpha() and lead[-2:-1] != b"\\" and not word(lead[-6:])
    is_announced = word(lead) or (end - start >= 8 and _near_phone_word(lead))
    return phone(data, start, end) if is_announced and not in_word else None


def grouped_phone(data: bytes, start: int, end: int) -> int | None:
    """With no word to announce it, a number must be neither an amount nor a part of a row of numbers."""
    lead, value = before(data, start, 32), data[start:end]
    in_row = _ROW_BEFORE.search(lead[-3:]) or _ROW_AFTER.match(data, end)
    is_round = value.endswith(b"000") or (not re.search(rb"[1-9](?: |$)", value) and b" " in value)
    is_amount = _AMOUNT_BEFORE.search(lead) or _AMOUNT_AFTER.match(data, end)
    return None if in_row or is_round or is_amount else phone(data, start, end)


def phone_on_own_line(data: bytes, start: int, end: int) -> int | None:
    is_postcode = end - start == 8 and b"-" in data[start:end]  # as in Japan
    return None if is_postcode else phone(data, start, end)


def ipv4(data: bytes, start: int, end: int) -> int | None:
    is_version = re.search(rb"(?i)(?:\bv|version\W{0,8}|==|section )$", before(data, start, 16))
    return None if is_version or data.startswith((b"127.", b"0.0.0.0"), start) else end


def ipv6(data: bytes, start: int, end: int) -> int | None:
    value = data[start:end]
    is_slice = data[start - 1 : start] == b"[" and value.count(b":") == 2 and value.replace(b":", b"").isdigit()
    if _digits(value) and not is_slice:  # and `add::face` is code
        with suppress(ValueError):
            IPv6Address(value.decode())
            return end
    return None


def email(data: bytes, start: int, end: int) -> int | None:
    lead = before(data, start, 128)
    is_password = b"/" in lead and _URL_USER.search(lead) and not lead.endswith(b"mailto:")  # the host should stay
    return None if is_password or _ASSET.search(data, start, end) else end


def not_a_word(data: bytes, start: int, end: int) -> int | None:
    """Tells `Bearer x7Kq...` from `bearer instruments`."""
    value = data[start:end].rstrip(b".")
    return None if value.isalpha() and value[1:].islower() and len(value) < 20 else end


def api_key(data: bytes, start: int, end: int) -> int | None:
    """Tells a key from a name such as `sk-learn-pipeline-demo`."""
    return None if re.fullmatch(rb"sk-(?!proj|ant|test|live)[a-z]{1,12}(?:[-_][a-z]{1,12})+", data[start:end]) else end


def auth_scheme(data: bytes, start: int, end: int) -> int | None:
    """A known scheme, or any that is followed by something like a token. "Authorization: not required" is neither."""
    return end if _AUTH_SCHEME.match(data, start, end) else None
