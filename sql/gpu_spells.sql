-- Every allocation as a spell of the kind 'held', and its parts that were 'idle' or had 'blank' readings.
CREATE MACRO gpu_spells(
  start := now() - INTERVAL '1 day', end := now(), idle_for := INTERVAL '30 minutes', idle_watts := 150.0
) AS TABLE
WITH parts AS (
  SELECT 'idle' AS kind, gpu, team, training_job, start_time, end_time
  FROM idle_gpus($start, $end, $idle_for, $idle_watts)
  UNION ALL
  SELECT 'blank' AS kind, gpu, team, training_job, start_time, end_time
  FROM fleet_spans('utilisation', $start, $end, value > 100)
),
spells AS (
  SELECT 'held' AS kind, * FROM gpu_allocations($start, $end)
  UNION ALL
  SELECT kind, node, held.gpu, gpu_index, model, held.team, held.training_job,
    greatest(held.start_time, parts.start_time), least(held.end_time, parts.end_time), share
  FROM parts
  JOIN gpu_allocations($start, $end) AS held
    ON held.gpu IS NOT DISTINCT FROM parts.gpu AND held.team IS NOT DISTINCT FROM parts.team
    AND held.training_job IS NOT DISTINCT FROM parts.training_job
    AND parts.start_time < held.end_time AND held.start_time < parts.end_time
)
SELECT *, share * date_part('epoch', end_time - start_time) / 3600 AS hours FROM spells
