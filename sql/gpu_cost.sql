-- What each team's GPUs cost, by the table gpu_prices(model, price_per_hour) that an admin loads.
-- The model '*' prices all that are not listed. The row without a team is what was unallocated.
CREATE MACRO gpu_cost(
  start := now() - INTERVAL '1 day', end := now(), idle_for := INTERVAL '30 minutes', idle_watts := 150.0
) AS TABLE
WITH prices AS (
  SELECT model, max(CAST(price_per_hour AS DOUBLE)) AS price FROM gpu_prices GROUP BY model
),
priced AS (
  SELECT team, hours, idle_hours, coalesce(own.price, other.price) AS price
  FROM gpu_usage($start, $end, $idle_for, $idle_watts) AS usage
  LEFT JOIN prices AS own ON own.model = usage.model
  LEFT JOIN prices AS other ON other.model = '*'
)
SELECT team,
  round(sum(hours), 6) AS gpu_hours,
  round(sum(hours * price), 6) AS cost,
  round(sum(idle_hours * price), 6) AS idle_cost,
  round(coalesce(sum(hours) FILTER (WHERE price IS NULL), 0), 6) AS unpriced_hours
FROM priced
GROUP BY team
ORDER BY team IS NULL, cost DESC NULLS LAST, team
