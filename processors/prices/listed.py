"""List prices, as the installed genai-prices has them."""

from datetime import datetime
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from spanloom.core.guard import warn_once
from spanloom.processors.prices.library import PrivatePackage
from spanloom.processors.prices.tariff import Rates

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, Provider

_STANDARD_TIERS = ("", "default", "standard", "auto", "on_demand")
_TIER_KEYS = ("service_tier", "speed", "processing")


class Listing(NamedTuple):
    seller: "Provider"
    model: "ModelInfo"

    def rates(self, tier: str, at: datetime) -> Rates | None:
        """None for a tier that has no listed price at that time."""
        is_resold = not any(self.model is own for own in self.seller.models)  # a maker's tiers are its own
        context = {} if is_resold else dict.fromkeys(_TIER_KEYS, tier)
        if tier not in _STANDARD_TIERS and not any(
            variant.when.items() <= context.items() and (variant.constraint is None or variant.constraint.active(at))
            for variant in self.model.price_variants or ()
        ):
            return None
        prices = vars(self.model.get_prices(at, context))
        return {unit: _steps(price) for unit, price in prices.items() if price is not None}


@cache
def sellers() -> dict[str, "Provider"]:
    try:
        return {seller.id: seller for seller in PrivatePackage().data.providers}
    except Exception as error:
        warn_once(__name__, "genai-prices cannot be read (%r), so no call gets a list price", error)
        return {}


def seller_named(name: str) -> str | None:
    """For a name that only resembles a seller's, such as `openai.chat`."""
    return next((key for key, it in sellers().items() if it.provider_match and it.provider_match.is_match(name)), None)


def maker_of(model: str) -> str | None:
    return next((key for key, it in sellers().items() if it.model_match and it.model_match.is_match(model)), None)


def find(seller_id: str, name: str) -> Listing | None:
    if (seller := sellers().get(seller_id)) is None:
        return None
    model = seller.find_model(name, all_providers=list(sellers().values()))
    return None if model is None else Listing(seller, model)


def _steps(price: Any) -> float | list[tuple[int, float]]:
    if hasattr(price, "tiers"):
        return [(0, float(price.base)), *((tier.start, float(tier.price)) for tier in price.tiers)]
    return float(price)
