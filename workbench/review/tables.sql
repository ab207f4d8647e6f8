CREATE TABLE all_reviews (
    task INTEGER PRIMARY KEY REFERENCES all_tasks ON DELETE CASCADE,
    owner TEXT NOT NULL,
    revision INTEGER NOT NULL,  -- whoever saves must have seen the one before
    label TEXT NOT NULL,
    failure_mode TEXT,
    expected CONTENT_TEXT,
    reviewer TEXT NOT NULL,
    time_ns INTEGER NOT NULL
);
