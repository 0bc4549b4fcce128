-- Where the GPU-hours went, by team. The four buckets of all rows add up to the GPUs that reported in
-- the range, times its length. The row without a team holds what was unallocated or did not report.
CREATE MACRO gpu_hours(
  start := now() - INTERVAL '1 day', end := now(), idle_for := INTERVAL '30 minutes', idle_watts := 150.0
) AS TABLE
WITH parts AS (
  SELECT team,
    CASE WHEN team IS NULL THEN hours - blank_hours ELSE 0 END AS unallocated,
    idle_hours AS idle,
    CASE WHEN team IS NULL THEN 0 ELSE hours - blank_hours - idle_hours END AS active,
    blank_hours,
    -- The GPU's silent hours, spread over its rows.
    (date_part('epoch', least($end, now()) - $start) / 3600 - sum(hours) OVER gpu) / count(*) OVER gpu AS silent
  FROM gpu_usage($start, least($end, now()), $idle_for, $idle_watts)
  WINDOW gpu AS (PARTITION BY gpu)
),
teams AS (
  SELECT CASE WHEN is_silent THEN NULL ELSE team END AS team,
    round(sum(CASE WHEN is_silent THEN 0 ELSE unallocated END), 6) AS unallocated,
    round(sum(CASE WHEN is_silent THEN 0 ELSE idle END), 6) AS idle,
    abs(round(sum(CASE WHEN is_silent THEN 0 ELSE active END), 6)) AS active,
    abs(round(sum(CASE WHEN is_silent THEN silent ELSE blank_hours END), 6)) AS no_data
  FROM parts CROSS JOIN (VALUES (false), (true)) AS sides (is_silent)
  GROUP BY 1
)
SELECT team, unallocated, idle, active, no_data, round(unallocated + idle + active + no_data, 6) AS total
FROM teams
ORDER BY team IS NULL, total DESC, team
