//! Every PromQL function: its signature, and the kernel that computes it.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueType {
    Scalar,
    String,
    Vector,
    Matrix,
}

#[derive(Debug)]
pub struct Function {
    pub name: &'static str,
    pub arguments: &'static [ValueType],
    /// How many times the last argument may be given, zero times included; 0 if it is required
    /// exactly once, and -1 for any number.
    pub variadic: i8,
    pub returns: ValueType,
    pub experimental: bool,
}

pub fn lookup(name: &str) -> Option<&'static Function> {
    todo!()
}
