-- The words of each piece, in one row or more. Every search reads the whole list of pending entries, so it is short.
CREATE TABLE words (piece BIGINT NOT NULL, words TSVECTOR NOT NULL);
CREATE INDEX words_of_piece ON words (piece);
CREATE INDEX words_searched ON words USING gin (words) WITH (gin_pending_list_limit = 1024);

-- For lists of millions of tasks. SQLite, which keeps no statistics, would choose badly among so many.
CREATE INDEX tasks_of_owner ON tasks (owner, start_ns, id);
CREATE INDEX tasks_of_tenant ON tasks (tenant, start_ns) WHERE tenant IS NOT NULL;
CREATE INDEX tasks_of_workflow ON tasks (workflow, start_ns) WHERE workflow IS NOT NULL;
CREATE INDEX tasks_of_service ON tasks (service, start_ns);
CREATE INDEX tasks_of_prompt ON tasks (prompt_version, start_ns) WHERE prompt_version IS NOT NULL;
CREATE INDEX tasks_of_agent ON tasks (agent_version, start_ns) WHERE agent_version IS NOT NULL;
CREATE INDEX tasks_unsuccessful ON tasks (status, start_ns) WHERE status != 'success';
CREATE INDEX tasks_with_mode ON tasks (failure_mode, start_ns) WHERE failure_mode IS NOT NULL;
CREATE INDEX tasks_failed ON tasks (start_ns, id) WHERE status = 'failed' OR result = 'failure';
CREATE INDEX tasks_with_events ON tasks (start_ns) WHERE security_events > 0;
CREATE INDEX tasks_with_failing_tools ON tasks (start_ns) WHERE tool_failures > 0;
CREATE INDEX tasks_by_cost ON tasks (cost DESC NULLS LAST, id DESC);
CREATE INDEX tasks_by_tokens ON tasks (tokens DESC NULLS LAST, id DESC);
CREATE INDEX tasks_by_seconds ON tasks (seconds DESC, id DESC);
CREATE INDEX tasks_by_score ON tasks (lowest_score, trajectory_score, id DESC);
CREATE INDEX tasks_by_trajectory ON tasks (trajectory_score, id DESC);
CREATE INDEX calls_by_name ON calls (name);
CREATE INDEX calls_by_version ON calls (version) WHERE version != '';

-- A filter's value that is not stored as it was typed is looked for in any letter case.
CREATE INDEX tasks_folded_session ON tasks (lower(session));
CREATE INDEX tasks_folded_user ON tasks (lower("user"));
CREATE INDEX tasks_folded_workflow ON tasks (lower(workflow));
CREATE INDEX tasks_folded_tenant ON tasks (lower(tenant));
CREATE INDEX tasks_folded_prompt_version ON tasks (lower(prompt_version));
CREATE INDEX tasks_folded_agent_version ON tasks (lower(agent_version));
CREATE INDEX tasks_folded_service ON tasks (lower(service));
CREATE INDEX calls_folded_name ON calls (lower(name));
CREATE INDEX calls_folded_version ON calls (lower(version));
