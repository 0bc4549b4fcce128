//! The parts of PromQL that Prometheus keeps behind `--enable-feature`, under the same names.

/// Names that Prometheus still accepts, though what they turned on is now always on.
const STABLE: [&str; 1] = ["promql-duration-expr"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Features {
    pub experimental_functions: bool,
    pub extended_range_selectors: bool,
    pub fill_modifiers: bool,
    pub delayed_name_removal: bool,
    pub start_timestamps: bool,
    pub type_and_unit_labels: bool,
}

impl Features {
    pub const ALL: Features = Features {
        experimental_functions: true,
        extended_range_selectors: true,
        fill_modifiers: true,
        delayed_name_removal: true,
        start_timestamps: true,
        type_and_unit_labels: true,
    };

    /// Turns on the feature that Prometheus calls `name`.
    pub fn enable(&mut self, name: &str) -> Result<(), String> {
        let mut flags = [
            ("promql-experimental-functions", &mut self.experimental_functions),
            ("promql-extended-range-selectors", &mut self.extended_range_selectors),
            ("promql-binop-fill-modifiers", &mut self.fill_modifiers),
            ("promql-delayed-name-removal", &mut self.delayed_name_removal),
            ("use-start-timestamps", &mut self.start_timestamps),
            ("type-and-unit-labels", &mut self.type_and_unit_labels),
        ];
        if let Some((_, flag)) = flags.iter_mut().find(|flag| flag.0 == name) {
            **flag = true;
        } else if !STABLE.contains(&name) {
            return Err(format!("unknown feature {name:?}; known: {}", flags.map(|flag| flag.0).join(", ")));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stable_names_change_nothing_and_unknown_ones_are_refused() {
        let mut features = Features::default();
        assert_eq!(features.enable("promql-duration-expr"), Ok(()));
        assert!(features.enable("fill").unwrap_err().contains("promql-binop-fill-modifiers"));
        assert_eq!(features, Features::default());
        features.enable("promql-binop-fill-modifiers").unwrap();
        assert_eq!(features, Features { fill_modifiers: true, ..Features::default() });
    }
}
