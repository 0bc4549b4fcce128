-- Nodes that fail again and again, with the jobs that they hit. XIDs that are only for information do not count.
CREATE MACRO repeat_offenders(start := now() - INTERVAL '28 days', end := now(), min_faults := 2) AS TABLE
WITH faults AS (
  SELECT *, row_number() OVER (PARTITION BY node, jobs ORDER BY time, xid) = 1 AS is_first_hit
  FROM xid_triage($start, $end)
  WHERE action <> 'for information'
)
SELECT node, count(*) AS faults,
  count(*) FILTER (WHERE action IN ('isolate the node', 'reset the GPU')) AS hardware_faults,
  count(DISTINCT gpu) AS gpus, min(time) AS first_time, max(time) AS last_time,
  string_agg(CAST(xid AS VARCHAR), ', ' ORDER BY time, xid) AS xids,
  string_agg(jobs, ', ' ORDER BY time, xid) FILTER (WHERE is_first_hit) AS jobs
FROM faults
GROUP BY node
HAVING count(*) >= $min_faults
ORDER BY hardware_faults DESC, faults DESC, node
