-- How each job ran: compute, memory and network side by side. Means are weighted by time.
CREATE MACRO job_report(start := now() - INTERVAL '1 day', end := now(), peak_mhz := CAST(NULL AS DOUBLE)) AS TABLE
WITH jobs AS (
  SELECT team, training_job, min(first_time) AS first_time, max(last_time) AS last_time,
    count(DISTINCT node) AS nodes, count(DISTINCT gpu) AS gpus,
    sum(hours) AS gpu_hours, sum(idle_hours) AS idle_gpu_hours, sum(blank_hours) AS blank_gpu_hours
  FROM gpu_usage($start, $end)
  GROUP BY team, training_job
),
-- A peak clock that is not given is the highest that the model reached anywhere in the range.
clocks AS (
  SELECT team, training_job, sum(value * seconds) AS mhz_seconds, sum(seconds) AS seconds,
    coalesce($peak_mhz, max(max(value)) OVER (PARTITION BY model)) AS peak_mhz
  FROM fleet_readings('clock', $start, $end, optional => true) WHERE value BETWEEN 0 AND 10000
  GROUP BY team, training_job, model
),
-- Network counters name no job. A job gets all that its nodes moved while it was on them.
stays AS (
  SELECT team, training_job, node, min(start_time) AS start_time, max(end_time) AS end_time
  FROM (
    SELECT *,
      max(CASE WHEN start_time <= held_until THEN NULL ELSE start_time END) OVER (
        PARTITION BY team, training_job, node ORDER BY start_time, gpu ROWS UNBOUNDED PRECEDING
      ) AS stay
    FROM (
      SELECT team, training_job, node, gpu, start_time, end_time,
        max(end_time) OVER (
          PARTITION BY team, training_job, node ORDER BY start_time, gpu
          ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
        ) AS held_until
      FROM fleet_spans('utilisation', $start, $end) WHERE training_job IS NOT NULL
    )
  )
  GROUP BY team, training_job, node, stay
),
traffic AS (
  SELECT 'sent' AS way, node, time AS minute, increase AS bytes
  FROM fleet_steps('network_sent', $start, $end, '1m', optional => true)
  UNION ALL
  SELECT 'received' AS way, node, time AS minute, increase AS bytes
  FROM fleet_steps('network_received', $start, $end, '1m', optional => true)
),
measures (team, training_job, measure, value) AS (
  SELECT team, training_job, 'utilisation', time_weighted_avg(value)
  FROM fleet_readings('utilisation', $start, $end) WHERE value BETWEEN 0 AND 100 GROUP BY team, training_job
  UNION ALL
  SELECT team, training_job, 'tensor', time_weighted_avg(value)
  FROM fleet_readings('tensor_activity', $start, $end, optional => true) WHERE value BETWEEN 0 AND 1
  GROUP BY team, training_job
  UNION ALL
  SELECT team, training_job, 'clock_share', sum(mhz_seconds / peak_mhz) / sum(seconds)
  FROM clocks GROUP BY team, training_job
  UNION ALL
  SELECT team, training_job, 'memory', time_weighted_avg(value)
  FROM fleet_readings('memory_activity', $start, $end, optional => true) WHERE value BETWEEN 0 AND 1
  GROUP BY team, training_job
  UNION ALL
  SELECT team, training_job, 'mib', max(value)
  FROM fleet_readings('memory_used', $start, $end, optional => true) WHERE value BETWEEN 0 AND 1e7
  GROUP BY team, training_job
  UNION ALL
  SELECT team, training_job, 'watts', time_weighted_avg(value)
  FROM fleet_readings('power', $start, $end, optional => true) WHERE value BETWEEN 0 AND 10000
  GROUP BY team, training_job
  UNION ALL
  -- A minute goes to the jobs that were there at its middle.
  SELECT team, training_job, way, sum(bytes)
  FROM stays JOIN traffic ON traffic.node = stays.node
    AND minute >= start_time - INTERVAL '30 seconds' AND minute < end_time - INTERVAL '30 seconds'
  GROUP BY team, training_job, way
  UNION ALL
  SELECT team, training_job, 'pending_pods', count(DISTINCT pod) FILTER (WHERE value = 1)
  FROM (
    SELECT team, training_job, pod, max(value) AS value
    FROM fleet_readings('pod_pending', $start, $end, optional => true) GROUP BY team, training_job, pod
  )
  GROUP BY team, training_job
  UNION ALL
  SELECT team, training_job, 'pending_seconds', sum(value * seconds)
  FROM fleet_readings('pod_pending', $start, $end, optional => true) GROUP BY team, training_job
  UNION ALL
  SELECT team, training_job, 'restarts', coalesce(increase(value), 0)
  FROM fleet_readings('pod_restarts', $start, $end, optional => true) GROUP BY team, training_job
),
means AS (
  SELECT team, training_job,
    max(value) FILTER (WHERE measure = 'utilisation') AS utilisation,
    max(value) FILTER (WHERE measure = 'tensor') AS tensor_activity,
    max(value) FILTER (WHERE measure = 'clock_share') AS clock_share,
    max(value) FILTER (WHERE measure = 'memory') AS memory_activity,
    max(value) FILTER (WHERE measure = 'mib') AS peak_mib,
    max(value) FILTER (WHERE measure = 'watts') AS watts,
    max(value) FILTER (WHERE measure = 'sent') AS sent,
    max(value) FILTER (WHERE measure = 'received') AS received,
    max(value) FILTER (WHERE measure = 'pending_pods') AS pending_pods,
    max(value) FILTER (WHERE measure = 'pending_seconds') AS pending_seconds,
    max(value) FILTER (WHERE measure = 'restarts') AS restarts
  FROM measures
  GROUP BY team, training_job
)
SELECT jobs.team, jobs.training_job, first_time, last_time, nodes, gpus,
  round(gpu_hours, 6) AS gpu_hours, round(idle_gpu_hours, 6) AS idle_gpu_hours,
  round(utilisation, 2) AS utilisation, round(tensor_activity, 4) AS tensor_activity,
  round(tensor_activity * clock_share, 4) AS flop_utilisation_estimate,
  round(memory_activity, 4) AS memory_activity, round(peak_mib / 1024, 2) AS peak_memory_gib,
  round(sent / 1e9, 3) AS sent_gb, round(received / 1e9, 3) AS received_gb,
  round(watts, 1) AS watts_per_gpu, round(watts * (gpu_hours - blank_gpu_hours) / 1000, 6) AS energy_kwh,
  CAST(pending_pods AS BIGINT) AS pending_pods, round(pending_seconds / 60, 2) AS pending_pod_minutes,
  CAST(restarts AS BIGINT) AS restarts
FROM jobs JOIN means ON means.team = jobs.team AND means.training_job = jobs.training_job
ORDER BY gpu_hours DESC, team, training_job
