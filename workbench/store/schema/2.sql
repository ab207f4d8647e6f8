-- Format 2, in the SQL that both engines take. Once released, this file never changes: a later format is a step in
-- migration.py. There are no foreign keys: tables.py says what goes with a task, and deletion.py deletes it.

-- One row. Ids are counted here, so that none is used twice.
CREATE TABLE state (
    format BIGINT NOT NULL,
    identity TEXT NOT NULL,
    locked BIGINT NOT NULL DEFAULT 0,
    scrub_due BIGINT NOT NULL DEFAULT 0,
    scrubbed_ns BIGINT NOT NULL DEFAULT 0,
    last_task BIGINT NOT NULL DEFAULT 0,
    last_span BIGINT NOT NULL DEFAULT 0,
    last_piece BIGINT NOT NULL DEFAULT 0,
    last_layout BIGINT NOT NULL DEFAULT 0,
    last_change BIGINT NOT NULL DEFAULT 0
);

-- Spans and their content

CREATE TABLE spans (
    id BIGINT PRIMARY KEY,
    task BIGINT,
    start_ns BIGINT NOT NULL,
    end_ns BIGINT NOT NULL,
    dated_ns BIGINT NOT NULL,  -- its end, or its arrival if that was earlier
    resource BIGINT NOT NULL,  -- in layouts
    layout BIGINT NOT NULL,
    part SMALLINT NOT NULL,
    remote_parent SMALLINT NOT NULL,
    owner TEXT NOT NULL,
    trace_id TEXT NOT NULL,
    span_id TEXT NOT NULL,
    parent_id TEXT,
    fields TEXT NOT NULL,  -- JSON: the name, and the values that the layout names
    content BYTEA  -- ids of pieces
);
CREATE INDEX spans_of_trace ON spans (trace_id, span_id);
CREATE INDEX spans_of_task ON spans (task) WHERE task IS NOT NULL;
CREATE INDEX spans_outside_tasks ON spans (dated_ns) WHERE task IS NULL;
CREATE INDEX spans_with_content ON spans (dated_ns) WHERE content IS NOT NULL;

-- What many spans have in common: a resource, or a scope with the names of attributes.
CREATE TABLE layouts (
    id BIGINT PRIMARY KEY,
    hash BIGINT NOT NULL,
    owner TEXT NOT NULL,
    json TEXT NOT NULL
);
CREATE INDEX layouts_by_hash ON layouts (hash);

-- Each message, prompt, tool definition or document once, compressed. The two hashes are halves of one, of the owner too.
CREATE TABLE pieces (
    id BIGINT PRIMARY KEY,
    hash BIGINT NOT NULL,
    hash_rest BIGINT NOT NULL,
    body BYTEA NOT NULL
);
CREATE INDEX pieces_by_hash ON pieces (hash);

-- A holder is a task's id, or minus the id of a span in no task. A piece goes with its last holder.
CREATE TABLE uses (
    holder BIGINT NOT NULL,
    piece BIGINT NOT NULL,
    PRIMARY KEY (holder, piece)
) WITHOUT ROWID;
CREATE INDEX uses_of_piece ON uses (piece, holder);

-- Long traces with spans that have not been given to their tasks yet.
CREATE TABLE waiting (
    owner TEXT NOT NULL,
    trace_id TEXT NOT NULL,
    spans BIGINT NOT NULL,
    has_root BIGINT NOT NULL,
    changed_ns BIGINT NOT NULL,
    PRIMARY KEY (trace_id, owner)
) WITHOUT ROWID;

-- Tools whose results intake withholds.
CREATE TABLE side_effects (
    owner TEXT NOT NULL,
    tool TEXT NOT NULL,
    time_ns BIGINT NOT NULL,
    PRIMARY KEY (owner, tool)
) WITHOUT ROWID;

-- What is derived from spans

CREATE TABLE tasks (
    id BIGINT PRIMARY KEY,
    owner TEXT NOT NULL,
    trace_id TEXT NOT NULL,
    span_id TEXT,
    start_ns BIGINT NOT NULL,
    end_ns BIGINT NOT NULL,
    seconds DOUBLE PRECISION NOT NULL,
    name TEXT NOT NULL,
    status TEXT NOT NULL,
    outcome TEXT,
    result TEXT,  -- see results.py
    judged_by TEXT,
    failure_mode TEXT,
    error_type TEXT,
    workflow TEXT,
    session TEXT,
    "user" TEXT,
    tenant TEXT,
    agent TEXT,
    prompt_version TEXT,
    agent_version TEXT,
    model TEXT,
    service TEXT,
    environment TEXT,
    input_tokens BIGINT,
    output_tokens BIGINT,
    tokens BIGINT,
    cache_read_tokens BIGINT,
    cost DOUBLE PRECISION,
    unmetered_calls INTEGER NOT NULL,
    unpriced_calls INTEGER NOT NULL,
    spans INTEGER NOT NULL,
    steps INTEGER NOT NULL,
    model_failures INTEGER NOT NULL,
    tool_calls INTEGER NOT NULL,
    tool_failures INTEGER NOT NULL,
    retrievals INTEGER NOT NULL,
    empty_retrievals INTEGER NOT NULL,
    documents BIGINT,
    documents_in_prompt BIGINT,
    documents_cited BIGINT,
    repeated_calls INTEGER NOT NULL,
    security_events INTEGER NOT NULL,
    model_seconds DOUBLE PRECISION NOT NULL,
    retrieval_seconds DOUBLE PRECISION NOT NULL,
    tool_seconds DOUBLE PRECISION NOT NULL,
    queue_seconds DOUBLE PRECISION,
    evaluation_seconds DOUBLE PRECISION,
    first_token_seconds DOUBLE PRECISION,
    lowest_score DOUBLE PRECISION,
    failed_checks INTEGER,
    trajectory_score DOUBLE PRECISION,
    findings INTEGER NOT NULL,
    root_cause TEXT,
    has_content INTEGER NOT NULL,
    change BIGINT NOT NULL,
    changed_ns BIGINT NOT NULL,
    dated_ns BIGINT NOT NULL
);
CREATE INDEX tasks_of_trace ON tasks (trace_id);
CREATE INDEX tasks_of_session ON tasks (session, start_ns) WHERE session IS NOT NULL;
CREATE INDEX tasks_of_user ON tasks ("user", start_ns) WHERE "user" IS NOT NULL;
CREATE INDEX tasks_in_time ON tasks (start_ns, id);
CREATE INDEX tasks_judged_alone ON tasks (start_ns) WHERE session IS NULL AND result IS NOT NULL;
CREATE INDEX tasks_changed ON tasks (change);
CREATE INDEX tasks_dated ON tasks (has_content, dated_ns);

CREATE TABLE calls (
    task BIGINT NOT NULL,
    owner TEXT NOT NULL,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    version TEXT NOT NULL,
    calls INTEGER NOT NULL,
    failures INTEGER NOT NULL,
    repeats INTEGER NOT NULL,
    input_tokens BIGINT,
    output_tokens BIGINT,
    cache_read_tokens BIGINT,
    cost DOUBLE PRECISION,
    unpriced_calls INTEGER NOT NULL,
    result_size BIGINT,
    seconds DOUBLE PRECISION NOT NULL,
    durations TEXT NOT NULL,
    PRIMARY KEY (task, kind, name, version)
) WITHOUT ROWID;

CREATE TABLE scores (
    task BIGINT NOT NULL,
    owner TEXT NOT NULL,
    name TEXT NOT NULL,
    source TEXT NOT NULL,
    score DOUBLE PRECISION,
    label TEXT,
    PRIMARY KEY (task, name, source)
) WITHOUT ROWID;

CREATE TABLE findings (
    task BIGINT NOT NULL,
    owner TEXT NOT NULL,
    rank INTEGER NOT NULL,  -- 0 is the root cause if the task has one, and otherwise the gravest
    kind TEXT NOT NULL,
    subject TEXT NOT NULL,
    message TEXT NOT NULL,
    spans TEXT NOT NULL,  -- ids, with spaces between
    penalty DOUBLE PRECISION NOT NULL,
    start_ns BIGINT NOT NULL,  -- the task's
    PRIMARY KEY (task, rank)
) WITHOUT ROWID;
CREATE INDEX findings_in_time ON findings (start_ns, task);
CREATE INDEX findings_of_kind ON findings (kind, subject, start_ns);

CREATE TABLE memories (
    task BIGINT NOT NULL,
    owner TEXT NOT NULL,
    version TEXT NOT NULL,  -- the record's keyed hash
    written INTEGER NOT NULL,
    span TEXT NOT NULL,
    store TEXT NOT NULL,
    time_ns BIGINT NOT NULL,
    PRIMARY KEY (task, version, written)
) WITHOUT ROWID;
CREATE INDEX memories_written ON memories (version, time_ns) WHERE written = 1;

-- A task's failed calls, by what they say.
CREATE TABLE errors (
    task BIGINT NOT NULL,
    owner TEXT NOT NULL,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    fingerprint TEXT NOT NULL,
    error_type TEXT,
    code TEXT,
    party TEXT,  -- whether the call or the service was at fault
    calls INTEGER NOT NULL,
    span TEXT NOT NULL,
    start_ns BIGINT NOT NULL,
    pattern TEXT,
    PRIMARY KEY (task, kind, name, fingerprint)
) WITHOUT ROWID;
CREATE INDEX errors_alike ON errors (fingerprint, start_ns);

-- The input tokens of a task's calls to a model, apart for each cause of a broken prefix; see detection/inputs.py.
CREATE TABLE inputs (
    task BIGINT NOT NULL,
    owner TEXT NOT NULL,
    model TEXT NOT NULL,
    cause TEXT NOT NULL,  -- or empty
    calls INTEGER NOT NULL,
    tokens BIGINT NOT NULL,
    unmetered INTEGER NOT NULL,
    system BIGINT NOT NULL,
    tools BIGINT NOT NULL,
    history BIGINT NOT NULL,
    results BIGINT NOT NULL,
    documents BIGINT NOT NULL,
    unsplit BIGINT NOT NULL,
    repeated BIGINT NOT NULL,
    cached BIGINT NOT NULL,
    lost BIGINT NOT NULL,
    unpriced INTEGER NOT NULL,
    saving DOUBLE PRECISION NOT NULL,
    at_stake DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (task, model, cause)
) WITHOUT ROWID;
CREATE INDEX inputs_broken ON inputs (cause, task) WHERE cause != '';

-- The tools and sources that a task called, in order.
CREATE TABLE paths (
    task BIGINT PRIMARY KEY,
    owner TEXT NOT NULL,
    steps TEXT NOT NULL  -- JSON: the name of each, and whether it failed
) WITHOUT ROWID;

-- The tasks that started in a stretch of time, summed; see totals.py.
CREATE TABLE totals (
    width_ns BIGINT NOT NULL,
    start_ns BIGINT NOT NULL,
    owner TEXT NOT NULL,
    tasks BIGINT NOT NULL,
    sums TEXT NOT NULL,
    findings TEXT NOT NULL,
    durations TEXT NOT NULL,
    PRIMARY KEY (width_ns, start_ns, owner)
);

-- Conversations. `tenant` is the label, or empty.

CREATE TABLE conversations (
    session TEXT NOT NULL,
    owner TEXT NOT NULL,
    tenant TEXT NOT NULL,
    shared INTEGER NOT NULL,  -- whether several tenants of the owner use this session id
    "user" TEXT,
    start_ns BIGINT NOT NULL,
    end_ns BIGINT NOT NULL,
    dated_ns BIGINT NOT NULL,
    tasks INTEGER NOT NULL,
    result TEXT,
    judged_by TEXT,
    risk DOUBLE PRECISION,
    reasons TEXT,  -- JSON
    PRIMARY KEY (session, owner, tenant)
) WITHOUT ROWID;
CREATE INDEX conversations_in_time ON conversations (start_ns);
CREATE INDEX conversations_judged ON conversations (start_ns) WHERE result IS NOT NULL;

-- The risk of a task that has no session.
CREATE TABLE risks (
    task BIGINT PRIMARY KEY,
    owner TEXT NOT NULL,
    risk DOUBLE PRECISION NOT NULL,
    reasons TEXT NOT NULL  -- JSON
) WITHOUT ROWID;

-- What a tenant's judged conversations have taught.
CREATE TABLE risk_models (
    owner TEXT PRIMARY KEY,
    stamp TEXT NOT NULL,  -- a hash of those conversations; empty after a deletion
    time_ns BIGINT NOT NULL,
    change BIGINT NOT NULL,  -- tasks up to this one have their risk
    model TEXT  -- JSON
);

-- What was said of a conversation, which may not have arrived.
CREATE TABLE outcomes (
    session TEXT NOT NULL,
    owner TEXT NOT NULL,
    tenant TEXT NOT NULL,
    name TEXT NOT NULL,
    source TEXT NOT NULL,
    "user" TEXT,
    score DOUBLE PRECISION,
    label TEXT,
    outcome TEXT,
    comment TEXT,
    reviewer TEXT,
    dated_ns BIGINT NOT NULL,
    PRIMARY KEY (session, owner, tenant, name, source)
);

-- Evaluation and review

-- How far each kind of evaluator (code or model) has got with a task. The scores themselves are spans.
CREATE TABLE evaluated (
    task BIGINT NOT NULL,
    owner TEXT NOT NULL,
    source TEXT NOT NULL,
    spans INTEGER NOT NULL,
    skipped TEXT NOT NULL,  -- JSON: why each evaluator that gave no score did not; never trace text
    PRIMARY KEY (task, source)
) WITHOUT ROWID;

CREATE TABLE cursors (
    owner TEXT NOT NULL,
    job TEXT NOT NULL,
    change BIGINT NOT NULL,
    PRIMARY KEY (owner, job)
) WITHOUT ROWID;

CREATE TABLE judge_spend (
    owner TEXT NOT NULL,
    day TEXT NOT NULL,
    usd DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (owner, day)
) WITHOUT ROWID;

-- Every revision. The highest stands, and whoever saves must have seen it.
CREATE TABLE reviews (
    task BIGINT NOT NULL,
    owner TEXT NOT NULL,
    revision INTEGER NOT NULL,
    label TEXT NOT NULL,
    failure_mode TEXT,
    expected TEXT,
    reviewer TEXT NOT NULL,
    time_ns BIGINT NOT NULL,
    PRIMARY KEY (task, revision)
);

CREATE TABLE drafts (
    task BIGINT NOT NULL,
    owner TEXT NOT NULL,
    reviewer TEXT NOT NULL,
    form TEXT,
    time_ns BIGINT NOT NULL,
    PRIMARY KEY (task, reviewer)
);

-- Datasets and the gate

-- A copy of its task's content, so it is erased and expires with that.
CREATE TABLE cases (
    task BIGINT NOT NULL,
    owner TEXT NOT NULL,
    dataset TEXT NOT NULL,
    added_ns BIGINT NOT NULL,
    line TEXT,
    revision INTEGER,  -- of the review that it agrees with
    PRIMARY KEY (task, dataset)
);
CREATE INDEX cases_of_dataset ON cases (dataset);

CREATE TABLE imported_cases (
    owner TEXT NOT NULL,
    dataset TEXT NOT NULL,
    name TEXT NOT NULL,
    added_ns BIGINT NOT NULL,
    line TEXT NOT NULL,
    PRIMARY KEY (owner, dataset, name)
);

CREATE TABLE gate_runs (
    owner TEXT NOT NULL,
    run TEXT NOT NULL,
    dataset TEXT NOT NULL,
    time_ns BIGINT NOT NULL,
    actor TEXT NOT NULL,
    passed INTEGER NOT NULL,
    summary TEXT NOT NULL,  -- JSON, without content
    PRIMARY KEY (owner, run)
);

CREATE TABLE gate_results (
    owner TEXT NOT NULL,
    run TEXT NOT NULL,
    name TEXT NOT NULL,
    task BIGINT,  -- that the case was made from
    trace_id TEXT,  -- of the run
    verdict TEXT NOT NULL,
    report TEXT,
    PRIMARY KEY (owner, run, name)
);
CREATE INDEX gate_results_of_task ON gate_results (task);

-- What a webhook has been told, or is still to be.
CREATE TABLE notices (
    owner TEXT NOT NULL,
    subject TEXT NOT NULL,
    time_ns BIGINT NOT NULL,
    attempts INTEGER NOT NULL,
    message TEXT,  -- until it is delivered
    PRIMARY KEY (owner, subject)
);

-- Access

CREATE TABLE tokens (
    name TEXT PRIMARY KEY,
    digest TEXT NOT NULL UNIQUE,
    role TEXT NOT NULL,
    tenant TEXT NOT NULL,
    created_ns BIGINT NOT NULL
);

CREATE TABLE sign_ins (
    digest TEXT PRIMARY KEY,  -- of the cookie
    token TEXT NOT NULL,  -- its digest
    expires_ns BIGINT NOT NULL
);

-- The row whose tenant is empty applies to every tenant that has none of its own.
CREATE TABLE retention (
    tenant TEXT PRIMARY KEY,
    content_seconds DOUBLE PRECISION,
    metadata_seconds DOUBLE PRECISION
);

CREATE TABLE audit (
    id BIGSERIAL PRIMARY KEY,
    owner TEXT NOT NULL,
    time_ns BIGINT NOT NULL,
    actor TEXT NOT NULL,
    action TEXT NOT NULL,
    subject TEXT NOT NULL
);
