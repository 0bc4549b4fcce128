//! Which labels the expressions above a selector depend on.
//!
//! An aggregation `by` two labels has no use for the other dozen, and building them is most of the work of
//! planning. But it is an error in PromQL if two series come to have equal labels, and only whole label
//! sets show that. So labels are left out only where it cannot happen: the selector names one metric or stands
//! straight under the aggregation, and its series have none of the labels that an operator above it overwrites.

use luciola_model::{METRIC_NAME, Matcher};

use crate::syntax::{Aggregation, ExprKind};

/// The labels that are dropped whenever the metric name is.
pub const METADATA: [&str; 3] = [METRIC_NAME, "__type__", "__unit__"];

#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub enum NeededLabels {
    All,
    Only {
        read: Vec<String>,
        /// Those that a `group_left` or `group_right` overwrites.
        erased: Vec<String>,
        /// Set only where no operator can drop the metric name.
        keeps_metric: bool,
    },
}

/// What a selector reads in place of whole label sets.
#[derive(PartialEq)]
pub struct WantedLabels {
    pub read: Vec<String>,
    /// If any series has one of these, all labels must be read after all.
    pub forbidden: Vec<String>,
}

impl NeededLabels {
    pub fn only(read: &[String]) -> NeededLabels {
        NeededLabels::Only { read: read.to_vec(), erased: vec![], keeps_metric: false }
    }

    /// For the input of an aggregation that reduces each group to one series.
    pub fn for_groups(node: &Aggregation) -> NeededLabels {
        if node.without {
            return NeededLabels::All;
        }
        let keeps_metric = matches!(node.expr.without_parens().kind, ExprKind::Selector(_));
        NeededLabels::Only { read: node.grouping.clone(), erased: vec![], keeps_metric }
    }

    /// For an operator that also reads some labels, and overwrites others.
    pub fn and(&self, more_read: &[String], more_erased: &[String]) -> NeededLabels {
        match self {
            NeededLabels::Only { read, erased, .. }
                if !more_erased
                    .iter()
                    .any(|name| erased.contains(name) || METADATA.contains(&name.as_str())) =>
            {
                NeededLabels::Only {
                    read: [read, more_read].concat(),
                    erased: [erased, more_erased].concat(),
                    keeps_metric: false,
                }
            }
            _ => NeededLabels::All,
        }
    }

    /// Whether series that were planned for this also serve `other`.
    pub fn includes(&self, other: &NeededLabels) -> bool {
        let has_all = |ours: &[String], theirs: &[String]| theirs.iter().all(|name| ours.contains(name));
        match (self, other) {
            (NeededLabels::All, _) => true,
            (_, NeededLabels::All) => false,
            (
                NeededLabels::Only { read, erased, keeps_metric },
                NeededLabels::Only { read: also_read, erased: also_erased, .. },
            ) => has_all(read, also_read) && has_all(erased, also_erased) && !keeps_metric,
        }
    }

    /// `None` where the selector must read all labels.
    pub fn projection(&self, matchers: &[Matcher]) -> Option<WantedLabels> {
        let NeededLabels::Only { read, erased, keeps_metric } = self else { return None };
        let names_one =
            |m: &Matcher| m.name == METRIC_NAME && m.literals().is_some_and(|names| names.len() == 1);
        let forbidden: Vec<_> =
            erased.iter().cloned().chain(METADATA[1..].iter().map(|&name| name.to_owned())).collect();
        let read = [read, &forbidden, &[METRIC_NAME.to_owned()][..]].concat();
        (*keeps_metric || matchers.iter().any(names_one)).then_some(WantedLabels { read, forbidden })
    }
}
