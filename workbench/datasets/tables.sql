-- A case is a copy of its task's content, so it is erased and expires with that.
CREATE TABLE all_cases (
    task INTEGER NOT NULL REFERENCES all_tasks ON DELETE CASCADE,
    owner TEXT NOT NULL,
    dataset TEXT NOT NULL,
    added_ns INTEGER NOT NULL,
    line CONTENT_TEXT,
    PRIMARY KEY (task, dataset)
);
CREATE INDEX cases_by_dataset ON all_cases (dataset);
