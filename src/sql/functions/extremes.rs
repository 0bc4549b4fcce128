//! `min` and `max` of doubles in total order. DataFusion's own, with GROUP BY, let the order of the
//! rows decide whether a NaN wins, and never yield an infinity that is all they saw.

use std::sync::Arc;

use arrow::datatypes::{DataType, Float64Type};
use datafusion::error::Result;
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, GroupsAccumulator, ReversedUDAF, Signature,
};
use datafusion_functions_aggregate_common::aggregate::groups_accumulator::prim_op::PrimitiveGroupsAccumulator;

/// Any other function comes back as it is.
pub fn in_total_order(function: Arc<AggregateUDF>) -> Arc<AggregateUDF> {
    if matches!(function.name(), "min" | "max") { Arc::new(Extreme(function).into()) } else { function }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Extreme(Arc<AggregateUDF>);

impl AggregateUDFImpl for Extreme {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.0.return_type(arguments)
    }

    fn coerce_types(&self, arguments: &[DataType]) -> Result<Vec<DataType>> {
        self.0.coerce_types(arguments)
    }

    fn accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.0.accumulator(arguments)
    }

    fn create_sliding_accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.0.create_sliding_accumulator(arguments)
    }

    fn groups_accumulator_supported(&self, arguments: AccumulatorArgs) -> bool {
        self.0.groups_accumulator_supported(arguments)
    }

    fn create_groups_accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        if *arguments.return_field.data_type() != DataType::Float64 {
            return self.0.create_groups_accumulator(arguments);
        }
        let is_max = self.name() == "max";
        let keep = move |kept: &mut f64, new: f64| {
            if new.total_cmp(kept).is_gt() == is_max {
                *kept = new;
            }
        };
        let loses_to_all = f64::from_bits(if is_max { u64::MAX } else { u64::MAX >> 1 });
        let accumulator = PrimitiveGroupsAccumulator::<Float64Type, _>::new(&DataType::Float64, keep);
        Ok(Box::new(accumulator.with_starting_value(loses_to_all)))
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        ReversedUDAF::Identical
    }
}
