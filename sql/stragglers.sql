-- GPUs whose clock stays well under that of their job's other GPUs. Utilisation is the wrong test:
-- the straggler is the one that never waits. Time is judged in whole steps, by the peak clock of each.
CREATE MACRO stragglers(
  start := now() - INTERVAL '1 day', end := now(), slow_for := INTERVAL '10 minutes',
  below := 0.1, mads := 3.0, step := INTERVAL '5 minutes'
) AS TABLE
WITH clocks AS (
  SELECT team, training_job, gpu, time AS step_time, highest AS mhz
  FROM fleet_steps('clock', $start, $end, $step, value BETWEEN 0 AND 10000)
  WHERE training_job IS NOT NULL
),
norms AS (
  SELECT team, training_job, step_time, median(mhz) AS median_mhz, mad(mhz) AS mad_mhz, min(mhz) AS lowest_mhz
  FROM clocks
  GROUP BY team, training_job, step_time
),
limits AS (
  SELECT team, training_job, step_time, median_mhz,
    least(median_mhz * (1 - $below), median_mhz - $mads * mad_mhz) AS limit_mhz
  FROM norms
  WHERE lowest_mhz < least(median_mhz * (1 - $below), median_mhz - $mads * mad_mhz)
),
slow AS (
  SELECT clocks.*, median_mhz,
    lag(clocks.step_time) OVER (
      PARTITION BY clocks.team, clocks.training_job, gpu ORDER BY clocks.step_time
    ) AS step_before
  FROM limits JOIN clocks USING (team, training_job, step_time)
  WHERE mhz < limit_mhz
),
-- A spell is named by its first step.
numbered AS (
  SELECT *,
    max(CASE WHEN step_before + $step = step_time THEN NULL ELSE step_time END) OVER (
      PARTITION BY team, training_job, gpu ORDER BY step_time ROWS UNBOUNDED PRECEDING
    ) AS start_time
  FROM slow
),
spells AS (
  SELECT team, training_job, gpu, start_time, max(step_time) + $step AS end_time,
    avg(mhz) AS mhz, avg(median_mhz) AS job_mhz
  FROM numbered
  GROUP BY team, training_job, gpu, start_time
),
-- Steps are cut back to the time in which the job held the GPU.
found AS (
  SELECT spells.team, spells.training_job, node, gpu_index, spells.gpu,
    greatest(spells.start_time, min(held.start_time)) AS start_time,
    least(spells.end_time, max(held.end_time)) AS end_time, mhz, job_mhz
  FROM spells
  JOIN fleet_spans('clock', $start, $end) AS held
    ON held.gpu = spells.gpu AND held.team = spells.team AND held.training_job = spells.training_job
    AND held.start_time < spells.end_time AND spells.start_time < held.end_time
  GROUP BY spells.team, spells.training_job, node, gpu_index, spells.gpu, spells.start_time, spells.end_time, mhz, job_mhz
)
SELECT team, training_job, node, gpu_index, gpu, start_time, end_time, round(mhz) AS mhz, round(job_mhz) AS job_mhz
FROM found
WHERE start_time + $slow_for <= end_time
ORDER BY team, training_job, node, gpu_index, start_time
