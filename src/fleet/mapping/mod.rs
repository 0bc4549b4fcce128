//! Which metrics, labels and models mean what, what GPUs cost, and what teams may use. The defaults lie in `sql/`. A workspace's
//! own table of the same name replaces them for each signal, role or model that it lists.

mod models;
mod prices;
mod quotas;
mod roles;
mod signals;

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::DataType;
use luciola_sql::extension::read_csv;
use luciola_sql::{Result, SqlError, Uploads};

pub use self::models::{Model, Models};
pub use self::prices::Prices;
pub use self::quotas::Quotas;
pub use self::roles::{Role, RoleValue, RoleValues, Roles, host};
pub use self::signals::{Signals, Source, has_alternatives, valid_values};
use crate::Files;

const METRICS: &str = "fleet_metrics";
const LABELS: &str = "fleet_labels";
const MODELS: &str = "fleet_models";
pub const PRICES: &str = "gpu_prices";
const QUOTAS: &str = "gpu_quotas";
pub const TABLES: [&str; 5] = [METRICS, LABELS, MODELS, PRICES, QUOTAS];

#[derive(Clone)]
pub struct Mapping {
    pub signals: Arc<Signals>,
    pub roles: Arc<Roles>,
    pub models: Arc<Models>,
    /// As stored. An earlier version took tables that `Prices` refuses, and only what needs them should fail.
    prices: Option<RecordBatch>,
    quotas: Option<RecordBatch>,
}

impl Mapping {
    pub fn defaults(files: &Files) -> Result<Mapping> {
        Ok(Mapping {
            signals: Arc::new(Signals::default().with(&read_csv(files.metrics.as_bytes())?)?),
            roles: Arc::new(Roles::read(&read_csv(files.labels.as_bytes())?)?),
            models: Arc::new(Models::default().with(&read_csv(files.models.as_bytes())?)?),
            prices: None,
            quotas: None,
        })
    }

    pub async fn of_workspace(&self, uploads: &Uploads) -> Result<Mapping> {
        let tables = futures::future::try_join_all(TABLES.map(|name| uploads.get(name))).await?;
        let mut own = TABLES.into_iter().zip(tables).filter_map(|(name, table)| Some((name, table?)));
        own.try_fold(self.clone(), |mapping, (name, table)| mapping.with(name, table))
    }

    pub fn with(mut self, name: &str, table: RecordBatch) -> Result<Mapping> {
        match name {
            METRICS => self.signals = Arc::new(self.signals.with(&table)?),
            LABELS => self.roles = Arc::new(self.roles.with(&table)?),
            MODELS => self.models = Arc::new(self.models.with(&table)?),
            QUOTAS => self.quotas = Some(table),
            _ => self.prices = Some(table),
        }
        Ok(self)
    }

    pub fn prices(&self) -> Result<Option<Prices>> {
        self.prices.as_ref().map(Prices::read).transpose()
    }

    pub fn quotas(&self) -> Result<Quotas> {
        self.quotas.as_ref().map_or(Ok(Quotas::default()), Quotas::read)
    }

    /// Gives a table that the views read the column names they expect, or refuses it if it would break
    /// them. Any other table comes back as it is.
    pub fn adopt(&self, name: &str, table: RecordBatch) -> Result<RecordBatch> {
        if !TABLES.contains(&name) {
            return Ok(table);
        }
        let names =
            table.schema_ref().fields().iter().map(|field| simplified(field.name()).replace(' ', "_"));
        let table = RecordBatch::try_from_iter(names.zip(table.columns().iter().cloned()))?;
        let mapping = self.clone().with(name, table.clone())?;
        mapping.prices()?;
        mapping.quotas()?;
        Ok(table)
    }
}

/// In lower case, with plain single spaces, so that a name pasted from a web page equals the typed one.
fn simplified(text: &str) -> String {
    const INVISIBLE: [char; 5] = ['\u{200b}', '\u{200c}', '\u{200d}', '\u{2060}', '\u{feff}'];
    const HYPHENS: [char; 4] = ['\u{2010}', '\u{2011}', '\u{2013}', '\u{2212}'];
    let text = text.replace(INVISIBLE, "").replace(HYPHENS, "-").to_lowercase();
    Vec::from_iter(text.split_whitespace()).join(" ")
}

/// A column's cells. An empty one is the empty text.
fn texts(table: &RecordBatch, name: &str, column: &str) -> Result<Vec<String>> {
    let missing = || SqlError::Invalid(format!("{name} needs a column called {column}"));
    let texts = arrow::compute::cast(table.column_by_name(column).ok_or_else(missing)?, &DataType::Utf8)?;
    Ok(texts.as_string::<i32>().iter().map(|text| text.unwrap_or_default().to_owned()).collect())
}

/// As `texts`, for a column that may be left out.
fn optional_texts(table: &RecordBatch, column: &str) -> Vec<String> {
    texts(table, "", column).unwrap_or_else(|_| vec![String::new(); table.num_rows()])
}

fn positive_number(text: &str) -> Option<f64> {
    text.parse().ok().filter(|number: &f64| number.is_finite() && *number > 0.0)
}
