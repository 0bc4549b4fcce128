//! `date_part` and `extract` that keep the fraction of a second in the difference of two times.
//! DataFusion's own drop it from any difference above two seconds.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::compute::kernels::cast_utils::IntervalUnit;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, FieldRef, Float64Type, TimeUnit};
use datafusion::error::Result;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult};
use datafusion::logical_expr::preimage::PreimageResult;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
};

pub fn function() -> Arc<ScalarUDF> {
    Arc::new(DatePart(datafusion::functions::datetime::date_part()).into())
}

/// Plans `extract(part FROM time)`, which is not looked up by name.
#[derive(Debug)]
pub struct Extract;

impl ExprPlanner for Extract {
    fn plan_extract(&self, arguments: Vec<Expr>) -> Result<PlannerResult<Vec<Expr>>> {
        Ok(PlannerResult::Planned(function().call(arguments)))
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct DatePart(Arc<ScalarUDF>);

impl ScalarUDFImpl for DatePart {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn aliases(&self) -> &[String] {
        self.0.aliases()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.0.return_type(arguments)
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs) -> Result<FieldRef> {
        self.0.return_field_from_args(arguments)
    }

    fn preimage(
        &self,
        arguments: &[Expr],
        value: &Expr,
        context: &SimplifyContext,
    ) -> Result<PreimageResult> {
        self.0.preimage(arguments, value, context)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        if let [ColumnarValue::Scalar(part), durations] = &call.args[..]
            && let DataType::Duration(unit) = durations.data_type()
            && let Some(part) = part.try_as_str().flatten().map(|part| part.trim_matches(['\'', '"']))
        {
            let durations = durations.to_array(call.number_rows)?;
            if part.eq_ignore_ascii_case("epoch") {
                return seconds(&durations, unit).map(ColumnarValue::Array);
            }
            if let Some(unit) = below_a_second(part) {
                let types = [DataType::Duration(unit), DataType::Int64, call.return_type().clone()];
                return cast_through(durations, &types).map(ColumnarValue::Array);
            }
        }
        self.0.invoke_with_args(call)
    }
}

fn below_a_second(part: &str) -> Option<TimeUnit> {
    match part.parse().ok()? {
        IntervalUnit::Millisecond => Some(TimeUnit::Millisecond),
        IntervalUnit::Microsecond => Some(TimeUnit::Microsecond),
        IntervalUnit::Nanosecond => Some(TimeUnit::Nanosecond),
        _ => None,
    }
}

fn seconds(durations: &ArrayRef, unit: TimeUnit) -> Result<ArrayRef> {
    let per_second = match unit {
        TimeUnit::Second => 1.0,
        TimeUnit::Millisecond => 1e3,
        TimeUnit::Microsecond => 1e6,
        TimeUnit::Nanosecond => 1e9,
    };
    let ticks = cast_through(durations.clone(), &[DataType::Int64, DataType::Float64])?;
    Ok(Arc::new(ticks.as_primitive::<Float64Type>().unary::<_, Float64Type>(|ticks| ticks / per_second)))
}

/// A value that does not fit is an error.
fn cast_through(values: ArrayRef, types: &[DataType]) -> Result<ArrayRef> {
    let strictly = CastOptions { safe: false, ..CastOptions::default() };
    Ok(types.iter().try_fold(values, |values, to| cast_with_options(&values, to, &strictly))?)
}
