//! The parts of PromQL that Prometheus keeps behind `--enable-feature`, under the same names.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Features {
    pub experimental_functions: bool,
    pub duration_expressions: bool,
    pub extended_range_selectors: bool,
    pub fill_modifiers: bool,
    pub delayed_name_removal: bool,
    pub start_timestamps: bool,
    pub type_and_unit_labels: bool,
}

impl Features {
    /// Turns on the feature that Prometheus calls `name`.
    pub fn enable(&mut self, name: &str) -> Result<(), String> {
        let mut flags = [
            ("promql-experimental-functions", &mut self.experimental_functions),
            ("promql-duration-expr", &mut self.duration_expressions),
            ("promql-extended-range-selectors", &mut self.extended_range_selectors),
            ("promql-binop-fill-modifiers", &mut self.fill_modifiers),
            ("promql-delayed-name-removal", &mut self.delayed_name_removal),
            ("use-start-timestamps", &mut self.start_timestamps),
            ("type-and-unit-labels", &mut self.type_and_unit_labels),
        ];
        if let Some((_, flag)) = flags.iter_mut().find(|flag| flag.0 == name) {
            **flag = true;
            return Ok(());
        }
        Err(format!("unknown feature {name:?}; known: {}", flags.map(|flag| flag.0).join(", ")))
    }
}
