-- The GPU-hours that each team held in each step from the start on, and the mean number of GPUs that this is.
-- Rows without a team are what was unallocated.
CREATE MACRO gpu_hours_over_time(start := now() - INTERVAL '1 day', end := now(), step := INTERVAL '1 hour') AS TABLE
WITH changes AS (
  SELECT team, CASE WHEN is_start THEN start_time ELSE end_time END AS moment,
    CASE WHEN is_start THEN share ELSE -share END AS gpus
  FROM gpu_allocations($start, least($end, now())) CROSS JOIN (VALUES (true), (false)) AS borders (is_start)
),
-- A change counts from the start of its step, less the time by which it came late.
steps AS (
  SELECT team, date_bin($step, moment, $start) AS since, sum(gpus) AS gained,
    sum(gpus * date_part('epoch', moment - date_bin($step, moment, $start))) AS late_seconds
  FROM changes
  GROUP BY team, since
),
levels AS (
  SELECT team, since, late_seconds, sum(gained) OVER team AS held, lead(since, 1, $end) OVER team AS until
  FROM steps
  WINDOW team AS (PARTITION BY team ORDER BY since)
),
grid AS (
  SELECT value AS time, date_part('epoch', least(value + $step, $end, now()) - value) AS seconds
  FROM range($start, least($end, now()), $step)
),
filled AS (
  SELECT time, team, seconds, held * seconds - CASE WHEN time = since THEN late_seconds ELSE 0 END AS gpu_seconds
  FROM grid JOIN levels ON since <= time AND time < until
)
SELECT time, team, round(gpu_seconds / 3600, 6) AS hours, round(gpu_seconds / seconds, 3) AS gpus
FROM filled
WHERE round(gpu_seconds / 3600, 6) > 0
ORDER BY time, team
