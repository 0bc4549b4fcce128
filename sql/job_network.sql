-- The bytes a second that each job's nodes moved, in each whole step of the range in which the job was on them.
CREATE MACRO job_network(start := now() - INTERVAL '1 day', end := now(), step := INTERVAL '5 minutes') AS TABLE
WITH present AS (
  SELECT team, training_job, node, date_bin($step, time) AS step_time, count(*) AS readings
  FROM fleet_readings('utilisation', $start, $end) WHERE training_job IS NOT NULL
  GROUP BY team, training_job, node, step_time
),
traffic AS (
  SELECT 'sent' AS way, node, date_bin($step, time) AS step_time, increase(value) AS bytes
  FROM fleet_readings('network_sent', $start, $end, optional => true) GROUP BY node, step_time
  UNION ALL
  SELECT 'received' AS way, node, date_bin($step, time) AS step_time, increase(value) AS bytes
  FROM fleet_readings('network_received', $start, $end, optional => true) GROUP BY node, step_time
)
SELECT present.step_time AS time, team, training_job,
  sum(bytes) FILTER (WHERE way = 'sent') / date_part('epoch', $step) AS sent,
  sum(bytes) FILTER (WHERE way = 'received') / date_part('epoch', $step) AS received
FROM present JOIN traffic ON traffic.node = present.node AND traffic.step_time = present.step_time
WHERE present.step_time >= $start AND present.step_time + $step <= least($end, now())
GROUP BY present.step_time, team, training_job
ORDER BY time, team, training_job
