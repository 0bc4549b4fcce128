//! `mad`, the median absolute deviation: a measure of spread that outliers do not move.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, ListArray};
use arrow::datatypes::{DataType, Float64Type};
use datafusion::error::Result;
use datafusion::logical_expr::{Accumulator, AggregateUDF, Volatility, create_udaf};
use datafusion::scalar::ScalarValue;

pub fn mad() -> Arc<AggregateUDF> {
    Arc::new(create_udaf(
        "mad",
        vec![DataType::Float64],
        Arc::new(DataType::Float64),
        Volatility::Immutable,
        Arc::new(|arguments| match arguments.is_distinct {
            true => datafusion::common::not_impl_err!("mad does not take DISTINCT"),
            false => Ok(Box::new(Values::default())),
        }),
        Arc::new(vec![DataType::new_list(DataType::Float64, true)]),
    ))
}

#[derive(Debug, Default)]
struct Values(Vec<f64>);

fn median(values: &mut [f64]) -> f64 {
    let count = values.len();
    let (below, &mut upper, _) = values.select_nth_unstable_by(count / 2, f64::total_cmp);
    match below.iter().copied().max_by(f64::total_cmp) {
        Some(lower) if count.is_multiple_of(2) => lower.midpoint(upper),
        _ => upper,
    }
}

impl Accumulator for Values {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        self.0.extend(arguments[0].as_primitive::<Float64Type>().iter().flatten());
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        states[0].as_list::<i32>().iter().flatten().try_for_each(|values| self.update_batch(&[values]))
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let values = [Some(self.0.iter().copied().map(Some))];
        Ok(vec![ScalarValue::List(Arc::new(ListArray::from_iter_primitive::<Float64Type, _, _>(values)))])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let middle = (!self.0.is_empty()).then(|| median(&mut self.0));
        let deviations = |middle: f64| Vec::from_iter(self.0.iter().map(|value| (value - middle).abs()));
        Ok(ScalarValue::Float64(middle.map(|middle| median(&mut deviations(middle)))))
    }

    fn size(&self) -> usize {
        size_of::<Values>() + self.0.capacity() * size_of::<f64>()
    }
}
