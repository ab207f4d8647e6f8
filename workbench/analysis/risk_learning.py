"""Fits a logistic regression to judged conversations, and finds out whether it is better than chance."""

import pickle
import sys
from collections import Counter
from collections.abc import Sequence

import numpy as np
import orjson
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import RepeatedStratifiedKFold, cross_val_score

from spanloom.workbench.analysis.risk_model import RiskModel, features_of
from spanloom.workbench.analysis.strata import on_one_thread
from spanloom.workbench.analysis.traits import lengths_of
from spanloom.workbench.store.queries.profiles import Profile

_MAX_FEATURES = 500
_FOLDS = 5
_LOOSENESS = 0.3  # scikit-learn's C
_MARGIN = 1.9  # standard errors above 0.5; on shuffled results, one model in about 15 gets there


@on_one_thread()
def learn(sample: Sequence[Profile]) -> RiskModel:
    failed = np.array([profile.has_failed for profile in sample])
    size, failures = len(sample), int(failed.sum())
    features = [features_of(profile) for profile in sample]
    counts = Counter(name for each in features for name in sorted(each))
    kept = {name for name, count in counts.most_common(_MAX_FEATURES) if count > 1}
    vectorizer = DictVectorizer(sparse=False)
    table = vectorizer.fit_transform([{name: each[name] for name in each.keys() & kept} for each in features])
    names, means = vectorizer.feature_names_, table.mean(axis=0)
    # Lengths are given the spread of a trait that half have. A rare trait keeps its small one, and so a small say.
    spreads = np.where(np.isin(names, list(lengths_of(sample[0]))), 2 * table.std(axis=0).clip(0.05), 1.0)
    table = (table - means) / spreads

    regression = LogisticRegression(C=_LOOSENESS, max_iter=1000)
    folds = RepeatedStratifiedKFold(n_splits=_FOLDS, n_repeats=5 if size < 1000 else 1, random_state=0)
    auc = round(float(cross_val_score(regression, table, failed, cv=folds, scoring="roc_auc").mean()), 3)
    regression.fit(table, failed)
    error = ((size + 1) / (12 * failures * (size - failures))) ** 0.5
    needed = round(0.5 + _MARGIN * error, 3)
    if auc <= needed:
        return RiskModel(size, failures, auc, needed)
    weights = regression.coef_[0] / spreads
    by_name = (dict(zip(names, each.tolist(), strict=True)) for each in (weights, means))
    return RiskModel(size, failures, auc, needed, float(regression.intercept_[0] - weights @ means), *by_name)


if __name__ == "__main__":  # for a server; see risk.py
    sys.stdout.buffer.write(orjson.dumps(learn(pickle.load(sys.stdin.buffer))))
