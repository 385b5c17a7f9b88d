-- A batch runs each statement once for each of its items. The casts keep a damaged value from failing a query.

-- name: lock
-- Nothing to do: a writer has the whole file.

-- name: take_write_lock
UPDATE flowengine.version SET version = version WHERE 0;

-- name: create
INSERT INTO flowengine.runs (
    id, flow, state, priority, due_at, token, version, crashes, mail, cancel_requested,
    created_at, updated_at, nonce, digest, outline, head
) VALUES (
    :id, :flow, :state, :priority, coalesce(:at, :now + :lease), :token, 0, 0, 0, 0,
    :now, :now, :nonce, :digest, :outline, :head
) ON CONFLICT (id) DO NOTHING;

-- name: create_row
INSERT INTO flowengine.rows (run, name, value)
SELECT number, :name, :value FROM flowengine.runs WHERE id = :id AND nonce = :nonce AND version = 0
ON CONFLICT (run, name) DO NOTHING;

-- name: created
SELECT id, nonce, number FROM flowengine.runs WHERE id = :id;

-- name: put_row
INSERT INTO flowengine.rows (run, name, value)
SELECT number, :name, :value FROM flowengine.runs
WHERE number = :number AND token = :token AND version = :version - 1
ON CONFLICT (run, name) DO UPDATE SET value = excluded.value;

-- name: delete_row
DELETE FROM flowengine.rows WHERE name = :name AND run = (
    SELECT number FROM flowengine.runs WHERE number = :number AND token = :token AND version = :version - 1
);

-- name: append_history
INSERT INTO flowengine.history (run, version, written_at, page)
SELECT number, :version, :now, :page FROM flowengine.runs
WHERE number = :number AND token = :token AND version = :version - 1;

-- name: consume
UPDATE flowengine.letters SET consumed = 1, payload = NULL WHERE consumed = 0 AND number = :letter AND run = (
    SELECT number FROM flowengine.runs WHERE number = :number AND token = :token AND version = :version - 1
);

-- name: unlisten
DELETE FROM flowengine.listeners WHERE topic = :topic AND run = (
    SELECT number FROM flowengine.runs WHERE number = :number AND token = :token AND version = :version - 1
);

-- name: listen
INSERT OR IGNORE INTO flowengine.listeners (topic, run)
SELECT :topic, number FROM flowengine.runs WHERE number = :number AND token = :token AND version = :version - 1;

-- name: release
UPDATE flowengine.runs
SET head = :head, version = :version, crashes = crashes * (NOT :progress), token = NULL,
    released_by = :released_by, state = :state, due_at = :due_at, updated_at = :now,
    waiting_for = :waiting_for, reason = :reason, cancel_requested = cancel_requested AND NOT :clear_cancel
WHERE number = :number AND token = :token AND version = :version - 1 AND mail = coalesce(:if_mail, mail);

-- name: advance
UPDATE flowengine.runs SET head = :head, version = :version, crashes = crashes * (NOT :progress)
WHERE number = :number AND token = :token AND version = :version - 1;

-- name: advance_one
-- The same, bound by position, which is quicker.
UPDATE flowengine.runs SET head = ?, version = version + 1, crashes = crashes * (NOT ?)
WHERE number = ? AND token = ? AND version = ? - 1;

-- name: written
SELECT number, token, version, released_by, mail, cancel_requested, :now FROM flowengine.runs WHERE number = :number;

-- name: next_priority
SELECT priority FROM flowengine.runs INDEXED BY flowengine_runs_queue
WHERE flow = :flow AND due_at IS NOT NULL AND priority < :priority ORDER BY priority DESC LIMIT 1;

-- name: due
SELECT -priority, due_at, number FROM flowengine.runs INDEXED BY flowengine_runs_queue
WHERE flow = :flow AND priority = :priority AND due_at <= :now AND (:lapsed OR token IS NULL)
ORDER BY due_at LIMIT :count;

-- name: due_by_id
SELECT -priority, due_at, number FROM flowengine.runs
WHERE id = :id AND flow = :flow AND due_at <= :now AND (:lapsed OR token IS NULL);

-- name: leases
SELECT count(*), count(*) FILTER (WHERE due_at > :now) FROM flowengine.runs INDEXED BY flowengine_runs_by_state
WHERE flow = :flow AND state = 'RUNNING' AND token IS NOT NULL;

-- name: owners
SELECT number, token FROM flowengine.runs INDEXED BY flowengine_runs_by_state
WHERE flow = :flow AND state = 'RUNNING' AND token IS NOT NULL AND due_at > :now;

-- name: lapsed
SELECT -priority, due_at, number FROM flowengine.runs INDEXED BY flowengine_runs_by_state
WHERE flow = :flow AND state = 'RUNNING' AND token IS NOT NULL AND due_at <= :now AND id = coalesce(:id, id)
ORDER BY 1, 2, 3;

-- name: take
UPDATE flowengine.runs
SET state = 'RUNNING', token = :token, due_at = :now + :lease, crashes = crashes + (token IS NOT NULL),
    updated_at = iif(state = 'RUNNING', updated_at, :now), waiting_for = NULL, reason = NULL
WHERE number = :number;

-- name: seize
UPDATE flowengine.runs
SET state = 'RUNNING', token = :token, due_at = :now + :lease, crashes = crashes + (token IS NOT NULL),
    updated_at = iif(state = 'RUNNING', updated_at, :now), waiting_for = NULL, reason = NULL
WHERE id = :id AND (token IS NULL OR due_at <= :now);
SELECT number FROM flowengine.runs WHERE id = :id AND token = :token;

-- name: renew
UPDATE flowengine.runs SET due_at = :now + :lease WHERE number = :number AND token = :token;

-- name: peek
SELECT number, mail FROM flowengine.runs WHERE number = :number AND token = :token;

-- name: next_due
SELECT min(due_at) FROM flowengine.runs INDEXED BY flowengine_runs_queue
WHERE flow = :flow AND priority = 0 AND due_at IS NOT NULL;
SELECT min(due_at) FROM flowengine.runs INDEXED BY flowengine_runs_by_time
WHERE flow = :flow AND priority <> 0 AND due_at IS NOT NULL;

-- name: signal
-- changes() tells each statement whether the one before it found anything to do.
INSERT OR IGNORE INTO flowengine.letters (run, number, consumed, key, nonce, topic, sent_at, payload)
SELECT number, mail + 1, 0, :key, :nonce, :topic, :now, :payload FROM flowengine.runs
WHERE id = :id AND state <> 'COMPLETE' AND state <> 'CANCEL';
UPDATE flowengine.runs
SET mail = mail + 1,
    due_at = iif(
        state = 'WAITING' AND EXISTS (SELECT 1 FROM flowengine.listeners WHERE topic = :topic AND run = number),
        min(coalesce(due_at, :now), :now), due_at
    )
WHERE id = :id AND changes();
DELETE FROM flowengine.listeners
WHERE topic = :topic AND run = (SELECT number FROM flowengine.runs WHERE id = :id) AND changes();
SELECT (SELECT nonce FROM flowengine.letters WHERE key = :key AND run = r.number)
FROM flowengine.runs r WHERE id = :id;

-- name: broadcast
-- A letter whose number is past its run's `mail` is one that the first statement has just added.
INSERT OR IGNORE INTO flowengine.letters (run, number, consumed, key, nonce, topic, sent_at, payload)
SELECT number, mail + 1, 0, :key, :nonce, :topic, :now, :payload
FROM flowengine.listeners JOIN flowengine.runs ON number = run
WHERE topic = :topic AND state <> 'COMPLETE' AND state <> 'CANCEL';
DELETE FROM flowengine.listeners WHERE topic = :topic AND run IN (
    SELECT run FROM flowengine.letters l JOIN flowengine.runs r ON r.number = run WHERE key = :key AND l.number > mail
);
UPDATE flowengine.runs
SET mail = mail + 1, due_at = iif(state = 'WAITING', min(coalesce(due_at, :now), :now), due_at)
WHERE number IN (
    SELECT run FROM flowengine.letters l JOIN flowengine.runs r ON r.number = run WHERE key = :key AND l.number > mail
);
SELECT count(*) FROM flowengine.letters WHERE key = :key AND nonce = :nonce;

-- name: request_cancel
UPDATE flowengine.runs
SET cancel_requested = 1, mail = mail + 1, due_at = iif(token IS NULL, min(coalesce(due_at, :now), :now), due_at)
WHERE id = :id AND state NOT IN ('COMPLETE', 'FAIL', 'CANCEL');
SELECT state FROM flowengine.runs WHERE id = :id;

-- name: held
SELECT number FROM flowengine.runs WHERE flow = :flow AND state = 'HELD';

-- name: wake
UPDATE flowengine.runs SET due_at = min(coalesce(due_at, :now), :now)
WHERE number = :number AND state = 'HELD' AND crashes < :crashes;

-- name: runs
SELECT number, id, flow, state, created_at, updated_at, due_at, priority,
    CAST(waiting_for AS BLOB), CAST(reason AS BLOB), CAST(digest AS BLOB), outline, CAST(head AS BLOB),
    CAST(version AS INTEGER), CAST(crashes AS INTEGER), CAST(mail AS INTEGER), cancel_requested
FROM flowengine.runs WHERE number = :number AND (:token IS NULL OR token = :token);

-- name: rows
SELECT run, CAST(name AS BLOB), CAST(value AS BLOB) FROM flowengine.rows WHERE run = :number;

-- name: letters
SELECT run, number, topic, CAST(payload AS BLOB), sent_at FROM flowengine.letters
WHERE run = :number AND consumed = 0;

-- name: summary
SELECT number, id, flow, state, created_at, updated_at, due_at, priority,
    CAST(waiting_for AS BLOB), CAST(reason AS BLOB)
FROM flowengine.runs WHERE id = :id;

-- name: summaries
SELECT number, id, flow, state, created_at, updated_at, due_at, priority,
    CAST(waiting_for AS BLOB), CAST(reason AS BLOB)
FROM flowengine.runs WHERE number = :number;

-- name: head
SELECT CAST(head AS BLOB) FROM flowengine.runs WHERE id = :id;

-- name: history
SELECT CAST(page AS BLOB) FROM flowengine.history
WHERE run = (SELECT number FROM flowengine.runs WHERE id = :id) ORDER BY version DESC LIMIT :limit;

-- name: newest
SELECT number, id FROM flowengine.runs WHERE number < :cursor ORDER BY number DESC LIMIT :limit;

-- name: newest_in_group
SELECT number, id FROM flowengine.runs INDEXED BY flowengine_runs_by_state
WHERE flow = :flow AND state = :state AND number < :cursor ORDER BY number DESC LIMIT :limit;

-- name: oldest
SELECT number, id FROM flowengine.runs WHERE number > :cursor ORDER BY number LIMIT :limit;

-- name: oldest_in_group
SELECT number, id FROM flowengine.runs INDEXED BY flowengine_runs_by_state
WHERE flow = :flow AND state = :state AND number > :cursor ORDER BY number LIMIT :limit;

-- name: prune
SELECT number FROM flowengine.runs
WHERE number = :number AND state IN ('COMPLETE', 'FAIL', 'CANCEL') AND updated_at < :before;
DELETE FROM flowengine.runs
WHERE number = :number AND state IN ('COMPLETE', 'FAIL', 'CANCEL') AND updated_at < :before;
DELETE FROM flowengine.history
WHERE run = :number AND (written_at < :before OR NOT EXISTS (SELECT 1 FROM flowengine.runs WHERE number = :number));
DELETE FROM flowengine.rows WHERE run = :number AND NOT EXISTS (SELECT 1 FROM flowengine.runs WHERE number = :number);
DELETE FROM flowengine.letters
WHERE run = :number AND NOT EXISTS (SELECT 1 FROM flowengine.runs WHERE number = :number);
