-- `id` tells this store from any other, so that a caller's connection to the wrong database is refused.
CREATE TABLE flowengine.version (version integer NOT NULL, id uuid NOT NULL DEFAULT gen_random_uuid());
INSERT INTO flowengine.version VALUES (0);

-- `token` is set while a worker owns the run, and `due_at` is then the end of its lease.
-- `released_by` names the write that last gave the run up, so that a repeat of it is recognised.
-- No index covers a column that a plain checkpoint sets, so it can stay within its page.
-- The queue is vacuumed by the number of dead rows, since finished runs would swamp any share of the table.
CREATE TABLE flowengine.runs (
    number bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    priority bigint NOT NULL,
    due_at float8,
    version bigint NOT NULL DEFAULT 0,
    mail bigint NOT NULL DEFAULT 0,
    created_at float8 NOT NULL,
    updated_at float8 NOT NULL,
    crashes integer NOT NULL DEFAULT 0,
    cancel_requested boolean NOT NULL DEFAULT false,
    id text COLLATE "C" NOT NULL UNIQUE,
    flow text COLLATE "C" NOT NULL,
    state text COLLATE "C" NOT NULL,
    token text COLLATE "C",
    nonce text COLLATE "C" NOT NULL,
    released_by text,
    digest bytea NOT NULL,
    outline text NOT NULL,
    waiting_for text,
    reason text,
    head bytea NOT NULL
) WITH (
    fillfactor = 80, vacuum_index_cleanup = on,
    autovacuum_vacuum_scale_factor = 0.002, autovacuum_vacuum_threshold = 5000
);
CREATE INDEX runs_by_state ON flowengine.runs (flow, state, number);
CREATE INDEX runs_queue ON flowengine.runs (flow, priority, due_at, number) WHERE due_at IS NOT NULL;
-- The queue already has the runs of priority 0 in order of time.
CREATE INDEX runs_by_time ON flowengine.runs (flow, due_at) WHERE due_at IS NOT NULL AND priority <> 0;

-- A name may be too long for an index, so its SHA-256 stands in.
CREATE TABLE flowengine.rows (
    run bigint NOT NULL, name_digest bytea NOT NULL, name bytea NOT NULL, value bytea NOT NULL,
    PRIMARY KEY (run, name_digest)
);

CREATE TABLE flowengine.history (
    run bigint NOT NULL, version bigint NOT NULL, written_at float8 NOT NULL, page bytea NOT NULL,
    PRIMARY KEY (run, version)
);

-- A consumed letter loses its payload and keeps its key.
CREATE TABLE flowengine.letters (
    run bigint NOT NULL, number bigint NOT NULL, nonce bigint NOT NULL, sent_at float8 NOT NULL,
    consumed boolean NOT NULL DEFAULT false, key bytea NOT NULL, topic text COLLATE "C" NOT NULL, payload bytea,
    PRIMARY KEY (key, run)
);
CREATE INDEX letters_by_run ON flowengine.letters (run, consumed, number);

CREATE TABLE flowengine.listeners (topic text COLLATE "C", run bigint, PRIMARY KEY (topic, run));

CREATE TABLE flowengine.outlines (digest text COLLATE "C" PRIMARY KEY, outline bytea NOT NULL);

-- Writers only append differences, so none waits for another's counter. Now and then one sums them up.
CREATE TABLE flowengine.counts (flow text COLLATE "C" NOT NULL, state text COLLATE "C" NOT NULL, runs bigint NOT NULL);

CREATE FUNCTION flowengine.count_runs() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF TG_OP = 'INSERT' THEN
        INSERT INTO flowengine.counts SELECT flow, state, count(*) FROM new_runs GROUP BY flow, state;
    ELSIF TG_OP = 'DELETE' THEN
        INSERT INTO flowengine.counts SELECT flow, state, -count(*) FROM old_runs GROUP BY flow, state;
    ELSE
        INSERT INTO flowengine.counts
        SELECT flow, state, sum(runs)
        FROM (SELECT flow, state, 1 AS runs FROM new_runs UNION ALL SELECT flow, state, -1 FROM old_runs) moves
        GROUP BY flow, state HAVING sum(runs) <> 0;
    END IF;
    RETURN NULL;
END $$;

CREATE TRIGGER count_new AFTER INSERT ON flowengine.runs REFERENCING NEW TABLE AS new_runs
EXECUTE FUNCTION flowengine.count_runs();

CREATE TRIGGER count_moved AFTER UPDATE ON flowengine.runs REFERENCING OLD TABLE AS old_runs NEW TABLE AS new_runs
EXECUTE FUNCTION flowengine.count_runs();

CREATE TRIGGER count_gone AFTER DELETE ON flowengine.runs REFERENCING OLD TABLE AS old_runs
EXECUTE FUNCTION flowengine.count_runs();
