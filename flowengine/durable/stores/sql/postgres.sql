-- A batch runs each statement once: a name cast to an array is that column of the batch, and any other name
-- is the same for all of its items. Of several statements under one name, the last gives the rows.
-- Unless the caller gives a time, `:now` is when the message reached the server and `:clock` is this instant.
-- Whoever changes a run, or anything that belongs to it, first locks its row, in order of number.

-- name: begin_write
-- Each statement must see what was committed while the one before it waited for a lock.
-- We give a lock up before the server looks for deadlocks, so that a caller's transaction is not the victim.
SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
SELECT set_config('lock_timeout', '400ms', true), set_config('jit', 'off', true),
    set_config('extra_float_digits', '1', true), set_config('enable_bitmapscan', 'off', true),
    CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END;

-- name: begin_read
SET TRANSACTION ISOLATION LEVEL REPEATABLE READ;
SELECT set_config('jit', 'off', true), set_config('extra_float_digits', '1', true),
    set_config('enable_bitmapscan', 'off', true);

-- name: identity
SELECT id FROM flowengine.version;

-- name: now
SELECT date_part('epoch', clock_timestamp());

-- name: notify
SELECT pg_notify(:channel, :sender);

-- name: sum_counts
WITH summed AS (
    DELETE FROM flowengine.counts WHERE ctid = ANY (ARRAY(SELECT ctid FROM flowengine.counts FOR UPDATE SKIP LOCKED))
    RETURNING flow, state, runs
)
INSERT INTO flowengine.counts SELECT flow, state, sum(runs) FROM summed GROUP BY flow, state HAVING sum(runs) <> 0;

-- name: lock
SELECT count(*) FROM (
    SELECT FROM flowengine.runs WHERE number = ANY (:number::bigint[]) ORDER BY number FOR NO KEY UPDATE
) locked;

-- name: create
INSERT INTO flowengine.runs (
    id, flow, state, priority, due_at, token, created_at, updated_at, nonce, digest, outline, head
)
SELECT id, flow, state, priority, coalesce(at, :now + lease), token, :now, :now, nonce, digest, outline, head
FROM unnest(
    :id::text[], :flow::text[], :state::text[], :priority::bigint[], :at::float8[], :lease::float8[],
    :token::text[], :nonce::text[], :digest::bytea[], :outline::text[], :head::bytea[]
) b (id, flow, state, priority, at, lease, token, nonce, digest, outline, head)
ON CONFLICT (id) DO NOTHING;

-- name: create_row
INSERT INTO flowengine.rows (run, name_digest, name, value)
SELECT r.number, sha256(b.name), b.name, b.value
FROM unnest(:id::text[], :nonce::text[], :name::bytea[], :value::bytea[]) b (id, nonce, name, value)
JOIN flowengine.runs r ON r.id = b.id AND r.nonce = b.nonce AND r.version = 0
ON CONFLICT DO NOTHING;

-- name: created
SELECT id, nonce, number FROM flowengine.runs WHERE id = ANY (:id::text[]);

-- name: put_row
INSERT INTO flowengine.rows (run, name_digest, name, value)
SELECT r.number, sha256(b.name), b.name, b.value
FROM unnest(:number::bigint[], :token::text[], :version::bigint[], :name::bytea[], :value::bytea[])
    b (number, token, version, name, value)
JOIN flowengine.runs r ON r.number = b.number AND r.token = b.token AND r.version = b.version - 1
ON CONFLICT (run, name_digest) DO UPDATE SET value = excluded.value;

-- name: delete_row
DELETE FROM flowengine.rows w
USING unnest(:number::bigint[], :token::text[], :version::bigint[], :name::bytea[]) b (number, token, version, name)
JOIN flowengine.runs r ON r.number = b.number AND r.token = b.token AND r.version = b.version - 1
WHERE w.run = b.number AND w.name_digest = sha256(b.name);

-- name: append_history
INSERT INTO flowengine.history (run, version, written_at, page)
SELECT r.number, b.version, :now, b.page
FROM unnest(:number::bigint[], :token::text[], :version::bigint[], :page::bytea[]) b (number, token, version, page)
JOIN flowengine.runs r ON r.number = b.number AND r.token = b.token AND r.version = b.version - 1;

-- name: consume
UPDATE flowengine.letters l SET consumed = true, payload = NULL
FROM unnest(:number::bigint[], :token::text[], :version::bigint[], :letter::bigint[]) b (number, token, version, letter)
JOIN flowengine.runs r ON r.number = b.number AND r.token = b.token AND r.version = b.version - 1
WHERE l.run = b.number AND NOT l.consumed AND l.number = b.letter;

-- name: unlisten
DELETE FROM flowengine.listeners l
USING unnest(:number::bigint[], :token::text[], :version::bigint[], :topic::text[]) b (number, token, version, topic)
JOIN flowengine.runs r ON r.number = b.number AND r.token = b.token AND r.version = b.version - 1
WHERE l.topic = b.topic AND l.run = b.number;

-- name: listen
INSERT INTO flowengine.listeners (topic, run)
SELECT b.topic, r.number
FROM unnest(:number::bigint[], :token::text[], :version::bigint[], :topic::text[]) b (number, token, version, topic)
JOIN flowengine.runs r ON r.number = b.number AND r.token = b.token AND r.version = b.version - 1
ON CONFLICT DO NOTHING;

-- name: release
UPDATE flowengine.runs r
SET head = b.head, version = b.version, crashes = r.crashes * (NOT b.progress)::integer, token = NULL,
    released_by = b.released_by, state = b.state, due_at = b.due_at, updated_at = :now,
    waiting_for = b.waiting_for, reason = b.reason, cancel_requested = r.cancel_requested AND NOT b.clear_cancel
FROM unnest(
    :number::bigint[], :token::text[], :version::bigint[], :head::bytea[], :progress::boolean[],
    :released_by::text[], :state::text[], :due_at::float8[], :waiting_for::text[], :reason::text[],
    :if_mail::bigint[], :clear_cancel::boolean[]
) b (number, token, version, head, progress, released_by, state, due_at, waiting_for, reason, if_mail, clear_cancel)
WHERE r.number = b.number AND r.token = b.token AND r.version = b.version - 1 AND r.mail = coalesce(b.if_mail, r.mail);

-- name: advance
UPDATE flowengine.runs r SET head = b.head, version = b.version, crashes = r.crashes * (NOT b.progress)::integer
FROM unnest(:number::bigint[], :token::text[], :version::bigint[], :head::bytea[], :progress::boolean[])
    b (number, token, version, head, progress)
WHERE r.number = b.number AND r.token = b.token AND r.version = b.version - 1;

-- name: advance_one
UPDATE flowengine.runs SET head = :head, version = :version, crashes = crashes * (NOT :progress)::integer
WHERE number = :number AND token = :token AND version = :version - 1 RETURNING 1;

-- name: written
SELECT number, token, version, released_by, mail, cancel_requested, :clock
FROM flowengine.runs WHERE number = ANY (:number::bigint[]);

-- name: lock_limits
-- Claims on a limited flow take turns, so that each counts the leases of the one before.
SELECT pg_advisory_xact_lock('flowengine.runs'::regclass::integer, key)
FROM (SELECT DISTINCT hashtext(flow) AS key FROM unnest(:flow::text[]) flow ORDER BY key) keys;

-- name: take
-- Goes down each flow's priorities one by one, so as never to walk over the runs that are due later.
-- A run whose lease ran out keeps its place under the limit, since its owner may yet wake and renew.
-- The `+ 0` and the `-` keep the search for such runs off the queue's index.
WITH served AS (
    SELECT flow, most, leased, live FROM unnest(:flow::text[], :most::bigint[]) b (flow, most), LATERAL (
        SELECT count(*) AS leased, count(*) FILTER (WHERE due_at > :now) AS live FROM flowengine.runs
        WHERE :limited AND most IS NOT NULL AND flow = b.flow AND state = 'RUNNING' AND token IS NOT NULL
    ) leases
), candidates AS (
    SELECT due.* FROM served s, LATERAL (
        WITH RECURSIVE levels (priority) AS (
            SELECT max(priority) FROM flowengine.runs WHERE flow = s.flow AND due_at IS NOT NULL
            UNION ALL
            SELECT (
                SELECT max(priority) FROM flowengine.runs
                WHERE flow = s.flow AND due_at IS NOT NULL AND priority < levels.priority
            ) FROM levels WHERE priority IS NOT NULL
        )
        SELECT run.* FROM levels, LATERAL (
            SELECT number, priority, due_at FROM flowengine.runs
            WHERE flow = s.flow AND priority = levels.priority AND due_at <= :now AND (s.most IS NULL OR token IS NULL)
            ORDER BY due_at, number LIMIT :count FOR NO KEY UPDATE SKIP LOCKED
        ) run LIMIT greatest(least(s.most - s.leased, :count), 0)
    ) due WHERE :id::text IS NULL
    UNION ALL
    SELECT lapsed.* FROM served s, LATERAL (
        SELECT number, priority, due_at FROM flowengine.runs
        WHERE flow = s.flow AND state = 'RUNNING' AND token IS NOT NULL AND due_at + 0 <= :now
        ORDER BY -priority, due_at, number LIMIT greatest(s.most - s.live, 0) FOR NO KEY UPDATE SKIP LOCKED
    ) lapsed WHERE :id::text IS NULL AND :limited AND s.leased > s.live
    UNION ALL
    SELECT * FROM (
        SELECT number, priority, due_at FROM flowengine.runs r WHERE id = :id AND (
            SELECT due_at <= :now AND (most IS NULL OR most > CASE WHEN token IS NULL THEN leased ELSE live END)
            FROM served s WHERE s.flow = r.flow
        ) FOR NO KEY UPDATE SKIP LOCKED
    ) named
), chosen AS (
    SELECT * FROM candidates ORDER BY priority DESC, due_at, number LIMIT :count
), taken AS (
    UPDATE flowengine.runs
    SET state = 'RUNNING', token = :token, due_at = :now + :lease, crashes = crashes + (token IS NOT NULL)::integer,
        updated_at = CASE state WHEN 'RUNNING' THEN updated_at ELSE :now END, waiting_for = NULL, reason = NULL
    WHERE number = ANY (ARRAY(SELECT number FROM chosen))
)
SELECT number FROM chosen ORDER BY priority DESC, due_at, number;

-- name: seize
UPDATE flowengine.runs
SET state = 'RUNNING', token = :token, due_at = :now + :lease, crashes = crashes + (token IS NOT NULL)::integer,
    updated_at = CASE state WHEN 'RUNNING' THEN updated_at ELSE :now END, waiting_for = NULL, reason = NULL
WHERE id = :id AND (token IS NULL OR due_at <= :now);
SELECT number FROM flowengine.runs WHERE id = :id AND token = :token;

-- name: renew
UPDATE flowengine.runs r SET due_at = :now + :lease
FROM unnest(:number::bigint[], :token::text[]) b (number, token) WHERE r.number = b.number AND r.token = b.token;

-- name: renew_unlocked
-- Gives the runs that it had to pass over.
WITH owned AS (
    SELECT number, token
    FROM unnest(:number::bigint[], :token::text[]) b (number, token) JOIN flowengine.runs USING (number, token)
), renewed AS (
    UPDATE flowengine.runs SET due_at = :now + :lease WHERE number = ANY (ARRAY(
        SELECT number FROM owned JOIN flowengine.runs r USING (number, token) FOR NO KEY UPDATE OF r SKIP LOCKED
    )) RETURNING number
)
SELECT number FROM owned EXCEPT SELECT number FROM renewed;

-- name: peek
SELECT number, mail
FROM unnest(:number::bigint[], :token::text[]) b (number, token) JOIN flowengine.runs USING (number, token);

-- name: next_due
SELECT least(
    (SELECT min(due_at) FROM flowengine.runs WHERE flow = b.flow AND priority = 0),
    (SELECT min(due_at) FROM flowengine.runs WHERE flow = b.flow AND priority <> 0)
) FROM unnest(:flow::text[]) b (flow);

-- name: signal
-- The clock is read under the run's lock, so no letter can arrive that is older than a reading of the mail.
-- A letter whose number is past its run's `mail` is one that the first statement has just added.
WITH run AS (
    SELECT number, mail FROM flowengine.runs WHERE id = :id AND state NOT IN ('COMPLETE', 'CANCEL') FOR NO KEY UPDATE
)
INSERT INTO flowengine.letters (run, number, key, nonce, topic, sent_at, payload)
SELECT number, mail + 1, :key, :nonce, :topic, :clock, :payload FROM run ON CONFLICT DO NOTHING;
WITH reached AS (
    SELECT run FROM flowengine.runs r JOIN flowengine.letters l ON l.run = r.number
    WHERE r.id = :id AND l.key = :key AND l.number > r.mail
), woken AS (
    DELETE FROM flowengine.listeners WHERE topic = :topic AND run = (SELECT run FROM reached) RETURNING run
)
UPDATE flowengine.runs
SET mail = mail + 1,
    due_at = CASE WHEN state = 'WAITING' AND EXISTS (SELECT FROM woken) THEN least(due_at, :now) ELSE due_at END
WHERE number = (SELECT run FROM reached);
-- A live run without the letter was created a moment too late for the first statement, and counts as missing.
SELECT l.nonce FROM flowengine.runs r LEFT JOIN flowengine.letters l ON l.key = :key AND l.run = r.number
WHERE r.id = :id AND (l.nonce IS NOT NULL OR r.state IN ('COMPLETE', 'CANCEL'));

-- name: broadcast
-- The listeners are read again once their runs are locked, since some may have stopped listening meanwhile.
SELECT count(*) FROM (
    SELECT FROM flowengine.runs WHERE number IN (SELECT run FROM flowengine.listeners WHERE topic = :topic)
    ORDER BY number FOR NO KEY UPDATE
) locked;
WITH listening AS (
    SELECT number, mail FROM flowengine.runs
    WHERE number IN (SELECT run FROM flowengine.listeners WHERE topic = :topic) AND state NOT IN ('COMPLETE', 'CANCEL')
    FOR NO KEY UPDATE
), reached AS (
    INSERT INTO flowengine.letters (run, number, key, nonce, topic, sent_at, payload)
    SELECT number, mail + 1, :key, :nonce, :topic, :clock, :payload FROM listening
    ON CONFLICT DO NOTHING RETURNING run
), woken AS (
    DELETE FROM flowengine.listeners WHERE topic = :topic AND run = ANY (ARRAY(SELECT run FROM reached))
)
UPDATE flowengine.runs SET mail = mail + 1, due_at = CASE state WHEN 'WAITING' THEN least(due_at, :now) ELSE due_at END
WHERE number = ANY (ARRAY(SELECT run FROM reached));
SELECT count(*) FROM flowengine.letters WHERE key = :key AND nonce = :nonce;

-- name: request_cancel
UPDATE flowengine.runs
SET cancel_requested = true, mail = mail + 1, due_at = CASE WHEN token IS NULL THEN least(due_at, :now) ELSE due_at END
WHERE id = :id AND state NOT IN ('COMPLETE', 'FAIL', 'CANCEL');
SELECT state FROM flowengine.runs WHERE id = :id AND (cancel_requested OR state IN ('COMPLETE', 'FAIL', 'CANCEL'));

-- name: held
SELECT number FROM flowengine.runs WHERE flow = ANY (:flow::text[]) AND state = 'HELD';

-- name: wake
UPDATE flowengine.runs SET due_at = least(due_at, :now)
WHERE number = ANY (:number::bigint[]) AND state = 'HELD' AND crashes < :crashes;

-- name: runs
SELECT number, id, flow, state, created_at, updated_at, due_at, priority, waiting_for, reason,
    digest, outline, head, version, crashes, mail, cancel_requested
FROM flowengine.runs WHERE number = ANY (:number::bigint[]) AND (:token::text IS NULL OR token = :token);

-- name: rows
SELECT run, name, value FROM flowengine.rows WHERE run = ANY (:number::bigint[]);

-- name: letters
SELECT run, number, topic, payload, sent_at FROM flowengine.letters
WHERE run = ANY (:number::bigint[]) AND NOT consumed;

-- name: summary
SELECT number, id, flow, state, created_at, updated_at, due_at, priority, waiting_for, reason
FROM flowengine.runs WHERE id = :id;

-- name: summaries
SELECT number, id, flow, state, created_at, updated_at, due_at, priority, waiting_for, reason
FROM flowengine.runs WHERE number = ANY (:number::bigint[]);

-- name: head
SELECT head FROM flowengine.runs WHERE id = :id;

-- name: history
SELECT page FROM flowengine.history WHERE run = (SELECT number FROM flowengine.runs WHERE id = :id)
ORDER BY version DESC LIMIT :limit;

-- name: newest
SELECT number, id FROM flowengine.runs WHERE number < :cursor ORDER BY number DESC LIMIT :limit;

-- name: newest_in_group
-- With `state` as a range and in the order, only the index by state fits; the primary key might be read to its end.
SELECT number, id FROM unnest(:flow::text[], :state::text[]) b (flow, state), LATERAL (
    SELECT number, id FROM flowengine.runs
    WHERE flow = b.flow AND state >= b.state AND (state, number) < (b.state, :cursor)
    ORDER BY state DESC, number DESC LIMIT :limit
) newest;

-- name: oldest
SELECT number, id FROM flowengine.runs WHERE number > :cursor ORDER BY number LIMIT :limit;

-- name: oldest_in_group
SELECT number, id FROM unnest(:flow::text[], :state::text[]) b (flow, state), LATERAL (
    SELECT number, id FROM flowengine.runs
    WHERE flow = b.flow AND state <= b.state AND (state, number) > (b.state, :cursor)
    ORDER BY state, number LIMIT :limit
) oldest;

-- name: prune
WITH gone AS (
    DELETE FROM flowengine.runs
    WHERE number = ANY (:number::bigint[]) AND state IN ('COMPLETE', 'FAIL', 'CANCEL') AND updated_at < :before
    RETURNING number
), pages AS (
    DELETE FROM flowengine.history
    WHERE run = ANY (:number::bigint[]) AND (written_at < :before OR run IN (SELECT number FROM gone))
), saved AS (
    DELETE FROM flowengine.rows WHERE run = ANY (ARRAY(SELECT number FROM gone))
), mail AS (
    DELETE FROM flowengine.letters WHERE run = ANY (ARRAY(SELECT number FROM gone))
)
SELECT number FROM gone;
