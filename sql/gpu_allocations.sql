-- Who held each GPU, and when. Without a training_job the GPU was unallocated.
-- Jobs on one GPU at one time get equal shares of it, so the shares always add up to 1.
CREATE MACRO gpu_allocations(start := now() - INTERVAL '1 day', end := now()) AS TABLE
WITH held AS (
  SELECT * FROM fleet_spans('utilisation', $start, $end)
),
changes AS (
  SELECT DISTINCT gpu, CASE WHEN is_start THEN start_time ELSE end_time END AS time
  FROM held CROSS JOIN (VALUES (true), (false)) AS borders (is_start)
),
slices AS (
  SELECT gpu, time AS start_time, lead(time) OVER (PARTITION BY gpu ORDER BY time) AS end_time
  FROM changes
),
holders AS (
  SELECT held.node, held.gpu, held.gpu_index, held.model, held.team, held.training_job,
    slices.start_time, slices.end_time,
    count(held.training_job) OVER slice AS jobs,
    count(*) OVER slice AS claims
  FROM held
  JOIN slices ON slices.gpu = held.gpu AND held.start_time <= slices.start_time AND slices.end_time <= held.end_time
  WINDOW slice AS (PARTITION BY held.gpu, slices.start_time)
)
SELECT node, gpu, gpu_index, model, team, training_job, start_time, end_time,
  1.0 / CASE WHEN jobs > 0 THEN jobs ELSE claims END AS share
FROM holders
WHERE training_job IS NOT NULL OR jobs = 0
