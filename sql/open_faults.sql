-- The GPUs that need a look at one moment: those with a problem in the hour before it, and those that still
-- show a hardware XID of the day before it.
CREATE MACRO open_faults(moment := now()) AS TABLE
WITH shown AS (
  SELECT gpu, max(value) AS xid
  FROM fleet_readings('xid', $moment - INTERVAL '5 minutes', $moment, optional => true)
  WHERE value BETWEEN 1 AND 1000 GROUP BY gpu
),
standing AS (
  SELECT errors.gpu, errors.xid, action, meaning, max(time) AS since
  FROM xid_triage($moment - INTERVAL '1 day', $moment) AS errors
  JOIN shown ON shown.gpu = errors.gpu AND shown.xid = errors.xid
  WHERE action IN ('isolate the node', 'reset the GPU')
  GROUP BY errors.gpu, errors.xid, action, meaning
)
SELECT node, gpu_index, health.gpu, coalesce(meaning, problem) AS problem, xid, action, since
FROM gpu_health($moment - INTERVAL '1 hour', $moment) AS health
LEFT JOIN standing ON standing.gpu = health.gpu
WHERE problem IS NOT NULL OR xid IS NOT NULL
ORDER BY action NULLS LAST, since DESC, node, gpu_index
