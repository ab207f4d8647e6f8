CREATE TABLE tokens (
    name TEXT PRIMARY KEY,
    digest TEXT NOT NULL UNIQUE,
    role TEXT NOT NULL,
    tenant TEXT NOT NULL,
    created_ns INTEGER NOT NULL
);

-- The row whose tenant is empty applies to every tenant that has none of its own.
CREATE TABLE retention (
    tenant TEXT PRIMARY KEY,
    content_seconds REAL,
    metadata_seconds REAL
);

CREATE TABLE all_audit (
    id INTEGER PRIMARY KEY,
    owner TEXT NOT NULL,
    time_ns INTEGER NOT NULL,
    actor TEXT NOT NULL,
    action TEXT NOT NULL,
    subject TEXT NOT NULL
);
