-- Statements that read the same in every dialect. Each store puts its own prefix or schema for "flowengine."

-- name: counts
SELECT flow, state, sum(runs) FROM flowengine.counts GROUP BY flow, state HAVING sum(runs) > 0;

-- name: has_outline
SELECT 1 FROM flowengine.outlines WHERE digest = :digest;

-- name: outline
SELECT outline FROM flowengine.outlines WHERE digest = :digest;

-- name: put_outline
INSERT INTO flowengine.outlines (digest, outline) VALUES (:digest, :outline) ON CONFLICT DO NOTHING;

-- name: owned_by
SELECT number FROM flowengine.runs
WHERE flow IN (SELECT flow FROM flowengine.counts) AND state = 'RUNNING' AND token = :token
ORDER BY priority DESC, number;

-- name: lowest_ids
SELECT id, number, flow, state FROM flowengine.runs WHERE id >= :low AND id < :high ORDER BY id LIMIT :limit;

-- name: highest_ids
SELECT id, number, flow, state FROM flowengine.runs WHERE id >= :low AND id < :high ORDER BY id DESC LIMIT :limit;

-- name: prunable
SELECT number FROM flowengine.runs
WHERE number > :after AND (
    state IN ('COMPLETE', 'FAIL', 'CANCEL') AND updated_at < :before
    OR (SELECT min(written_at) FROM flowengine.history WHERE run = number) < :before
)
ORDER BY number LIMIT :limit;

-- name: prune_listeners
DELETE FROM flowengine.listeners WHERE NOT EXISTS (SELECT 1 FROM flowengine.runs WHERE number = run);

