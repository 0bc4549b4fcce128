// The fixed words that completion offers. PromQL's experimental functions are left out.

/** @param {string} text */
const words = (text) => text.trim().split(/\s+/);

export const PROMQL_WORDS = words(`
  sum avg min max count group stddev stdvar quantile topk bottomk count_values
  by without on ignoring group_left group_right and or unless bool offset`);

export const PROMQL_FUNCTIONS = words(`
  rate increase irate delta idelta deriv resets changes predict_linear
  avg_over_time sum_over_time min_over_time max_over_time count_over_time last_over_time present_over_time
  quantile_over_time stddev_over_time stdvar_over_time absent absent_over_time
  histogram_quantile histogram_count histogram_sum histogram_avg histogram_fraction histogram_stddev histogram_stdvar
  label_replace label_join sort sort_desc scalar vector time timestamp
  minute hour day_of_week day_of_month day_of_year days_in_month month year
  abs sgn ceil floor round clamp clamp_min clamp_max sqrt exp ln log2 log10
  pi deg rad sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh`);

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
