"""Keeps the risk of each conversation that has no result, from those that have one. Each tenant learns alone."""

import pickle
import subprocess
import sys
import time
from collections.abc import Sequence
from hashlib import sha256

import orjson

from spanloom.core.errors import UserError
from spanloom.workbench.analysis.risk_model import FEWEST, RiskModel
from spanloom.workbench.store.core import EVERYTHING, Store
from spanloom.workbench.store.queries import profiles, risks
from spanloom.workbench.store.queries.profiles import Profile
from spanloom.workbench.store.queries.risks import Learned

_STEP = 2000  # tasks in a transaction
_REST_NS_A_TASK = 2 * 10**6  # before a server learns again: rating every task anew takes a hundredth of this
_LEAST_REST_NS = 15 * 10**9  # learning takes seconds, and a judge may add results all the time


def refresh(store: Store) -> None:
    """Learn again if the results have changed, and rate what is new. With nothing to do, it writes nothing."""
    for own in risks.tenants(store):
        learned = risks.learned(own)
        if not (store.in_background and learned and learned.stamp and _is_resting(own, learned)):
            heads, _ = profiles.judged(own, EVERYTHING)
            stamp = sha256(repr(heads).encode()).hexdigest()[:16]
            if not learned or stamp != learned.stamp:
                model = _learn(profiles.read(own, heads), apart=store.in_background)
                learned = Learned(stamp, time.time_ns(), 0, orjson.dumps(model).decode())
                risks.replace_model(own, learned if heads else None, clear=not model.weights)
        if learned and learned.model and (model := RiskModel(**orjson.loads(learned.model))).weights:
            _rate(own, model, learned)


def _is_resting(store: Store, learned: Learned) -> bool:
    return time.time_ns() - learned.time_ns < max(_LEAST_REST_NS, store.count() * _REST_NS_A_TASK)


def _learn(sample: Sequence[Profile], apart: bool) -> RiskModel:
    failed = sum(profile.has_failed for profile in sample)
    if min(failed, len(sample) - failed) < FEWEST:
        return RiskModel(len(sample), failed)
    if apart:  # scikit-learn would keep 90 MB of a server's memory for good
        command = [sys.executable, "-P", "-m", f"{__package__}.risk_learning"]
        child = subprocess.run(command, input=pickle.dumps(sample), capture_output=True)
        if child.returncode:
            cause = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise UserError(f"it could not be learned: {cause}")
        return RiskModel(**orjson.loads(child.stdout))
    from spanloom.workbench.analysis.risk_learning import learn  # scikit-learn takes seconds to import

    return learn(sample)


def _rate(store: Store, model: RiskModel, learned: Learned) -> None:
    after = learned.change
    while (batch := profiles.unjudged(store, after, _STEP))[1] > after:
        heads, after = batch
        rated = {profile.head.key: model.rate(profile) for profile in profiles.read(store, heads)}
        if not risks.save(store, rated, learned.stamp, after):
            return


def notes(store: Store) -> list[str]:
    """How far the risks can be trusted, or why there are none: a sentence for each tenant that has results."""
    models = risks.models(store)
    return [
        f"{f'{owner}: ' * (len(models) > 1)}{RiskModel(**orjson.loads(model)).note}" for owner, model in models.items()
    ]
