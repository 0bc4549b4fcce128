-- Each XID error once, with what to do about it and the jobs that it hit.
CREATE MACRO xid_triage(start := now() - INTERVAL '1 day', end := now()) AS TABLE
WITH actions (xid, action, meaning) AS (
  VALUES
    (79, 'isolate the node', 'the GPU has fallen off the bus'),
    (48, 'reset the GPU', 'double-bit ECC error'),
    (64, 'reset the GPU', 'a memory row could not be remapped'),
    (74, 'reset the GPU', 'NVLink error'),
    (95, 'reset the GPU', 'uncontained ECC error'),
    (119, 'reset the GPU', 'GSP timeout'),
    (120, 'reset the GPU', 'GSP error'),
    (143, 'reset the GPU', 'the GPU failed to start'),
    (13, 'restart the application', 'graphics engine exception'),
    (31, 'restart the application', 'memory page fault'),
    (94, 'restart the application', 'contained ECC error'),
    (126, 'restart the application', 'an error in the application''s work'),
    (43, 'for information', 'the GPU stopped processing'),
    (63, 'for information', 'a memory row was remapped'),
    (92, 'for information', 'many single-bit ECC errors')
),
-- The metric repeats the last code, also in the new series of each new pod. A code is news only where
-- another came between. The day before the range tells which codes are old.
codes AS (
  SELECT node, gpu, gpu_index, CAST(value AS BIGINT) AS xid, start_time,
    max(end_time) OVER (
      PARTITION BY gpu, value ORDER BY start_time ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
    ) AS same_until,
    lag(value) OVER (PARTITION BY gpu ORDER BY start_time, value) <> value AS follows_another
  FROM fleet_spans(
    'xid', $start - INTERVAL '1 day', $end, value BETWEEN 0 AND 1000, each_value => true, optional => true
  )
),
errors AS (
  SELECT node, gpu, gpu_index, xid, start_time AS time
  FROM codes
  WHERE xid > 0 AND start_time >= $start
    AND (same_until IS NULL OR (follows_another AND same_until + INTERVAL '5 seconds' < start_time))
),
-- An error may end its job before the next scrape.
hits AS (
  SELECT errors.*, string_agg(DISTINCT team || '/' || training_job, ', ' ORDER BY team || '/' || training_job) AS jobs
  FROM errors
  LEFT JOIN fleet_spans('utilisation', $start - INTERVAL '1 minute', $end, optional => true) AS held
    ON held.gpu = errors.gpu AND held.start_time <= time AND time <= held.end_time + INTERVAL '1 minute'
  GROUP BY errors.node, errors.gpu, errors.gpu_index, xid, time
)
SELECT time, node, gpu_index, gpu, hits.xid, coalesce(action, 'look it up') AS action, meaning, jobs
FROM hits LEFT JOIN actions ON actions.xid = hits.xid
ORDER BY time DESC, node, gpu_index
