-- Comments stay outside the statements, whose text SQLite parses again at every open.

CREATE TABLE flowengine_version (version INTEGER NOT NULL);
INSERT INTO flowengine_version VALUES (0);

-- `token` is set while a worker owns the run, and `due_at` is then the end of its lease.
-- `released_by` names the write that last gave the run up, so that a repeat of it is recognised.
-- No index covers a column that a plain checkpoint sets.
CREATE TABLE flowengine_runs (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    flow TEXT NOT NULL,
    state TEXT NOT NULL,
    priority INTEGER NOT NULL,
    due_at REAL,
    token TEXT,
    version INTEGER NOT NULL,
    crashes INTEGER NOT NULL,
    mail INTEGER NOT NULL,
    cancel_requested INTEGER NOT NULL,
    created_at REAL NOT NULL,
    updated_at REAL NOT NULL,
    nonce TEXT NOT NULL,
    released_by TEXT,
    digest BLOB NOT NULL,
    outline TEXT NOT NULL,
    waiting_for TEXT,
    reason TEXT,
    head BLOB NOT NULL
);
CREATE INDEX flowengine_runs_by_state ON flowengine_runs (flow, state);
CREATE INDEX flowengine_runs_queue ON flowengine_runs (flow, priority, due_at) WHERE due_at IS NOT NULL;
-- The queue already has the runs of priority 0 in order of time.
CREATE INDEX flowengine_runs_by_time ON flowengine_runs (flow, due_at) WHERE due_at IS NOT NULL AND priority <> 0;

-- Tables with large values keep a rowid: without one, a search reads the whole of each value that it passes.
CREATE TABLE flowengine_rows (run INTEGER NOT NULL, name BLOB NOT NULL, value BLOB NOT NULL, UNIQUE (run, name));

CREATE TABLE flowengine_history (
    run INTEGER NOT NULL, version INTEGER NOT NULL, written_at REAL NOT NULL, page BLOB NOT NULL,
    UNIQUE (run, version)
);

-- A consumed letter loses its payload and keeps its key.
CREATE TABLE flowengine_letters (
    run INTEGER NOT NULL, number INTEGER NOT NULL, consumed INTEGER NOT NULL, key BLOB NOT NULL,
    nonce INTEGER NOT NULL, topic TEXT NOT NULL, sent_at REAL NOT NULL, payload BLOB,
    UNIQUE (run, consumed, number), UNIQUE (key, run)
);

CREATE TABLE flowengine_listeners (topic TEXT, run INTEGER, PRIMARY KEY (topic, run)) WITHOUT ROWID;

CREATE TABLE flowengine_outlines (digest TEXT NOT NULL UNIQUE, outline BLOB NOT NULL);

CREATE TABLE flowengine_counts (flow TEXT, state TEXT, runs INTEGER, PRIMARY KEY (flow, state)) WITHOUT ROWID;

CREATE TRIGGER flowengine_count_new AFTER INSERT ON flowengine_runs BEGIN
    INSERT INTO flowengine_counts VALUES (new.flow, new.state, 1) ON CONFLICT (flow, state) DO UPDATE SET runs = runs + 1;
END;

CREATE TRIGGER flowengine_count_moved AFTER UPDATE OF state ON flowengine_runs BEGIN
    UPDATE flowengine_counts SET runs = runs - 1 WHERE flow = old.flow AND state = old.state;
    INSERT INTO flowengine_counts VALUES (new.flow, new.state, 1) ON CONFLICT (flow, state) DO UPDATE SET runs = runs + 1;
END;

CREATE TRIGGER flowengine_count_gone AFTER DELETE ON flowengine_runs BEGIN
    UPDATE flowengine_counts SET runs = runs - 1 WHERE flow = old.flow AND state = old.state;
END;
