-- The hours for which each job held each GPU, and how many of them were idle or had blank readings.
CREATE MACRO gpu_usage(
  start := now() - INTERVAL '1 day', end := now(), idle_for := INTERVAL '30 minutes', idle_watts := 150.0
) AS TABLE
WITH spells AS (
  SELECT 'idle' AS kind, gpu, team, training_job, start_time, end_time
  FROM idle_gpus($start, $end, $idle_for, $idle_watts)
  UNION ALL
  SELECT 'blank' AS kind, gpu, team, training_job, start_time, end_time
  FROM fleet_spans('utilisation', $start, $end, value > 100)
),
slices AS (
  SELECT held.node, held.gpu, held.gpu_index, held.model, held.team, held.training_job,
    held.start_time, held.end_time, held.share,
    sum(date_part('epoch', least(held.end_time, spells.end_time) - greatest(held.start_time, spells.start_time)))
      FILTER (WHERE kind = 'idle') AS idle_seconds,
    sum(date_part('epoch', least(held.end_time, spells.end_time) - greatest(held.start_time, spells.start_time)))
      FILTER (WHERE kind = 'blank') AS blank_seconds
  FROM gpu_allocations($start, $end) AS held
  LEFT JOIN spells ON spells.gpu = held.gpu
    AND spells.team IS NOT DISTINCT FROM held.team AND spells.training_job IS NOT DISTINCT FROM held.training_job
    AND spells.start_time < held.end_time AND held.start_time < spells.end_time
  GROUP BY ALL
)
SELECT node, gpu, gpu_index, model, team, training_job,
  min(start_time) AS first_time, max(end_time) AS last_time,
  sum(share * date_part('epoch', end_time - start_time)) / 3600 AS hours,
  sum(share * coalesce(idle_seconds, 0)) / 3600 AS idle_hours,
  sum(share * coalesce(blank_seconds, 0)) / 3600 AS blank_hours
FROM slices
GROUP BY node, gpu, gpu_index, model, team, training_job
