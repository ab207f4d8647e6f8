"""Seeded text that reads like support traffic and differs from call to call."""

import random
import re
import string

MARK = re.compile(rb"zq[a-z]{8}qz")
"""A made-up word in each prompt and reply, by which the receiver sees whose content arrived."""

_WHO = ("The customer", "Our warehouse", "The courier", "A colleague in billing", "The supplier", "Her manager")
_DID = ("confirmed", "asked about", "has not yet received", "wants to change", "checked", "sent back", "didn’t expect")
_WHAT = (
    "the replacement for the blue kettle",
    "order {number}",
    "an invoice of ${price}",
    "the delivery window for next week",
    "{few} boxes of printer paper",
    "the terms of the extended warranty",
    "a discount of {few}% on the yearly plan",
    "the address on the shipping label",
    'the item listed as "out of stock"',
)
_WHEN = (
    "before the weekend",
    "on 2026-03-{few:02d}",
    "after waiting for {few} days",
    "because the first parcel arrived damaged",
    "although nobody had mentioned it earlier",
    "and would like a written answer",
    "while the account was still under review",
)


class Prose:
    def __init__(self) -> None:
        self._random = random.Random(0)
        self._sentences = [self._sentence() for _ in range(5000)]

    def _sentence(self) -> str:
        pick = self._random
        text = " ".join(pick.choice(part) for part in (_WHO, _DID, _WHAT, _WHEN))
        text = text.format(
            number=pick.randrange(10**4, 10**7), price=pick.randrange(10**5) / 100, few=pick.randint(2, 28)
        )
        if pick.random() < 0.005:
            text += f" (write to buyer{pick.randrange(1000)}@example.com)"
        return text + pick.choice((". ", ". ", ". ", ".\n"))

    def text(self, size: int) -> str:
        """About `size` characters."""
        return "".join(self._random.choices(self._sentences, k=max(1, round(size / 80))))

    def marked(self, size: int) -> str:
        return f"{self.text(size)}Reference zq{''.join(self._random.choices(string.ascii_lowercase, k=8))}qz."

    def words(self, count: int) -> str:
        """Exactly `count` words, the last of them a mark."""
        return " ".join(self.marked(count * 10).split()[-count:])
