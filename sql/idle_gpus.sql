-- Each stretch of at least idle_for in which a job held a GPU at a utilisation of 0 and under idle_watts.
CREATE MACRO idle_gpus(
  start := now() - INTERVAL '1 day', end := now(), idle_for := INTERVAL '30 minutes', idle_watts := 150.0
) AS TABLE
-- The range is widened, so that a stretch which crosses its edge is judged by its whole length.
WITH unused AS (
  SELECT *
  FROM fleet_spans('utilisation', $start - $idle_for, $end + $idle_for, value = 0, at_least => $idle_for)
  WHERE training_job IS NOT NULL
),
warm AS (
  SELECT *
  FROM fleet_spans('power', $start - $idle_for, $end + $idle_for, value BETWEEN $idle_watts AND 10000, optional => true)
),
-- What cuts an unused stretch short: each warm spell in it, and its own end.
cuts AS (
  SELECT unused.*, warm.start_time AS cut_from, warm.end_time AS cut_until
  FROM unused
  JOIN warm ON warm.gpu = unused.gpu AND warm.start_time < unused.end_time AND unused.start_time < warm.end_time
  UNION ALL
  SELECT unused.*, end_time AS cut_from, end_time AS cut_until FROM unused
),
pieces AS (
  SELECT node, gpu, gpu_index, model, team, training_job, start_time, cut_from AS idle_until,
    max(cut_until) OVER (
      PARTITION BY gpu, team, training_job, start_time ORDER BY cut_from
      ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
    ) AS warm_until
  FROM cuts
)
SELECT node, gpu, gpu_index, model, team, training_job,
  greatest(start_time, warm_until, $start) AS start_time, least(idle_until, $end) AS end_time
FROM pieces
WHERE greatest(start_time, warm_until) + $idle_for <= idle_until
  AND greatest(start_time, warm_until) < $end AND $start < idle_until
