-- A row for each node with GPUs. Its problems are those of its GPUs, and Kubernetes' own verdict.
CREATE MACRO node_health(start := now() - INTERVAL '1 day', end := now(), hot_celsius := 85.0) AS TABLE
WITH gpus AS (
  SELECT node, count(*) AS gpus, count(problem) AS troubled_gpus,
    string_agg(DISTINCT problem, ', ' ORDER BY problem) AS problems,
    sum(xids) AS xids, sum(blank_readings) AS blank_readings, max(peak_celsius) AS peak_celsius,
    max(last_time) AS last_time
  FROM gpu_health($start, $end, $hot_celsius)
  GROUP BY node
),
readiness AS (
  SELECT node, coalesce(sum(seconds) FILTER (WHERE value = 0), 0) / 60 AS not_ready_minutes
  FROM fleet_readings('node_ready', $start, $end, optional => true)
  GROUP BY node
)
SELECT gpus.node, gpus, troubled_gpus,
  nullif(concat_ws(', ', CASE WHEN not_ready_minutes > 0 THEN 'not ready' END, problems), '') AS problems,
  xids, blank_readings, peak_celsius, not_ready_minutes, last_time
FROM gpus LEFT JOIN readiness ON readiness.node = gpus.node
ORDER BY problems IS NULL, node
