// The fixed words that completion offers in SQL.

/** @param {string} text */
const words = (text) => text.trim().split(/\s+/);

export const SQL_WORDS = [
  ...words(
    "SELECT FROM WHERE HAVING LIMIT WITH AS DISTINCT JOIN ON USING AND OR NOT IN LIKE BETWEEN IS NULL",
  ),
  ...words("CASE WHEN THEN ELSE END INTERVAL FILTER OVER DESC DESCRIBE EXPLAIN"),
  ...["GROUP BY", "ORDER BY", "PARTITION BY", "LEFT JOIN", "UNION ALL", "SHOW TABLES"],
];

export const SQL_FUNCTIONS = words(`
  avg sum min max count median stddev mad increase rate time_weighted_avg approx_percentile_cont string_agg
  date_bin date_trunc date_part now round abs coalesce greatest least lag lead row_number rank regexp_like`);

export const SQL_TABLE_FUNCTIONS = words("promql fleet_readings fleet_spans fleet_signals generate_series");
