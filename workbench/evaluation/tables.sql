-- How far each kind of evaluator (code or model) has got with a task. The scores themselves are spans.
CREATE TABLE all_evaluated (
    task INTEGER NOT NULL REFERENCES all_tasks ON DELETE CASCADE,
    owner TEXT NOT NULL,
    source TEXT NOT NULL,
    spans INTEGER NOT NULL,
    skipped TEXT NOT NULL,  -- JSON: why each evaluator that gave no score did not; never trace text
    PRIMARY KEY (task, source)
) WITHOUT ROWID;

CREATE TABLE all_cursors (
    owner TEXT NOT NULL,
    job TEXT NOT NULL,
    change INTEGER NOT NULL,
    PRIMARY KEY (owner, job)
) WITHOUT ROWID;

CREATE TABLE all_judge_spend (
    owner TEXT NOT NULL,
    day TEXT NOT NULL,
    usd REAL NOT NULL,
    PRIMARY KEY (owner, day)
) WITHOUT ROWID;
