-- Jobs whose GPUs look fully used while their tensor cores stand still, as in a collective that never
-- returns. A row is one hang, from the first of its GPUs to the last.
CREATE MACRO hung_jobs(
  start := now() - INTERVAL '1 day', end := now(), hung_for := INTERVAL '10 minutes',
  min_utilisation := 95.0, max_tensor_activity := 0.01
) AS TABLE
WITH hung AS (
  SELECT busy.team, busy.training_job, busy.node, busy.gpu,
    greatest(busy.start_time, still.start_time) AS start_time, least(busy.end_time, still.end_time) AS end_time
  FROM fleet_spans(
    'tensor_activity', $start - $hung_for, $end + $hung_for, value >= 0 AND value < $max_tensor_activity, $hung_for
  ) AS still
  JOIN fleet_spans(
    'utilisation', $start - $hung_for, $end + $hung_for, value > $min_utilisation AND value <= 100, $hung_for
  ) AS busy ON busy.gpu = still.gpu AND busy.team = still.team AND busy.training_job = still.training_job
),
ordered AS (
  SELECT *,
    max(end_time) OVER (
      PARTITION BY team, training_job ORDER BY start_time, gpu ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
    ) AS hung_until
  FROM hung
  WHERE start_time + $hung_for <= end_time AND start_time < $end AND $start < end_time
),
-- A hang is named by its start.
numbered AS (
  SELECT *,
    max(CASE WHEN start_time <= hung_until THEN NULL ELSE start_time END) OVER (
      PARTITION BY team, training_job ORDER BY start_time, gpu ROWS UNBOUNDED PRECEDING
    ) AS hang_start
  FROM ordered
)
SELECT team, training_job, greatest(hang_start, $start) AS start_time, least(max(end_time), $end) AS end_time,
  count(DISTINCT gpu) AS gpus, count(DISTINCT node) AS nodes
FROM numbered
GROUP BY team, training_job, hang_start
ORDER BY start_time, team, training_job
