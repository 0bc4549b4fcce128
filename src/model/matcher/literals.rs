//! Finds the patterns that are only a list of values, as Grafana writes a variable with several chosen.

/// The values of `a|b\.c` or `^(a|b\.c)$`, sorted and distinct.
pub fn alternatives(pattern: &str) -> Option<Vec<String>> {
    let unanchored = pattern.strip_prefix('^').unwrap_or(pattern);
    let unanchored = unanchored.strip_suffix('$').unwrap_or(unanchored);
    let group = unanchored.strip_prefix("(?:").or_else(|| unanchored.strip_prefix('('));
    // If the `$` or `)` was escaped, the backslash now left at the end is refused below.
    let mut chars = group.map_or(Some(unanchored), |group| group.strip_suffix(')'))?.chars();
    let (mut values, mut value) = (Vec::new(), String::new());
    while let Some(c) = chars.next() {
        match c {
            '|' => values.push(std::mem::take(&mut value)),
            '\\' => value.push(chars.next().filter(|c| c.is_ascii() && !c.is_ascii_alphanumeric())?),
            '.' | '*' | '+' | '?' | '(' | ')' | '[' | '{' | '^' | '$' => return None,
            _ => value.push(c),
        }
    }
    values.push(value);
    values.sort_unstable();
    values.dedup();
    Some(values)
}
