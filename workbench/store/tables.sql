-- Format 1 is this file and every other workbench/*/tables.sql.
-- A table named all_X has an `owner` column, and is read through the view X, which shows one tenant's rows.
-- Rows that refer to a task go when it goes. Columns of type CONTENT_TEXT are emptied when its content expires.

CREATE TABLE all_tasks (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    owner TEXT NOT NULL,
    trace_id TEXT NOT NULL,
    span_id TEXT,
    start_ns INTEGER NOT NULL,
    end_ns INTEGER NOT NULL,
    seconds REAL NOT NULL,
    name TEXT NOT NULL,
    status TEXT NOT NULL,
    outcome TEXT,
    failure_mode TEXT,
    error_type TEXT,
    workflow TEXT,
    session TEXT,
    user TEXT,
    tenant TEXT,
    agent TEXT,
    prompt_version TEXT,
    agent_version TEXT,
    model TEXT,
    service TEXT,
    environment TEXT,
    input_tokens INTEGER,
    output_tokens INTEGER,
    tokens INTEGER,
    cache_read_tokens INTEGER,
    cost REAL,
    unmetered_calls INTEGER NOT NULL,
    unpriced_calls INTEGER NOT NULL,
    spans INTEGER NOT NULL,
    steps INTEGER NOT NULL,
    model_failures INTEGER NOT NULL,
    tool_calls INTEGER NOT NULL,
    tool_failures INTEGER NOT NULL,
    retrievals INTEGER NOT NULL,
    empty_retrievals INTEGER NOT NULL,
    documents INTEGER,
    documents_in_prompt INTEGER,
    documents_cited INTEGER,
    repeated_calls INTEGER NOT NULL,
    security_events INTEGER NOT NULL,
    model_seconds REAL NOT NULL,
    tool_seconds REAL NOT NULL,
    retrieval_seconds REAL NOT NULL,
    queue_seconds REAL,
    evaluation_seconds REAL,
    first_token_seconds REAL,
    lowest_score REAL,
    failed_checks INTEGER,
    trajectory_score REAL,
    findings INTEGER NOT NULL,
    root_cause TEXT,
    has_content INTEGER NOT NULL,
    change INTEGER NOT NULL,
    changed_ns INTEGER NOT NULL,
    words TEXT NOT NULL
);
CREATE INDEX tasks_by_trace ON all_tasks (trace_id);
-- It has all that the overview sums, which then never reads the wide rows.
CREATE INDEX tasks_by_start ON all_tasks (
    start_ns, id, owner, end_ns, status, outcome, tokens, cost, unpriced_calls, tool_failures, security_events,
    lowest_score, failed_checks, trajectory_score
);
CREATE INDEX tasks_by_session ON all_tasks (session) WHERE session IS NOT NULL;
CREATE INDEX tasks_by_change ON all_tasks (change);

CREATE TABLE all_calls (
    task INTEGER NOT NULL REFERENCES all_tasks ON DELETE CASCADE,
    owner TEXT NOT NULL,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    version TEXT NOT NULL,
    calls INTEGER NOT NULL,
    failures INTEGER NOT NULL,
    repeats INTEGER NOT NULL,
    input_tokens INTEGER,
    output_tokens INTEGER,
    cost REAL,
    result_size INTEGER,
    seconds REAL NOT NULL,
    durations TEXT NOT NULL,
    PRIMARY KEY (task, kind, name, version)
) WITHOUT ROWID;

CREATE TABLE all_scores (
    task INTEGER NOT NULL REFERENCES all_tasks ON DELETE CASCADE,
    owner TEXT NOT NULL,
    name TEXT NOT NULL,
    source TEXT NOT NULL,
    score REAL,
    label TEXT,
    PRIMARY KEY (task, name, source)
) WITHOUT ROWID;

CREATE TABLE all_resources (
    id INTEGER PRIMARY KEY,
    owner TEXT NOT NULL,
    attributes TEXT NOT NULL,
    UNIQUE (owner, attributes)
);

CREATE TABLE all_spans (
    id INTEGER PRIMARY KEY,
    owner TEXT NOT NULL,
    trace_id TEXT NOT NULL,
    span_id TEXT NOT NULL,
    parent_id TEXT,
    part INTEGER NOT NULL,
    remote_parent INTEGER NOT NULL,
    task INTEGER REFERENCES all_tasks ON DELETE CASCADE DEFERRABLE INITIALLY DEFERRED,
    start_ns INTEGER NOT NULL,
    end_ns INTEGER NOT NULL,
    resource INTEGER NOT NULL,
    name TEXT NOT NULL,
    attributes TEXT NOT NULL,
    details TEXT NOT NULL,
    waiting INTEGER  -- until it has been given to its task: how many spans its trace had with it
);
CREATE INDEX spans_by_trace ON all_spans (trace_id, span_id);
CREATE INDEX spans_waiting ON all_spans (owner, trace_id, waiting) WHERE waiting IS NOT NULL;
CREATE INDEX spans_by_task ON all_spans (task);

CREATE TABLE all_snapshots (
    span INTEGER PRIMARY KEY REFERENCES all_spans ON DELETE CASCADE,
    owner TEXT NOT NULL,
    end_ns INTEGER NOT NULL,
    content TEXT NOT NULL
);
CREATE INDEX snapshots_by_end ON all_snapshots (end_ns);

-- One row. Unlike max(change), it never goes back when tasks are deleted.
CREATE TABLE last_change (change INTEGER NOT NULL);
INSERT INTO last_change VALUES (0);
