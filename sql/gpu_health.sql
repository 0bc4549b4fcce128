-- A row for each GPU. Its problem is the gravest of those in the range, and NULL where there is none.
CREATE MACRO gpu_health(start := now() - INTERVAL '1 day', end := now(), hot_celsius := 85.0) AS TABLE
WITH seen AS (
  SELECT node, gpu, gpu_index, model, max(time) AS last_time
  FROM fleet_readings('utilisation', $start, $end)
  GROUP BY node, gpu, gpu_index, model
),
-- Jobs that share a GPU each repeat its readings.
blanks AS (
  SELECT gpu, count(DISTINCT time) AS blank_readings
  FROM fleet_readings('utilisation', $start, $end) WHERE value > 100 GROUP BY gpu
),
heat AS (
  SELECT gpu, max(value) AS peak_celsius
  FROM fleet_readings('temperature', $start, $end, optional => true) WHERE value BETWEEN 0 AND 200 GROUP BY gpu
),
throttling AS (
  SELECT gpu, max(value) - min(value) AS throttled_seconds
  FROM fleet_readings('thermal_throttling', $start, $end, optional => true) WHERE value BETWEEN 0 AND 1e9 GROUP BY gpu
),
memory AS (
  SELECT gpu, max(value) AS memory_faults
  FROM fleet_readings('memory_faults', $start, $end, optional => true) WHERE value BETWEEN 0 AND 1e8 GROUP BY gpu
),
xids AS (
  SELECT gpu, count(*) AS xids,
    bool_or(action = 'isolate the node') AS is_lost, bool_or(action = 'reset the GPU') AS needs_reset
  FROM xid_triage($start, $end) GROUP BY gpu
)
SELECT node, gpu_index, seen.gpu, model,
  CASE
    WHEN is_lost THEN 'off the bus'
    WHEN needs_reset THEN 'needs a reset'
    WHEN memory_faults > 0 THEN 'memory faults'
    WHEN last_time + INTERVAL '5 minutes' < max(last_time) OVER () THEN 'stopped reporting'
    WHEN blank_readings > 0 THEN 'blank readings'
    WHEN peak_celsius >= $hot_celsius THEN 'hot'
    WHEN throttled_seconds > 0 THEN 'throttled'
  END AS problem,
  coalesce(xids, 0) AS xids, coalesce(blank_readings, 0) AS blank_readings,
  memory_faults, peak_celsius, throttled_seconds, last_time
FROM seen
LEFT JOIN blanks ON blanks.gpu = seen.gpu
LEFT JOIN heat ON heat.gpu = seen.gpu
LEFT JOIN throttling ON throttling.gpu = seen.gpu
LEFT JOIN memory ON memory.gpu = seen.gpu
LEFT JOIN xids ON xids.gpu = seen.gpu
ORDER BY problem IS NULL, node, gpu_index
