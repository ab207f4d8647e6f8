-- Both tables are rebuilt from a task's spans each time that it changes. They hold metadata only.

CREATE TABLE all_findings (
    task INTEGER NOT NULL REFERENCES all_tasks ON DELETE CASCADE,
    owner TEXT NOT NULL,
    rank INTEGER NOT NULL,  -- 0 is the root cause if the task has one, and otherwise the gravest
    kind TEXT NOT NULL,
    subject TEXT NOT NULL,
    message TEXT NOT NULL,
    spans TEXT NOT NULL,    -- ids, with spaces between
    penalty REAL NOT NULL,
    PRIMARY KEY (task, rank)
) WITHOUT ROWID;

CREATE TABLE all_memories (
    task INTEGER NOT NULL REFERENCES all_tasks ON DELETE CASCADE,
    owner TEXT NOT NULL,
    version TEXT NOT NULL,  -- the record's keyed hash
    written INTEGER NOT NULL,
    span TEXT NOT NULL,
    store TEXT NOT NULL,
    time_ns INTEGER NOT NULL,
    PRIMARY KEY (task, version, written)
) WITHOUT ROWID;
CREATE INDEX memory_writes ON all_memories (version, time_ns) WHERE written;
